//! Homes as earlier releases wrote them. They are never regenerated, and must always open whole.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Machine, PUPPET, assert_has, id, pluck};

/// The named token in the fixture. It opens nothing else.
const BOT: &str = "sad_2JOY3sl8lF6d6mKxnUGpDDs17O6pAaXaajz9aydffew";

#[test]
fn a_home_of_format_1_opens_whole() {
    let machine = Machine::new(PUPPET);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
    assert!(
        machine
            .program("cp")
            .arg("-r")
            .arg(fixture)
            .arg(machine.path("home"))
            .status()
            .unwrap()
            .success()
    );
    // Its webhook is owed to a port that is not ours to call, so it is pointed at one that is.
    let owed = fs::read_dir(machine.path("home/outbox")).unwrap().next().unwrap().unwrap();
    let endpoint = crate::support::Receiver::new();
    let target = machine.path("home/tasks").join(owed.file_name()).join("webhook.json");
    let url = endpoint.hook()["url"].as_str().unwrap().to_owned();
    fs::write(
        &target,
        fs::read_to_string(&target).unwrap().replace("http://127.0.0.1:9/hook", &url),
    )
    .unwrap();
    let daemon = machine.serve();
    let bot = daemon.with_token(BOT);
    let case =
        |name: &str| id(&bot.get(&format!("/v1/tasks?metadata.case={name}")).json()["tasks"][0]);

    assert_has(
        &bot.status(&case("failed")),
        json!({"status": "error", "reason": "exit", "exit_code": 3, "stderr_tail": "why\n"}),
    );
    assert_eq!(endpoint.take().answer(200)["type"], "task.turn_end");
    assert_has(
        &bot.status(&case("stopped")),
        json!({"status": "stopped", "reason": "requested", "final": "up\n"}),
    );
    assert_eq!(bot.wait(&case("queued"), "success")["final"], "ran\n");

    let live = case("live");
    let lost = bot.wait_until(&live, "its recovery", |task| task["status"] == "error");
    assert_has(
        &lost,
        json!({"reason": "lost", "requests": [], "stdout_tail": "Building.\n$ make\nran\n$ make install\n"}),
    );
    assert_eq!(pluck(&bot.events_of(&live, "answer"), "by"), json!(["bot", "agent"]));
    assert_eq!(bot.events_of(&live, "message").last().unwrap()["state"], "dropped");

    let chat = case("conversation");
    assert_has(
        &bot.status(&chat),
        json!({"status": "success", "turn": 2, "final": "two \u{fffd}", "owner": "bot"}),
    );
    assert_eq!(bot.get(&format!("/v1/tasks/{chat}/final?turn=1")).text(), "one\n");
    let first: Value = json!({
        "agent": "shell", "cwd": "/tmp", "message": "echo one", "metadata": {"case": "conversation"},
        "attachments": [{"name": "a.txt", "data": "aGVsbG8="}],
    });
    let path = "/v1/conversations/chat:1/messages?wait=1m";
    let again = bot.with_header("idempotency-key", "update-1").post(path, &first).expect(202);
    assert_has(&again, json!({"task_id": chat, "message_id": 1, "turn": 2}));
    let resumed = bot.post(path, &json!({"message": "echo three"})).expect(202);
    assert_has(&resumed, json!({"task_id": chat, "stdout_tail": "one\ntwo \u{fffd}\nthree\n"}));
    assert_eq!(resumed["seq"], bot.events(&chat).len());
}

#[test]
fn a_task_of_format_2_opens_and_only_a_new_reason_or_option_needs_that_format() {
    let machine = Machine::new(PUPPET);
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
    let copied = machine.program("cp").arg("-r").arg(fixture).arg(machine.path("home")).status();
    assert!(copied.unwrap().success());
    let daemon = machine.serve();
    let stored = id(&daemon.get("/v1/tasks?metadata.case=incomplete").json()["tasks"][0]);
    assert_has(
        &daemon.status(&stored),
        json!({"status": "error", "reason": "incomplete", "stdout_tail": "$ ls\na.txt\n"}),
    );
    let shaped = id(&daemon.get("/v1/tasks?metadata.case=options").json()["tasks"][0]);
    assert_eq!(daemon.status(&shaped)["output"], json!({"fruit": "quince"}));
    daemon.send(&shaped, r#"echo "{\"fruit\": \"$FRUIT jam\"}""#, "now");
    assert_eq!(daemon.wait(&shaped, "success")["output"], json!({"fruit": "quince jam"}));

    let runs = [
        ("result done", json!({"model": "small"}), "success", 1),
        ("result done", json!({"effort": "low"}), "success", 2),
        ("result", json!({}), "error", 2),
    ];
    for (script, options, status, format) in runs {
        let task = daemon.puppet(script, options);
        daemon.wait(&task, status);
        let record = fs::read(daemon.file(&task, "session.json")).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&record).unwrap()["format"], format);
    }
}
