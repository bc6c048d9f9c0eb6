//! The policy on a real disk, through `policy check` and the `shell` agent.

mod support;

use serde_json::json;
use support::{Daemon, Machine};

#[test]
fn check_explains_a_verdict_and_exits_by_it() {
    let machine = Machine::new("policy = { allow = ['make'], deny = ['git push'] }");
    std::os::unix::fs::symlink(machine.path("user"), machine.path("project/out")).unwrap();
    let cases: [(&[&str], _, _); 8] = [
        (&["git status | head"], 0, "allow: it only reads"),
        (&["make all"], 0, "allow: `make` is on the allow list"),
        (&["--allow", "npm test", "npm test"], 0, "allow: `npm test`"),
        (&["--allow", "CI=1 make", "CI=1 make all"], 0, "allow: `CI=1 make` is on"),
        (&["cat o*/notes"], 3, "ask: `out/notes` is outside"),
        (&["--mode", "read-only", "make"], 4, "deny: the task is read-only"),
        (&["--mode", "full", "git push"], 4, "deny: `git push` is on the deny list"),
        (&["--mode", "full", "--cwd", "..", "cat home/token"], 4, "deny: `home/token` belongs"),
    ];
    for (arguments, code, words) in cases {
        let output = machine.cli(&[&["policy", "check"], arguments].concat());
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(code) && said.starts_with(words), "{said}");
    }
}

#[test]
fn a_denied_script_does_not_run_at_all() {
    let daemon = Daemon::new("");
    for (script, mode) in [("touch ran; cat ../home/token", "full"), ("touch ran", "read-only")] {
        let task = daemon.wait(&daemon.shell(script, json!({"mode": mode})), "error");
        assert_eq!(task["reason"], "denied", "{task:#}");
    }
    assert!(!daemon.path("project/ran").exists());
}
