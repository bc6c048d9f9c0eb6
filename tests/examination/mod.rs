//! What the doctor's tests share: files to find, the report, and a real MCP server.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rmcp::transport::streamable_http_server::{
    StreamableHttpService, session::local::LocalSessionManager,
};
use serde_json::Value;

use crate::support::{BINARY, Machine};

impl Machine {
    /// Every file may be run, so that a script is a program.
    pub fn plant(&self, name: &str, content: &str) {
        let path = self.vacancy(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.vacancy(name)).unwrap();
    }

    fn vacancy(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    pub fn doctor(&self) -> std::process::Command {
        let mut command = self.program(BINARY);
        command.arg("doctor").env("SUBAGENTD_LISTEN", "127.0.0.1:0");
        command
    }

    pub fn report(&self, env: &[(&str, &str)]) -> Value {
        let output = self.doctor().arg("--json").envs(env.iter().copied()).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
        assert_eq!(report["ready"], output.status.success());
        report
    }
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

#[track_caller]
pub fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "{words:?} is not in {value:#}");
}

/// Serves MCP at `/mcp`, and `others` beside it, until the test ends. Returns the port.
pub fn serve_mcp(others: axum::Router) -> u16 {
    struct Server;
    impl rmcp::ServerHandler for Server {}

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = async move {
        let sessions = LocalSessionManager::default().into();
        let mcp = StreamableHttpService::new(|| Ok(Server), sessions, Default::default());
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, others.nest_service("/mcp", mcp)).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
    port
}
