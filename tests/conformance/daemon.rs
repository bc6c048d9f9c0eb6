//! The real daemon, in a cleared environment.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::rig::eventually;

pub struct Daemon {
    child: Child,
    url: String,
    authorization: String,
    http: ureq::Agent,
}

impl Daemon {
    pub fn start(root: &Path, config: &str, env: &BTreeMap<String, String>) -> Self {
        fs::write(root.join("config.toml"), config).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_subagentd"))
            .args(["serve", "--listen=127.0.0.1:0", "--home=state", "--config=config.toml"])
            .current_dir(root)
            .env_clear()
            .envs(env)
            .stdout(Stdio::null())
            .stderr(fs::File::create(root.join("daemon.log")).unwrap())
            .spawn()
            .unwrap();
        let http = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        let mut daemon =
            Self { child, url: String::new(), authorization: String::new(), http: http.into() };
        let read = |name| fs::read_to_string(root.join("state").join(name)).unwrap_or_default();
        eventually("the daemon's URL", || !read("url").is_empty());
        daemon.url = read("url").trim().to_owned();
        daemon.authorization = format!("Bearer {}", read("token").trim());
        daemon
    }

    pub fn get(&self, path: &str) -> Value {
        let request = self.http.get(format!("{}{path}", self.url));
        body(request.header("Authorization", &self.authorization).call().unwrap())
    }

    pub fn post(&self, path: &str, json: &Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.url));
        body(request.header("Authorization", &self.authorization).send_json(json).unwrap())
    }
}

fn body(mut response: ureq::http::Response<ureq::Body>) -> Value {
    let body = response.body_mut().read_json().unwrap();
    assert!(response.status().is_success(), "{body}");
    body
}

impl Drop for Daemon {
    /// On SIGTERM it stops every task.
    fn drop(&mut self) {
        kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM).unwrap();
        self.child.wait().unwrap();
    }
}
