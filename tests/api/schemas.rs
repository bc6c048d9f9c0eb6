//! `output_schema`.

use std::fs;

use serde_json::{Map, Value, json};

use crate::support::{Daemon, Reply, assert_has, id, pluck};

/// Gives the replies that the test has written, one a turn, and keeps what it was told.
const READER: &str = r#"
[agents.reader]
protocol = "text"
command = ["bash", "-c", """
n=$(ls | grep -c told); cat > told.$n
until [ -e reply.$n ]; do sleep 0.01; done; cat reply.$n"""]
"#;

fn schema() -> Value {
    let properties = json!({"count": {"type": "integer"}, "error": {"const": null}});
    json!({"type": "object", "properties": properties, "required": ["count"]})
}

fn ask(daemon: &Daemon, replies: &[&str]) -> String {
    for (number, reply) in replies.iter().enumerate() {
        fs::write(daemon.path(&format!("project/reply.{number}")), reply).unwrap();
    }
    daemon.shell("count them", json!({"agent": "reader", "output_schema": schema()}))
}

fn start_with(daemon: &Daemon, schema: Value) -> Reply {
    daemon
        .post("/v1/tasks", &json!({"agent": "shell", "prompt": "echo 1", "output_schema": schema}))
}

#[test]
fn a_wrong_answer_is_corrected() {
    let mut daemon = Daemon::new(READER);
    let replies = ["three", r#"{"count": 3, "error": 0}"#, "Sorry:\n```json\n{\"count\": 3}\n```"];
    let task = ask(&daemon, &replies);
    let expected = json!({"output": {"count": 3}, "final": r#"{"count": 3}"#, "turn": 3});
    assert_has(&daemon.wait(&task, "success"), expected.clone());
    let [first, second, third] = [0, 1, 2].map(|n| daemon.read(&format!("project/told.{n}")));
    assert!(first.starts_with("count them") && first.contains(&schema().to_string()), "{first}");
    assert!(second.contains("count them") && second.contains("it is not JSON"), "{second}");
    assert!(third.contains("at /error: null was expected"), "{third}");
    let ends = daemon.events_of(&task, "turn_end");
    assert_eq!(pluck(&ends, "outcome"), json!(["error", "error", "success"]));
    assert_eq!(pluck(&ends, "message_ids"), json!([[1], [], []]));
    daemon.crash_and_restart();
    assert_has(
        &daemon.get(&format!("/v1/tasks/{task}?max_bytes=1")).json(),
        json!({"output": {"count": 3}}),
    );
}

#[test]
fn each_message_gets_two_corrections_and_no_more() {
    let mut daemon = Daemon::new(READER);
    let task = ask(
        &daemon,
        &[r#"{"count": 1}"#, "{}", "{}", r#"{"n": 2}"#, "{}", "{}", r#"{"count": 4}"#],
    );
    daemon.wait(&task, "success");
    daemon.crash_and_restart();
    daemon.send(&task, "again", "now");
    let failed = daemon.wait(&task, "error");
    assert_has(
        &failed,
        json!({"reason": "invalid_output", "output": null, "final": r#"{"n": 2}"#, "turn": 4}),
    );
    assert!(failed["error"]["message"].as_str().unwrap().contains("\"count\" is a required"));
    daemon.send(&task, "once more", "now");
    assert_eq!(daemon.wait(&task, "success")["output"], json!({"count": 4}));
}

#[test]
fn a_message_waits_for_the_correction_and_a_stop_does_not() {
    let daemon = Daemon::new(READER);
    let task = ask(&daemon, &[]);
    daemon.wait_until(&task, "the turn", |task| task["turn"] == 1);
    daemon.send(&task, "and the others?", "next");
    daemon.machine.run_script(
        "echo '{\"count\": 1}' > reply.1; echo no > reply.2; echo no > draft; mv draft reply.0",
    );
    daemon.wait_until(&task, "the second correction", |task| task["turn"] == 4);
    assert_has(&daemon.stop(&task), json!({"status": "stopped", "output": null}));
    assert_eq!(
        pluck(&daemon.events_of(&task, "turn_end"), "message_ids"),
        json!([[1], [], [2], []])
    );
}

#[test]
fn a_script_is_checked_but_never_run_again() {
    let daemon = Daemon::new("");
    let run = |script| daemon.shell(script, json!({"output_schema": schema()}));
    let good = run("echo counting; echo '{\"count\": 2}'");
    assert_eq!(daemon.wait(&good, "success")["output"], json!({"count": 2}));
    assert_has(
        &daemon.wait(&run("echo 2"), "error"),
        json!({"reason": "invalid_output", "turn": 1}),
    );
}

#[test]
fn a_schema_that_cannot_be_used_is_refused() {
    let daemon = Daemon::new("");
    let file = daemon.path("project/schema.json");
    fs::write(&file, "{}").unwrap();
    let elsewhere = [format!("file://{}", file.display()), format!("{}/openapi.json", daemon.url)];
    let wrong =
        [json!({"type": "text"}), json!("{}"), json!({"pattern": "("}), json!({"$ref": "#/none"})];
    for schema in wrong.into_iter().chain(elsewhere.map(|place| json!({"$ref": place}))) {
        start_with(&daemon, schema).refused(400, "invalid_value", "`output_schema`");
    }
}

#[test]
fn a_schema_may_recur_but_not_ask_for_endless_work() {
    let daemon = Daemon::new("");
    let chain = |length: usize, link: &dyn Fn(Value) -> Value| {
        let to = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
        let mut all: Map<_, _> = (0..length).map(|n| (n.to_string(), link(to(n + 1)))).collect();
        all.insert(length.to_string(), json!({"type": "integer"}));
        json!({"$ref": "#/$defs/0", "$defs": all})
    };
    let endless = [
        json!({"$ref": "#"}),
        chain(3000, &|next| next),
        chain(2000, &|next| json!({"not": next})),
        chain(40, &|next| json!({"anyOf": [next, next]})),
    ];
    for schema in endless {
        start_with(&daemon, schema).refused(400, "invalid_value", "`output_schema`");
    }
    let tree = json!({"anyOf": [{"type": "integer"}, {"items": {"$ref": "#"}}]});
    for schema in [tree, chain(30, &|next| next), chain(2000, &|next| json!({"items": next}))] {
        let task = id(&start_with(&daemon, schema).expect(202));
        assert_eq!(daemon.wait(&task, "success")["output"], 1);
    }
}
