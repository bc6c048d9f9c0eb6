//! Server-sent events, long polls and followed logs.

use serde_json::json;

use crate::support::{Daemon, GATE, pluck};

#[test]
fn a_tasks_stream_resumes_after_a_restart_and_ends_with_the_task() {
    let mut daemon = Daemon::new("");
    let id = daemon.shell(&format!("echo one; {GATE}; echo two"), json!({}));
    let path = format!("/v1/tasks/{id}/events");
    let (last, _) = daemon.stream(&path).find(|(_, event)| event["text"] == "one\n").unwrap();
    daemon.crash_and_restart();
    let stream = daemon.with_header("last-event-id", &last).stream(&path);
    daemon.open_gate("go");
    // Whoever acts on an event finds the task as that event left it.
    let check = |(_, event): (_, serde_json::Value)| {
        assert!(event["status"] != "success" || daemon.status(&id)["status"] == "success");
        event
    };
    let rest: Vec<_> = stream.map(check).collect();
    assert_eq!(rest, daemon.events(&id)[last.parse().unwrap()..]);
    assert_eq!(pluck(&rest, "type"), json!(["text", "turn_end", "status"]));

    let reply = daemon.with_header("accept", "text/event-stream").get(&path);
    let headers =
        ["content-type", "cache-control", "x-accel-buffering"].map(|name| reply.header(name));
    assert_eq!(headers, ["text/event-stream", "no-cache, no-transform", "no"]);
}

#[test]
fn events_can_be_paged_and_long_polled_and_the_log_followed() {
    let daemon = Daemon::new("");
    let id = daemon.shell(&format!("echo one; {GATE}; echo two"), json!({}));
    let seq = daemon.wait_for_output(&id, "one")["seq"].clone();
    let page = |query: String| daemon.get(&format!("/v1/tasks/{id}/events?{query}")).expect(200);
    assert_eq!(
        pluck(page("after=1&limit=2".into())["events"].as_array().unwrap(), "seq"),
        json!([2, 3])
    );
    assert_eq!(page(format!("after={seq}&wait=20ms")), json!({"events": [], "seq": seq}));
    let mut log = daemon.lines(&format!("/v1/tasks/{id}/stdout?follow=true"));
    assert_eq!(log.next().unwrap(), "one");
    daemon.open_gate("go");
    assert_eq!(page(format!("after={seq}&wait=1m"))["events"][0]["text"], "two\n");
    assert_eq!(log.collect::<Vec<_>>(), ["two"]);
}

#[test]
fn the_stream_of_all_tasks_catches_up_on_what_happened_while_away() {
    let mut daemon = Daemon::new("");
    let mut all = daemon.stream("/v1/events");
    let id = daemon.shell(&format!("echo one; {GATE}"), json!({}));
    let (last, task) = all.find(|(_, task)| task["activity"] == "Writing").unwrap();
    assert!(task["task_id"] == id && task.get("stdout_tail").is_none());
    drop(all);
    daemon.open_gate("go");
    daemon.wait(&id, "success");
    daemon.crash_and_restart();

    let mut all = daemon.with_header("last-event-id", &last).stream("/v1/events");
    assert_eq!(all.next().unwrap().1["status"], "success");
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    assert_eq!(all.next().unwrap().1, json!({"task_id": id}));
}

#[test]
fn a_silent_stream_has_a_heartbeat() {
    let daemon = Daemon::new("");
    let id = daemon.shell("sleep 3000", json!({}));
    let client = daemon.with_header("accept", "text/event-stream");
    for mut lines in [client.lines("/v1/events"), client.lines(&format!("/v1/tasks/{id}/events"))] {
        assert!(lines.any(|line| line == ": heartbeat"));
    }
}
