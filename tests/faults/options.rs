//! Options that make no sense are refused, and none is ignored in silence.

use serde_json::{Value, json};

use crate::support::{Daemon, PUPPET, Receiver, Reply, id};

fn start_with(daemon: &Daemon, field: &str, value: Value) -> Reply {
    daemon.post("/v1/tasks", &json!({"agent": "shell", "prompt": "true", field: value}))
}

#[test]
fn a_webhook_url_may_have_8_kib() {
    let (daemon, receiver) = (Daemon::new(""), Receiver::new());
    let with_length = |length: usize| {
        let url = receiver.hook()["url"].as_str().unwrap().to_owned();
        start_with(&daemon, "webhook", json!({"url": format!("{url:x<length$}")}))
    };
    let reply = with_length(8 * 1024 + 1);
    assert!([400, 413].contains(&reply.status), "{}", reply.status);
    assert!(reply.text().contains("webhook.url") && reply.bytes.len() < 1024, "{}", reply.text());
    with_length(8 * 1024).expect(202);
}

#[test]
fn progress_may_come_every_10_ms_at_most() {
    let (daemon, receiver) = (Daemon::new(""), Receiver::new());
    let every = |progress: &str| {
        start_with(&daemon, "webhook", json!({"url": receiver.hook()["url"], "progress": progress}))
    };
    for progress in ["1ns", "9ms"] {
        every(progress).refused(400, "invalid_value", "webhook.progress");
    }
    every("10ms").expect(202);
}

#[test]
fn only_a_near_field_is_offered_for_an_unknown_one() {
    let daemon = Daemon::new("");
    let offered = |field| {
        let problem = start_with(&daemon, field, json!(1)).refused(400, "unknown_field", field);
        let detail = problem["detail"].as_str().unwrap();
        detail.split_once("did you mean `").map(|(_, rest)| rest.split('`').next().unwrap().into())
    };
    for far in ["response_format", "tty"] {
        assert_eq!(offered(far), None::<String>);
    }
    for (typo, meant) in [("timout", "timeout"), ("work_tree", "worktree"), ("modle", "model")] {
        assert_eq!(offered(typo).as_deref(), Some(meant));
    }
}

#[test]
fn a_conversation_warns_of_an_option_that_counts_only_the_first_time() {
    let daemon = Daemon::new(PUPPET);
    daemon.machine.init_repository();
    let first = json!({"agent": "puppet", "message": "result ok", "cwd": daemon.path("project"),
        "model": "small", "allow": ["make"], "worktree": false, "timeout": "1h"});
    let say = |body: &Value| {
        let task = daemon.post("/v1/conversations/chat/messages?wait=1m", body).expect(202);
        task["warnings"].to_string()
    };
    // A bot sends the same options with every message.
    assert_eq!([say(&first), say(&first)], ["[]"; 2]);
    let changes = json!({"model": "large", "allow": ["npm test"], "worktree": true, "timeout": "3h",
        "stall_timeout": "3h", "request_timeout": "3h"});
    for (field, value) in changes.as_object().unwrap() {
        let mut later = first.clone();
        later[field] = value.clone();
        let warnings = say(&later);
        assert!(warnings.contains(&format!("`{field}`")), "`{field}` is not in {warnings}");
    }
}

#[test]
fn a_message_that_earns_such_a_warning_still_answers_a_request() {
    let daemon = Daemon::new(PUPPET);
    let say = |message: &str, model: &str| {
        let body = json!({"agent": "puppet", "message": message, "model": model});
        daemon.post("/v1/conversations/chat/messages", &body).expect(202)
    };
    daemon.wait(&id(&say("try npm install; result done", "small")), "waiting");
    assert_eq!(say("yes", "large")["delivery"], "answered");
}
