//! An error says what went wrong and where, and none vanishes.

use std::{fs, io::Write};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::support::{Daemon, Receiver, id, signal, until};

#[test]
fn the_error_of_a_lost_task_quotes_its_keepers_last_words() {
    let daemon = Daemon::new("");
    let id = daemon.occupy();
    let keeper = daemon.status(&id)["keeper_pid"].as_u64().unwrap();
    let stderr = format!("/proc/{keeper}/fd/2");
    assert_eq!(fs::read_link(&stderr).unwrap(), daemon.file(&id, "keeper.log"));
    let mut stderr = fs::File::options().append(true).open(stderr).unwrap();
    stderr.write_all(b"an earlier line\nthe last words\n").unwrap();
    signal(keeper, SIGKILL);

    let task = daemon.wait(&id, "error");
    let message = task["error"]["message"].as_str().unwrap();
    assert_eq!(task["reason"], "lost");
    assert!(message.contains("the last words") && !message.contains("earlier"), "{message}");
}

#[test]
fn the_homes_working_directories_are_made_again() {
    let (daemon, receiver) = (Daemon::new(""), Receiver::new());
    for name in ["keys", "outbox", "tmp"] {
        fs::remove_dir_all(daemon.path("home").join(name)).unwrap();
        let client = daemon.with_header("idempotency-key", name);
        let body = json!({"agent": "shell", "prompt": "true", "webhook": receiver.hook()});
        let task = id(&client.start(&body));
        assert_eq!(id(&client.start(&body)), task);
        for kind in ["task.turn_end", "task.finished"] {
            assert_eq!(receiver.take().answer(200)["type"], kind);
        }
        let owed = daemon.path("home/outbox").join(&task);
        until("the outbox to empty", || !owed.exists());
    }
}

#[test]
fn with_the_home_gone_health_and_start_say_so() {
    let daemon = Daemon::new("");
    // The probes write their report in the home.
    daemon.get("/v1/agents");
    let home = daemon.path("home");
    fs::remove_dir_all(&home).unwrap();
    let start = daemon.post("/v1/tasks", &json!({"agent": "shell", "prompt": "true"}));
    for reply in [start, daemon.get("/healthz")] {
        reply.refused(503, "unavailable", home.to_str().unwrap());
    }
    assert!(!home.exists());
}

#[test]
fn an_io_error_names_its_path() {
    let daemon = Daemon::new("");
    for (name, damage) in [("inbox", "touch"), ("events.jsonl", "mkdir")] {
        let id = daemon.shell("true", json!({}));
        daemon.wait(&id, "success");
        let path = daemon.file(&id, name).display().to_string();
        daemon.machine.run_script(&format!("rm -r {path}; {damage} {path}"));
        let reply = daemon.post(&format!("/v1/tasks/{id}/send"), &json!({"message": "true"}));
        assert!(reply.status >= 400 && reply.text().contains(&path), "{}", reply.text());
    }
}

#[test]
fn a_deleted_directory_is_not_blamed_on_a_full_disk() {
    let daemon = Daemon::new("max_running = 1");
    let ids = [daemon.occupy(), daemon.shell("true", json!({}))];
    for id in &ids {
        fs::remove_dir_all(daemon.file(id, "")).unwrap();
    }
    daemon.open_gate("go");
    for id in &ids {
        let error = daemon.wait(id, "error")["error"].to_string();
        assert!(!error.contains("free space"), "{error}");
    }
}
