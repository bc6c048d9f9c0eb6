//! The official SDK's client, which checks our replies against the protocol's schema.

use serde_json::{Value, json};

use crate::support::{BINARY, Daemon, assert_has};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

#[test]
#[ignore = "needs a Python with the MCP SDK: tests/python/run installs one"]
fn the_official_client_lists_and_calls_the_tools() {
    let python = std::env::var("SUBAGENTD_TEST_PYTHON").unwrap_or(".tools/py/bin/python".into());
    let daemon = Daemon::new("mcp.allow_full = true");
    let url = format!("{}/mcp", daemon.url);
    for server in [BINARY, &url] {
        // With a handshake, and in the newest version of the protocol, which has none.
        for mode in ["legacy", "auto"] {
            let mut client = daemon.machine.program(std::path::Path::new(REPOSITORY).join(&python));
            client.args(["-B", &format!("{REPOSITORY}/tests/mcp/sdk_client.py"), server, mode]);
            let output = client.env("SUBAGENTD_TOKEN", &daemon.token).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(seen["tools"], json!(["agents", "race", "send", "start", "status", "stop"]));
            assert_eq!(seen["version"].as_str() >= Some("2026"), mode == "auto", "{seen}");
            assert!(seen["agents"].to_string().contains("shell"));
            assert_has(&seen["start"], json!({"status": "success", "final": "one\n"}));
            assert_eq!(seen["send"]["delivery"], "resumed");
            assert_has(&seen["status"], json!({"status": "running"}));
            assert_eq!(seen["stop"]["status"], "stopped");
            assert_eq!(seen["unknown_task_is_error"], true);
        }
    }
}
