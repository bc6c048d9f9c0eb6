//! Conversations, idempotency and attachments.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Client, Daemon, PUPPET, assert_has, id};

const CHAT: &str = "/v1/conversations/chat%2F%E8%AA%9E:7";

fn say(client: &Client, body: Value) -> Value {
    client.post(&format!("{CHAT}/messages?wait=1m"), &body).expect(202)
}

#[test]
fn a_conversation_is_one_task_until_it_is_deleted() {
    let mut daemon = Daemon::new("");
    daemon.get(CHAT).refused(404, "not_found", "first message");
    let first = say(
        &daemon,
        json!({"agent": "shell", "cwd": "~", "message": "echo one", "metadata": {"reply_to": 1}}),
    );
    assert_has(
        &first,
        json!({"delivery": "started", "message_id": 1, "conversation": "chat/語:7", "final": "one\n"}),
    );
    daemon.crash_and_restart();
    let second = say(
        &daemon,
        json!({"agent": "shell", "cwd": "~/", "message": "echo two", "metadata": {"edit": 2}}),
    );
    assert_has(
        &second,
        json!({"delivery": "resumed", "task_id": id(&first), "final": "two\n", "metadata": {"edit": 2}}),
    );
    for change in [
        json!({"message": "x", "mode": "ask"}),
        json!({"message": "x", "cwd": "/"}),
        json!({"message": "x", "agent": "codex"}),
    ] {
        daemon.post(&format!("{CHAT}/messages"), &change).refused(
            409,
            "conversation_changed",
            "DELETE",
        );
    }

    daemon.post(&format!("{CHAT}/messages"), &json!({"message": "sleep 3000"})).expect(202);
    assert_eq!(daemon.call("POST", &format!("{CHAT}/stop"), b"").expect(200)["status"], "stopped");
    daemon.post(&format!("{CHAT}/messages"), &json!({"message": "sleep 3000"})).expect(202);
    daemon.delete(CHAT).expect(204);
    assert_eq!(daemon.status(&id(&first))["status"], "stopped");
    daemon.crash_and_restart();
    daemon.get(CHAT).refused(404, "not_found", "no conversation");
    assert_ne!(id(&say(&daemon, json!({"agent": "shell", "message": "true"}))), id(&first));
    assert_eq!(
        daemon.get("/v1/tasks?conversation=chat%2F%E8%AA%9E:7").json()["tasks"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

fn at_once(client: &Client, call: impl Fn(&Client) -> Value + Sync) -> Vec<Value> {
    std::thread::scope(|threads| {
        [(); 8].map(|()| threads.spawn(|| call(client))).map(|thread| thread.join().unwrap()).into()
    })
}

#[test]
fn first_messages_at_once_start_one_task() {
    let daemon = Daemon::new("");
    let replies =
        at_once(&daemon, |client| say(client, json!({"agent": "shell", "message": "echo x"})));
    assert!(replies.iter().all(|reply| id(reply) == id(&replies[0])));
    assert_eq!(daemon.wait(&id(&replies[0]), "success")["turn"], 8);
}

#[test]
fn the_same_key_gives_the_same_task_and_message_also_at_once_and_after_a_restart() {
    let mut daemon = Daemon::new("");
    let keyed = |daemon: &Daemon, key| daemon.with_header("idempotency-key", key);
    let body = json!({"agent": "shell", "prompt": "echo start"});
    let starts = at_once(&keyed(&daemon, "a"), |client| client.start(&body));
    let task = id(&starts[0]);
    assert!(starts.iter().all(|start| id(start) == task));
    let sends = at_once(&keyed(&daemon, "b"), |client| client.send(&task, "echo send", "next"));
    assert!(sends.iter().all(|sent| sent["message_id"] == 2));

    daemon.crash_and_restart();
    let respelt = br#"{ "prompt": "echo start", "cwd": null, "agent": "shell" }"#;
    assert_eq!(id(&keyed(&daemon, "a").call("POST", "/v1/tasks", respelt).expect(202)), task);
    assert_has(
        &keyed(&daemon, "b").send(&task, "echo send", "next"),
        json!({"message_id": 2, "delivery": sends[0]["delivery"]}),
    );
    assert_eq!(daemon.wait(&task, "success")["stdout_tail"], "start\nsend\n");
    keyed(&daemon, "a").post("/v1/tasks", &json!({"agent": "shell", "prompt": "other"})).refused(
        409,
        "key_reused",
        "Idempotency-Key",
    );

    daemon.delete(&format!("/v1/tasks/{task}")).expect(204);
    assert_eq!(fs::read_dir(daemon.path("home/keys")).unwrap().count(), 0);
    assert_ne!(id(&keyed(&daemon, "a").start(&body)), task);
}

#[test]
fn a_redelivered_chat_message_does_nothing_even_after_the_conversation_was_deleted() {
    let daemon = Daemon::new("");
    let (client, body) = (
        daemon.with_header("idempotency-key", "update-1"),
        json!({"agent": "shell", "message": "echo x"}),
    );
    let first = say(&client, body.clone());
    daemon.delete(CHAT).expect(204);
    assert_has(
        &say(&client, body),
        json!({"task_id": id(&first), "turn": 1, "delivery": "started"}),
    );
}

#[test]
fn attachments_get_safe_names_and_are_readable_without_approval() {
    let daemon = Daemon::new(PUPPET);
    let files = json!([
        {"name": "../../$(x) report.txt", "media_type": "text/plain", "data": "aGVs\nbG8"},
        {"name": "../../$(x) report.txt", "media_type": "image/png", "data": "AAEC"},
    ]);
    let id = daemon.puppet("x", json!({"attachments": files, "mode": "read-only", "prompt": "x"}));
    let stored = daemon.file(&id, "attachments/1-1-__x__report.txt");
    assert_eq!(fs::read(&stored).unwrap(), b"hello");
    daemon.wait_until(&id, "its delivery", |_| daemon.events_of(&id, "message").len() == 2);
    let heard = daemon.read(&format!("project/heard.{id}"));
    assert!(
        heard.contains(stored.to_str().unwrap())
            && heard.contains(r#""media_type":"image/png","data":"AAEC""#),
        "{heard}"
    );
    daemon.send(&id, &format!("try cat {}; result done", stored.display()), "now");
    assert_eq!(daemon.wait(&id, "success")["denied_count"], 0);
}
