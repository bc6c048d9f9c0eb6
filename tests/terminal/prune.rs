//! `prune`, with a daemon and without.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Daemon, Machine, id};

fn finished(daemon: &Daemon) -> String {
    id(&daemon.wait(&daemon.shell("true", json!({})), "success"))
}

#[test]
fn it_deletes_by_age_or_count_and_a_dry_run_deletes_nothing() {
    let daemon = Daemon::new("");
    let (machine, [old, new]) = (&daemon.machine, [(); 2].map(|()| finished(&daemon)));
    machine.run(&["prune"]).is(2, "", "--older-than");
    machine.run(&["prune", "--older-than", "30d"]).is(0, "", "deleted 0 tasks");
    machine.run(&["prune", "--keep", "1", "--dry-run"]).is(
        0,
        &format!("{old}\n"),
        "would delete 1 task",
    );
    machine.run(&["prune", "--keep", "1"]).is(0, &format!("{old}\n"), "deleted 1 task");
    assert_eq!(
        machine.json(&["prune", "--older-than", "0"]),
        json!({"tasks": [new], "failed": []})
    );
}

#[test]
fn with_no_daemon_it_starts_no_queued_task_and_leaves_live_ones_alone() {
    let mut daemon = Daemon::new("max_running = 1");
    let [old, new] = [(); 2].map(|()| finished(&daemon));
    let live = daemon.shell("echo up; sleep 3000", json!({}));
    daemon.wait_for_output(&live, "up");
    let queued = daemon.shell("true", json!({}));
    daemon.end(Signal::SIGUSR2);

    daemon.machine.configure("max_running = 8\nretention.max_count = 1");
    let both = format!("{new}\n{old}\n");
    daemon.machine.run(&["prune", "--keep", "0", "--dry-run"]).is(0, &both, "");
    daemon.machine.run(&["prune", "--keep", "0"]).is(0, &both, "");
    assert!(!daemon.file(&old, "").exists());

    daemon.machine.configure("max_running = 1");
    daemon.launch();
    assert_eq!(daemon.status(&live)["status"], "running");
    assert_eq!(daemon.status(&queued)["status"], "queued");
}

#[test]
fn it_makes_no_home_where_there_is_none() {
    let machine = Machine::new("");
    machine.run(&["prune", "--keep", "0"]).is(0, "", "deleted 0 tasks");
    assert!(!machine.path("home").exists());
}
