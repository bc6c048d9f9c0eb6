//! Directories that are damaged, deleted, from other releases, or on a full disk.

use std::fs;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use crate::support::{BINARY, Daemon, GATE, Machine, assert_has};

#[test]
fn a_damaged_or_newer_record_is_reported_left_alone_and_harms_no_other() {
    let mut daemon = Daemon::new("");
    let [torn, newer, missing, good] = [(); 4].map(|()| daemon.shell("echo hi", json!({})));
    for id in [&torn, &newer, &missing, &good] {
        daemon.wait(id, "success");
    }
    daemon.end(SIGTERM);
    fs::write(daemon.file(&torn, "session.json"), "{\"format\": 1, \"ta").unwrap();
    fs::write(daemon.file(&newer, "session.json"), "{\"format\": 99}").unwrap();
    fs::remove_file(daemon.file(&missing, "session.json")).unwrap();
    fs::write(daemon.path("home/tasks/notes.txt"), "mine").unwrap();
    daemon.launch();

    for (id, words) in
        [(&torn, "is damaged"), (&newer, "upgrade subagentd"), (&missing, "cannot read")]
    {
        daemon.get(&format!("/v1/tasks/{id}")).refused(409, "damaged", words);
        daemon.delete(&format!("/v1/tasks/{id}")).refused(409, "damaged", words);
        assert!(daemon.log().contains(id.as_str()));
    }
    assert_eq!(daemon.get("/v1/tasks").json()["damaged"].as_array().unwrap().len(), 3);
    assert_eq!(
        daemon.post("/v1/prune", &json!({"older_than": 0})).expect(200)["tasks"],
        json!([good])
    );
    assert_eq!(
        fs::read_to_string(daemon.file(&newer, "session.json")).unwrap(),
        "{\"format\": 99}"
    );
}

#[test]
fn a_directory_deleted_by_hand_is_reported_and_its_task_can_still_be_stopped() {
    let daemon = Daemon::new("max_running = 1");
    let running = daemon.shell("echo up; sleep 3000", json!({}));
    let [queued, other] = [(); 2].map(|()| daemon.shell("true", json!({})));
    daemon.wait_for_output(&running, "up");
    for id in [&running, &queued] {
        fs::remove_dir_all(daemon.file(id, "")).unwrap();
    }
    assert_eq!(daemon.stop(&running)["status"], "stopped");
    daemon.wait(&other, "success");
    assert_eq!(daemon.task_processes(), []);
    for id in [&running, &queued] {
        assert!(daemon.status(id)["warnings"].to_string().contains("has been deleted"));
        daemon.post(&format!("/v1/tasks/{id}/send"), &json!({"message": "true"})).refused(
            409,
            "damaged",
            "delete the task",
        );
        assert!(!daemon.file(id, "").exists());
        daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    }
}

#[test]
fn fields_and_events_of_a_later_release_are_passed_over() {
    let mut daemon = Daemon::new("");
    let id = daemon.shell("echo one", json!({}));
    let seq = daemon.wait(&id, "success")["seq"].as_u64().unwrap();
    daemon.end(SIGTERM);
    let edit = |name, change: &dyn Fn(String) -> String| {
        fs::write(
            daemon.file(&id, name),
            change(fs::read_to_string(daemon.file(&id, name)).unwrap()),
        )
        .unwrap()
    };
    edit("session.json", &|record| record.replacen('{', "{\"novel\": true,", 1));
    edit("events.jsonl", &|events| {
        format!(
            "{events}{}\n",
            json!({"seq": seq + 1, "time": "2030-01-01T00:00:00Z", "turn": 1, "type": "novel"})
        )
    });
    daemon.launch();
    daemon.send(&id, "echo two", "now");
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], "one\ntwo\n");
    assert_eq!(daemon.events_of(&id, "novel").len(), 1);
}

