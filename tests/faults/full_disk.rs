//! What was reported holds, although the disk had no room to store it.

use std::time::Duration;

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::support::{Daemon, GATE, Receiver, SmallDisk, pluck, until, wait_until_asleep, within};

/// Longer than the daemon waits before it tries a failed write again.
const RETRIES: Duration = Duration::from_secs(12);

/// Tasks start in order, so whatever was going to run before a new one has run when that ends.
fn drain_queue(daemon: &Daemon) {
    daemon.open_gate("go");
    daemon.wait(&daemon.shell("true", json!({})), "success");
}

fn stop_a_queued_task_without_inodes(free_and_restart: fn(&mut Daemon)) {
    let mut daemon = Daemon::on_a_small_disk("max_running = 1");
    daemon.occupy();
    let queued = daemon.shell("touch ran", json!({}));
    daemon.disk().use_up_inodes();
    let reply = daemon.post(&format!("/v1/tasks/{queued}/stop"), &json!({}));
    let expected = if reply.status == 200 {
        assert_eq!(reply.json()["status"], "stopped");
        ("stopped", false)
    } else {
        reply.refused(507, "disk_full", "free space");
        ("success", true)
    };
    free_and_restart(&mut daemon);
    drain_queue(&daemon);
    let status = daemon.status(&queued)["status"].take();
    assert_eq!((status.as_str().unwrap(), daemon.path("project/ran").exists()), expected);
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_stop_without_inodes_is_refused_or_holds() {
    stop_a_queued_task_without_inodes(|daemon| {
        daemon.disk().free();
        daemon.crash_and_restart();
    });
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_stop_without_inodes_holds_although_the_daemon_dies_before_there_is_space() {
    stop_a_queued_task_without_inodes(|daemon| {
        daemon.end(SIGKILL);
        daemon.disk().free();
        daemon.launch();
    });
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_queued_task_that_cannot_start_runs_later_or_fails_for_good() {
    for fill in [SmallDisk::use_up_inodes, |disk: &SmallDisk| disk.fill(0)] {
        let mut daemon = Daemon::on_a_small_disk("max_running = 1");
        let first = daemon.occupy();
        // Several, as the first to start may get what the one before it has freed.
        let queued = [(); 3].map(|()| daemon.shell("touch ran.$SUBAGENTD_TASK_ID", json!({})));
        fill(daemon.disk());
        daemon.stop(&first);
        let path = |id| format!("/v1/tasks/{id}?wait=500ms");
        let reported = queued.each_ref().map(|id| daemon.get(&path(id)).expect(200));
        let has_run = |daemon: &Daemon, id| daemon.path(&format!("project/ran.{id}")).exists();
        let had_run = queued.each_ref().map(|id| has_run(&daemon, id));

        daemon.end(SIGKILL);
        daemon.disk().free();
        daemon.launch();
        drain_queue(&daemon);
        for ((id, reported), had_run) in queued.iter().zip(reported).zip(had_run) {
            let now = daemon.status(id);
            if reported["status"] == "error" {
                assert_eq!(has_run(&daemon, id), had_run, "it ran after {reported:#}");
                assert_eq!(now["status"], "error", "{reported:#}");
            } else if now["status"] == "success" {
                assert!(has_run(&daemon, id));
            } else {
                // A keeper was just trying when it was reported.
                assert_eq!(now["status"], "error", "{now:#}");
            }
        }
    }
}

/// Takes webhooks while the disk stays full, frees it, and takes the rest.
fn types_until_finished(daemon: &Daemon, receiver: &Receiver, mut bodies: Vec<Value>) -> Value {
    within(RETRIES, || {
        bodies.extend(receiver.try_take().map(|attempt| attempt.answer(200)));
        None::<()>
    });
    daemon.disk().free();
    while bodies.last().is_none_or(|body| body["type"] != "task.finished") {
        bodies.push(receiver.take().answer(200));
    }
    until("the outbox to empty", || {
        bodies.extend(receiver.try_take().map(|attempt| attempt.answer(200)));
        daemon.machine.home().join("outbox").read_dir().unwrap().next().is_none()
    });
    pluck(&bodies, "type")
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_webhook_whose_delivery_cannot_be_stored_is_not_repeated() {
    let (daemon, receiver) = (Daemon::on_a_small_disk(""), Receiver::new());
    daemon.wait(&daemon.shell("true", json!({"webhook": receiver.hook()})), "success");
    let first = receiver.take();
    wait_until_asleep(daemon.pid());
    daemon.disk().fill(0);
    let types = types_until_finished(&daemon, &receiver, vec![first.answer(200)]);
    assert_eq!(types, json!(["task.turn_end", "task.finished"]));
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_task_that_finishes_on_a_full_disk_sends_each_webhook_once() {
    let (daemon, receiver) = (Daemon::on_a_small_disk(""), Receiver::new());
    let id = daemon.shell(&format!("echo up; {GATE}"), json!({"webhook": receiver.hook()}));
    daemon.wait_for_output(&id, "up");
    daemon.disk().fill(0);
    daemon.disk().use_up_inodes();
    daemon.open_gate("go");
    let types = types_until_finished(&daemon, &receiver, Vec::new());
    assert_eq!(types, json!(["task.turn_end", "task.finished"]));
}
