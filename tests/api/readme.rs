//! What a new user pastes: the README's examples and the daemon's greeting.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{BINARY, Daemon, assert_has};

fn paste(daemon: &Daemon, script: &str) -> String {
    let output =
        daemon.machine.program("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs curl and jq; .ci/run runs it"]
fn the_readmes_four_verbs_work() {
    let daemon = Daemon::new("");
    daemon.machine.lend("jq");
    symlink(BINARY, daemon.path("bin/subagentd")).unwrap();
    let (_, rest) = include_str!("../../README.md").split_once("```bash\n").unwrap();
    let printed =
        paste(&daemon, &rest.split("```").next().unwrap().replace("localhost:7420", &daemon.url));
    let replies: Vec<Value> =
        serde_json::Deserializer::from_str(&printed).into_iter().map_while(Result::ok).collect();
    assert!(replies[0]["activity"].is_string());
    assert_eq!(
        replies[1..],
        [
            json!({"status": "stopped", "reason": "requested"}),
            json!({"delivery": "resumed", "status": "success"})
        ]
    );
    assert!(printed.ends_with("}\ndone\n"), "{printed}");
}

#[test]
#[ignore = "needs curl; .ci/run runs it"]
fn the_greetings_curl_line_works_with_no_coding_cli() {
    let daemon = Daemon::new("");
    let greeting = daemon.read("greeting");
    assert!(
        greeting.contains("agents:    shell\n") && !greeting.contains(&daemon.token),
        "{greeting}"
    );
    let task = serde_json::from_str(&paste(&daemon, greeting.lines().last().unwrap())).unwrap();
    assert_has(&task, json!({"status": "success", "final": "hello\n"}));
}