#[test]
fn names_of_a_later_release_are_shown_as_unknown_and_never_acted_on() {
    let mut daemon = Daemon::new("");
    let [reason, mode, status] = [(); 3].map(|()| daemon.shell("exit 1", json!({})));
    for id in [&reason, &mode, &status] {
        daemon.wait(id, "error");
    }
    daemon.end(SIGTERM);
    let rename = |id: &str, field: &str| {
        let path = daemon.file(id, "session.json");
        let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        record[field] = json!("novel");
        fs::write(path, record.to_string()).unwrap();
    };
    rename(&reason, "reason");
    rename(&mode, "mode");
    rename(&status, "status");
    daemon.launch();

    assert_eq!(daemon.status(&reason)["reason"], "unknown");
    daemon.send(&reason, "true", "now");
    daemon.wait(&reason, "success");
    assert_eq!(daemon.status(&mode)["mode"], "unknown");
    let send = daemon.post(&format!("/v1/tasks/{mode}/send"), &json!({"message": "true"}));
    send.refused(400, "unsupported", "upgrade subagentd");
    assert!(fs::read_to_string(daemon.file(&mode, "session.json")).unwrap().contains("novel"));
    daemon.get(&format!("/v1/tasks/{status}")).refused(409, "damaged", "upgrade subagentd");
    let start = json!({"agent": "shell", "prompt": "true", "mode": "unknown"});
    daemon.post("/v1/tasks", &start).refused(400, "invalid_value", "`mode`");
}

#[test]
fn a_file_size_limit_ends_the_task_as_storage() {
    let machine = Machine::new("");
    let mut command = machine.program("bash");
    command.args(["-c", "ulimit -f 1000; exec \"$0\" serve", BINARY]);
    let daemon = machine.serve_with(command);
    let task = daemon.wait(&daemon.shell("yes >&2", json!({})), "error");
    assert_has(&task, json!({"reason": "storage", "warnings": []}));
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn on_a_full_disk_what_is_refused_never_runs_and_what_is_stopped_stays_so() {
    let daemon = Daemon::on_a_small_disk("max_running = 1");
    let finished = daemon.shell("true", json!({}));
    daemon.wait(&finished, "success");
    daemon.wait_for_output(&daemon.shell(&format!("echo up; {GATE}"), json!({})), "up");
    let queued = daemon.shell("touch stopped", json!({}));
    // Room for the message, but not for the record that takes it up.
    daemon.disk().fill(4096);
    let refused =
        daemon.post(&format!("/v1/tasks/{finished}/send"), &json!({"message": "touch refused"}));
    refused.refused(507, "disk_full", "free space");
    daemon.disk().fill(0);
    assert_eq!(daemon.stop(&queued)["status"], "stopped");

    daemon.disk().free();
    daemon.open_gate("go");
    for id in [&finished, &queued] {
        daemon.send(id, "ls", "now");
        assert_eq!(daemon.wait(id, "success")["stdout_tail"], "go\n");
        daemon.events(id);
    }
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_full_disk_refuses_new_work_fails_what_writes_and_still_stops() {
    let daemon = Daemon::on_a_small_disk("");
    let (writer, quiet) = (
        daemon.shell(&format!("echo up; {GATE}; yes"), json!({})),
        daemon.shell("echo up; sleep 3000", json!({"cwd": "~"})),
    );
    for id in [&writer, &quiet] {
        daemon.wait_for_output(id, "up");
    }
    daemon.disk().fill(0);
    daemon.post("/v1/tasks", &json!({"agent": "shell", "prompt": "true"})).refused(
        507,
        "disk_full",
        "free space",
    );
    daemon.post(&format!("/v1/tasks/{quiet}/send"), &json!({"message": "true"})).refused(
        507,
        "disk_full",
        "free space",
    );
    daemon.open_gate("go");
    assert_has(&daemon.wait(&writer, "error"), json!({"reason": "storage", "warnings": []}));
    daemon.disk().fill(0);
    assert_has(&daemon.stop(&quiet), json!({"status": "stopped", "reason": "requested"}));

    daemon.disk().free();
    daemon.send(&writer, "echo again", "now");
    assert_eq!(daemon.wait(&writer, "success")["final"], "again\n");
    daemon.events(&writer);
    for line in daemon.get(&format!("/v1/tasks/{writer}/files/stdout.jsonl")).text().lines() {
        serde_json::from_str::<Value>(line).unwrap();
    }
}
