//! The daemon keeps track of a task's processes, whatever happens to them or to their files.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM, SIGUSR2};
use serde_json::json;

use crate::support::{
    Daemon, PUPPET, assert_has, parent_of, signal, until, wait_until_asleep, with_descriptor_limit,
};

fn daemon() -> Daemon {
    Daemon::new(&format!("grace = '200ms'\nmax_running = 1\n{PUPPET}"))
}

#[test]
fn a_shutdown_that_races_a_start_leaves_the_task_stopped_or_queued() {
    let mut daemon = daemon();
    for _ in 0..12 {
        let first = daemon.occupy();
        let second = daemon.shell("sleep 3000", json!({}));
        daemon.stop(&first);
        assert!(daemon.end(SIGTERM).success());
        assert_eq!(daemon.task_processes(), []);
        daemon.launch();
        assert_eq!(daemon.stop(&second)["status"], "stopped");
    }
}

#[test]
fn a_live_task_whose_fifo_was_removed_is_followed_again_and_can_be_stopped() {
    let mut daemon = daemon();
    let id = daemon.puppet("setsid sleep 3000 & say up; gate go; try make", json!({}));
    let pid = daemon.wait_for_output(&id, "up")["pid"].take();
    daemon.end(SIGUSR2);
    fs::remove_file(daemon.file(&id, "wake")).unwrap();
    daemon.launch();
    assert_has(&daemon.status(&id), json!({"status": "running", "pid": pid}));
    daemon.open_gate("go");
    daemon.wait(&id, "waiting");

    assert_eq!(daemon.stop(&id)["status"], "stopped");
    assert_eq!(daemon.task_processes(), []);
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
}

#[test]
fn the_processes_of_a_directory_that_was_removed_meanwhile_are_ended() {
    let mut daemon = daemon();
    let id = daemon.shell("setsid sleep 3000 & echo up; wait", json!({}));
    daemon.wait_for_output(&id, "up");
    daemon.end(SIGUSR2);
    fs::remove_dir_all(daemon.file(&id, "")).unwrap();
    daemon.launch();
    until("its processes to be ended", || daemon.task_processes().is_empty());
}

#[test]
fn a_request_that_comes_while_descriptors_are_used_up_shows_afterwards() {
    let daemon = daemon();
    let id = daemon.puppet("say up; gate go; try make; result done", json!({}));
    let keeper = daemon.wait_for_output(&id, "up")["keeper_pid"].as_u64().unwrap();
    with_descriptor_limit(daemon.pid(), 3, || {
        daemon.open_gate("go");
        let record = || fs::read_to_string(daemon.file(&id, "session.json")).unwrap();
        until("the request", || record().contains("\"waiting\""));
        wait_until_asleep(keeper);
        wait_until_asleep(daemon.pid());
    });
    assert_eq!(daemon.wait(&id, "waiting")["requests"][0]["detail"], "make");
    daemon.answer(&id, 1, &json!({"decision": "allow"})).expect(200);
    daemon.wait(&id, "success");
}

#[test]
fn no_task_depends_on_the_nursery() {
    let daemon = Daemon::new(PUPPET);
    let live = daemon.occupy();
    for harm in [SIGSTOP, SIGKILL] {
        signal(daemon.nursery().unwrap(), harm);
        let next = daemon.shell("echo next", json!({}));
        assert_eq!(daemon.wait(&next, "success")["final"], "next\n");
    }
    daemon.open_gate("go");
    assert_eq!(daemon.wait(&live, "success")["final"], "up\n");
    until("the guards to be reaped", || daemon.is_childless());
}

#[test]
fn the_nursery_leaves_with_the_daemon_and_the_keepers_stay() {
    let mut daemon = daemon();
    let id = daemon.occupy();
    let nursery = daemon.nursery().unwrap();
    daemon.end(SIGKILL);
    until("the nursery to leave", || daemon.machine.processes().iter().all(|it| it.0 != nursery));
    let title = format!("subagentd keep {}", daemon.file(&id, "").display());
    let mut kept = daemon.task_processes();
    kept.retain(|(_, command)| command == title.trim_end_matches('/'));
    assert_eq!(kept.len(), 2, "guard and keeper");
    daemon.launch();
    daemon.open_gate("go");
    daemon.wait(&id, "success");
}

#[test]
fn a_frozen_guard_does_not_keep_a_finished_task_running() {
    let daemon = daemon();
    let id = daemon.occupy();
    signal(parent_of(daemon.status(&id)["keeper_pid"].as_u64().unwrap()), SIGSTOP);
    daemon.open_gate("go");
    assert_eq!(daemon.wait(&id, "success")["final"], "up\n");
    assert_eq!(daemon.task_processes(), []);
}
