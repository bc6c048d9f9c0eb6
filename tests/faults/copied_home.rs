//! A copied home touches nothing of the original, and a moved one takes its tasks along.

use std::fs;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use crate::support::{Daemon, Machine, assert_has, wait_until_asleep};

const CONFIG: &str = "grace = '200ms'\nmax_running = 1";

/// Another machine, to which `command` has brought the daemon's home.
fn carry(daemon: &Daemon, command: &str) -> Machine {
    let other = Machine::new(CONFIG);
    other.run_script(&format!("{command} {} $SUBAGENTD_HOME", daemon.path("home").display()));
    other
}

fn copy(daemon: &Daemon) -> Machine {
    // Nothing may be renamed under `cp`, and the probes write their report that way.
    daemon.get("/v1/agents");
    wait_until_asleep(daemon.pid());
    carry(daemon, "cp -a")
}

/// A task that [`Daemon::occupy`] started goes on to its own end.
#[track_caller]
fn assert_unharmed(daemon: &Daemon, id: &str) {
    daemon.open_gate("go");
    assert_has(&daemon.wait(id, "success"), json!({"exit_code": 0, "turn": 1}));
}

/// A finished task with uncommitted work in a worktree.
fn with_a_worktree() -> (Daemon, String) {
    let daemon = Daemon::new(CONFIG);
    daemon.machine.init_repository();
    let id = daemon.shell("echo draft > b", json!({"worktree": true}));
    daemon.wait(&id, "success");
    (daemon, id)
}

/// All that the repository and the worktree hold.
fn git_state(daemon: &Daemon, id: &str) -> String {
    let workspace = daemon.file(id, "workspace");
    let script = "git worktree list; git show-ref; git status --short; cat a b";
    daemon.machine.run_script(&format!("cd {}; {script}", workspace.display()))
}

#[test]
fn serving_a_copy_leaves_the_originals_task_running() {
    let original = Daemon::new(CONFIG);
    let id = original.occupy();
    let copy = copy(&original).serve();
    assert_eq!(copy.wait(&id, "error")["reason"], "lost");
    copy.stop(&id);
    copy.delete(&format!("/v1/tasks/{id}")).expect(204);
    drop(copy);
    assert_unharmed(&original, &id);
}

#[test]
fn pruning_a_copy_leaves_the_originals_task_running() {
    // With nothing to delete, the command could exit before it gets to the live task.
    let (original, _) = with_a_worktree();
    let id = original.occupy();
    let copy = copy(&original);
    // So that the command opens this home itself, and asks no daemon.
    fs::remove_file(copy.path("home/url")).unwrap();
    copy.cli_ok(&["prune", "--keep", "0", "--dry-run"]);
    copy.cli_ok(&["prune", "--keep", "0"]);
    assert_unharmed(&original, &id);
}

#[test]
fn pruning_a_copy_does_not_reach_the_originals_daemon_or_worktree() {
    let (original, id) = with_a_worktree();
    let before = git_state(&original, &id);
    let copy = copy(&original);
    // The copy has the original's `url` and `token`.
    copy.cli_ok(&["prune", "--keep", "0"]);
    original.wait(&id, "success");
    assert_eq!(git_state(&original, &id), before);
    assert!(!copy.path("home/tasks").join(&id).exists());
}

#[test]
fn deleting_in_a_copy_leaves_the_originals_worktree() {
    let (original, id) = with_a_worktree();
    let before = git_state(&original, &id);
    let copy = copy(&original).serve();
    copy.delete(&format!("/v1/tasks/{id}")).expect(204);
    assert!(!copy.file(&id, "").exists());
    assert_eq!(git_state(&original, &id), before);
    assert!(original.get(&format!("/v1/tasks/{id}/diff")).text().contains("+draft"));
}

#[test]
fn a_follow_up_in_a_copy_does_not_write_in_the_originals_workspace() {
    let original = Daemon::new(CONFIG);
    let id = original.shell("echo one > note", json!({"cwd": null}));
    original.wait(&id, "success");
    let copy = copy(&original).serve();
    copy.send(&id, "echo two >> note", "now");
    copy.wait(&id, "success");
    let note = |daemon: &Daemon| fs::read_to_string(daemon.file(&id, "workspace/note")).unwrap();
    assert_eq!([note(&original), note(&copy)], ["one\n", "one\ntwo\n"]);
}

#[test]
fn a_queued_task_does_not_run_in_the_copy_as_well() {
    let original = Daemon::new(CONFIG);
    let first = original.occupy();
    let queued = original.shell("echo ran >> runs", json!({}));
    let copy = copy(&original).serve();
    // Tasks start in order, so the queued one has had its chance.
    copy.wait(&copy.shell("true", json!({})), "success");
    assert!(!original.path("project/runs").exists());
    assert_unharmed(&original, &first);
    original.wait(&queued, "success");
    assert_eq!(original.read("project/runs"), "ran\n");
}

#[test]
fn a_worktree_made_in_a_copy_leaves_the_branch_name_to_the_original() {
    let original = Daemon::new(CONFIG);
    original.machine.init_repository();
    let first = original.occupy();
    let id = original.shell("git branch --show-current", json!({"worktree": true}));
    let copy = copy(&original).serve();
    copy.send(&id, "git branch --show-current", "now");
    let in_copy = copy.wait(&id, "success")["final"].take();
    assert_unharmed(&original, &first);
    assert_ne!(original.wait(&id, "success")["final"], in_copy);
}

#[test]
fn a_scratch_directory_follows_a_moved_home_and_so_does_the_queue() {
    let mut old = Daemon::new(CONFIG);
    let id = old.shell("echo kept > note", json!({"cwd": null}));
    old.wait(&id, "success");
    old.occupy();
    old.send(&id, "cat note", "now");
    old.end(SIGTERM);
    let moved = carry(&old, "mv").serve();
    let expected = json!({"final": "kept\n", "cwd": moved.file(&id, "workspace")});
    assert_has(&moved.wait(&id, "success"), expected);
    assert!(!old.path("home").exists());
}

#[test]
fn a_worktree_in_a_moved_home_is_kept_until_it_is_repaired() {
    let (mut old, id) = with_a_worktree();
    old.end(SIGTERM);
    let moved = carry(&old, "mv").serve();
    let (task, workspace) = (moved.status(&id), moved.file(&id, "workspace"));
    assert_eq!([&task["cwd"], &task["worktree"]["path"]], [&json!(workspace); 2]);
    let path = format!("/v1/tasks/{id}");
    moved.delete(&path).refused(409, "wrong_state", "git worktree repair");

    old.machine.run_script(&format!("git worktree repair {}", workspace.display()));
    moved.delete(&path).expect(204);
    let branch = task["worktree"]["branch"].as_str().unwrap();
    assert_eq!(old.machine.run_script(&format!("git show {branch}:b")), "draft");
}
