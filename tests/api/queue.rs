//! Who runs when.

use serde_json::json;

use crate::support::{Daemon, GATE, assert_has};

#[test]
fn tasks_beyond_max_running_wait_oldest_first() {
    let daemon = Daemon::new("max_running = 1");
    daemon.shell(GATE, json!({}));
    let ids: Vec<_> =
        (0..4).map(|n| daemon.shell(&format!("echo {n} >> order"), json!({}))).collect();
    assert_has(&daemon.status(&ids[0]), json!({"status": "queued", "started_at": null}));
    assert_has(&daemon.stop(&ids[1]), json!({"status": "stopped", "turn": 0, "final": null}));
    assert_eq!(daemon.send(&ids[0], "echo again >> order", "now")["delivery"], "queued");
    daemon.open_gate("go");
    daemon.wait(&ids[3], "success");
    assert_eq!(daemon.read("project/order"), "0\nagain\n2\n3\n");
}

#[test]
fn one_agents_limit_holds_back_no_other() {
    let daemon = Daemon::new(
        "[agents.shell]\nmax_running = 1\n[agents.cat]\nprotocol = 'text'\ncommand = ['cat']",
    );
    daemon.shell(GATE, json!({}));
    let held = daemon.shell("true", json!({}));
    daemon.wait(&daemon.shell("hello", json!({"agent": "cat"})), "success");
    assert_eq!(daemon.status(&held)["status"], "queued");
    daemon.open_gate("go");
    daemon.wait(&held, "success");
}

#[test]
fn a_parent_lends_its_place_and_takes_its_children_along_when_stopped() {
    let daemon = Daemon::new("max_running = 1");
    let child_of = |parent: &str| daemon.shell("echo up; sleep 3000", json!({"parent": parent}));
    let parent = daemon.shell("sleep 3000", json!({}));
    let child = child_of(&parent[..8]);
    let (sibling, grandchild) = (child_of(&parent), child_of(&child));
    assert_eq!(daemon.wait_for_output(&grandchild, "up")["parent"], child);
    assert_eq!(daemon.status(&sibling)["status"], "queued");
    let deeper = json!({"agent": "shell", "prompt": "true", "parent": grandchild});
    daemon.post("/v1/tasks", &deeper).refused(400, "too_deep", "limits.task_depth");
    daemon.stop(&parent);
    for id in [child, sibling, grandchild] {
        assert_eq!(daemon.status(&id)["status"], "stopped");
    }
}

#[test]
fn two_live_tasks_that_may_write_in_one_directory_are_both_warned() {
    let daemon = Daemon::new("");
    let (first, second) = (daemon.shell(GATE, json!({})), daemon.shell(GATE, json!({})));
    let reader = daemon.shell("ls", json!({"mode": "read-only"}));
    assert_eq!(daemon.wait(&reader, "success")["warnings"], json!([]));
    for id in [first, second] {
        daemon.wait_until(&id, "the warning", |task| {
            task["warnings"].to_string().contains("another live task")
        });
    }
}
