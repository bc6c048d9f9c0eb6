//! Deleting one task takes nothing from another, nor from a message that comes just then.

use serde_json::{Value, json};

use crate::{
    git::HeldGit,
    support::{Daemon, GATE, id, wait_until_asleep},
};

/// A finished task, and an unfinished one that works below its workspace.
fn host_and_guest(daemon: &Daemon) -> (String, String) {
    let host = daemon.shell("mkdir sub; echo kept > sub/note", json!({"cwd": null}));
    daemon.wait(&host, "success");
    let gate = GATE.replace("-e go", &format!("-e {}", daemon.path("project/go").display()));
    let cwd = daemon.file(&host, "workspace/sub");
    (host, daemon.shell(&format!("{gate}; cat note"), json!({"cwd": cwd})))
}

fn prune(daemon: &Daemon, keep: u8) -> Value {
    daemon.post("/v1/prune", &json!({"keep": keep})).expect(200)["tasks"].take()
}

#[test]
fn a_task_is_not_deleted_while_another_works_in_its_workspace() {
    let daemon = Daemon::new("");
    let (host, guest) = host_and_guest(&daemon);
    daemon.delete(&format!("/v1/tasks/{host}")).refused(409, "wrong_state", &guest);
    daemon.open_gate("go");
    assert_eq!(daemon.wait(&guest, "success")["final"], "kept\n");
    daemon.delete(&format!("/v1/tasks/{host}")).expect(204);
}

#[test]
fn a_task_is_not_deleted_while_its_workspace_is_the_repository_of_a_worktree() {
    let daemon = Daemon::new("");
    daemon.machine.init_repository();
    let clone = format!("git clone -q {} .", daemon.path("project").display());
    let host = daemon.shell(&clone, json!({"cwd": null}));
    daemon.wait(&host, "success");
    let options = json!({"cwd": daemon.file(&host, "workspace"), "worktree": true});
    let guest = daemon.shell("echo draft > b", options);
    daemon.wait(&guest, "success");
    daemon.delete(&format!("/v1/tasks/{host}")).refused(409, "wrong_state", &guest);
}

#[test]
fn prune_puts_a_task_off_while_one_that_is_kept_uses_its_workspace() {
    let daemon = Daemon::new("");
    let (host, guest) = host_and_guest(&daemon);
    assert_eq!(prune(&daemon, 0), json!([]));
    daemon.open_gate("go");
    daemon.wait(&guest, "success");
    assert_eq!(prune(&daemon, 1), json!([]));
    daemon.send(&guest, "cat note", "now");
    assert_eq!(daemon.wait(&guest, "success")["final"], "kept\n");
    assert_eq!(prune(&daemon, 0), json!([guest, host]));
}

#[test]
fn a_conversations_message_that_races_a_prune_starts_a_new_task() {
    let daemon = Daemon::new("");
    daemon.machine.init_repository();
    let path = "/v1/conversations/chat/messages?wait=1m";
    let body = json!({"agent": "shell", "message": "echo hi", "cwd": daemon.path("project"), "worktree": true});
    let old = id(&daemon.post(path, &body).expect(202));

    // The prune is held in the middle of saving the worktree.
    let git = HeldGit::at(&daemon, "write-tree");
    let pruning = daemon.begin("POST", "/v1/prune", r#"{"keep": 0}"#);
    git.wait_until_reached();
    let saying = daemon.begin("POST", path, &body.to_string());
    wait_until_asleep(daemon.pid());
    git.release();

    assert_eq!(pruning.reply().expect(200)["tasks"], json!([old]));
    let new = saying.reply().expect(202);
    assert_eq!((&new["delivery"], &new["final"]), (&json!("started"), &json!("hi\n")));
    assert_ne!(id(&new), old);
}
