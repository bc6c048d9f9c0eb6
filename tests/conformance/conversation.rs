//! Turns and messages.

use std::fs;

use serde_json::json;

use crate::{rig::Rig, support::until};

pub const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

pub fn answers_and_reports_usage(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: héllo wörld", json!({}));
    let status = task.succeeds_with("héllo wörld");
    assert_eq!(task.said(), "héllo wörld");
    assert!(!task.has_notice("unknown kind"));
    assert_eq!(status["usage"]["input_tokens"], 100);
    assert_eq!(status["usage"]["output_tokens"], 10);
    assert_eq!(status["usage"]["cost_usd"].is_number(), rig.reports_cost());
}

pub fn streams_text_before_the_turn_ends(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let gate = rig.path("gate");
    let task = rig.start(&format!("SAY: early\nWAIT: {gate}\nSAY: late"), json!({}));
    until("the first words", || task.said().starts_with("ea"));
    assert_eq!(task.status()["status"], "running");
    fs::write(gate, "").unwrap();
    assert!(task.answer().ends_with("late"));
}

pub fn reports_a_tool_call(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let script = "SAY: Let me see.\nRUN: echo $((6 * 7))x\nSAY: It is {{match:(\\d+x)}}";
    let task = rig.start(script, json!({"mode": "full"}));
    task.succeeds_with("It is 42x");
    assert!(!task.has_notice("unknown kind"));

    let (call, result) = (task.only("tool_call"), task.only("tool_result"));
    assert_eq!(call["tool"], "shell");
    assert!(call["summary"].as_str().unwrap().contains("echo $((6 * 7))x"), "{call}");
    assert_eq!((&result["call_id"], &result["outcome"]), (&call["call_id"], &json!("ok")));
    assert!(result["output"].as_str().unwrap().contains("42x"), "{result}");
}

pub fn steers_a_running_turn(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start(&format!("RUN: {}\nSAY: unsteered", rig.gated()), json!({"mode": "full"}));
    rig.await_gated();
    assert_eq!(task.send("SAY: steered", "now")["delivery"], "steered");
    until("the keeper to take the message", || task.events("message").len() >= 3);
    rig.open_gate();
    task.succeeds_with("steered");
    assert_eq!(task.only("turn_end")["message_ids"].as_array().unwrap().len(), 2);
}

pub fn interrupt_keeps_a_steer_that_was_waiting(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start(&format!("RUN: {}\nSAY: first", rig.gated()), json!({"mode": "full"}));
    rig.await_gated();
    task.send(&format!("Remember the quince.\nWAIT: {}", rig.path("never")), "now");
    task.send("Now this.\nSAY: third", "interrupt");
    task.succeeds_with("third");
    assert_eq!(task.each("turn_end", "outcome"), ["interrupted", "success"]);
    assert_eq!(rig.last_heard().matches("quince").count(), 1);
}

pub fn holds_a_message_for_the_next_turn(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start(&format!("RUN: {}\nSAY: first", rig.gated()), json!({"mode": "full"}));
    rig.await_gated();
    assert_eq!(task.send("SAY: second", "next")["delivery"], "queued");
    rig.open_gate();
    task.succeeds_with("second");
    assert_eq!(task.each("turn_end", "final"), ["first", "second"]);
}

pub fn resumes_with_its_context(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: apple", json!({}));
    let first = task.succeeds_with("apple");
    assert_eq!(task.send("SAY: {{earlier}}", "now")["delivery"], "resumed");
    let second = task.succeeds_with(r#"["apple"]"#);

    // The CLI remembered by itself: no history was put before the prompt.
    assert!(rig.heard().iter().all(|text| !(text.contains("apple") && text.contains("earlier}}"))));
    assert!(!task.said().contains("appleapple"), "replayed: {}", task.said());
    assert_eq!(second["usage"]["input_tokens"], 200);
    let cost = |status: &serde_json::Value| status["usage"]["cost_usd"].as_f64().unwrap_or(0.0);
    assert!((cost(&second) - 2.0 * cost(&first)).abs() < 1e-9, "{first} {second}");
}

pub fn stays_warm_with_keep_alive(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: apple", json!({"keep_alive": "10m"}));
    let first = task.done();
    assert_eq!(first["status"], "idle");
    task.send("SAY: {{earlier}}", "now");
    let second = task.done();
    assert_eq!((&second["status"], &second["pid"]), (&first["status"], &first["pid"]));
    assert_eq!(second["final"], r#"["apple"]"#);
    assert_eq!(second["usage"]["input_tokens"], 200);
    assert_eq!(task.stop()["status"], "success");
}

pub fn gets_the_history_if_it_has_forgotten(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: apple", json!({}));
    task.succeeds_with("apple");
    rig.reset_home();
    task.send("Go on.\nSAY: {{earlier}}", "now");
    task.succeeds_with(r#"["apple"]"#);
    let notices = task.each("notice", "text");
    assert!(notices.iter().any(|notice| notice.contains("history")), "{notices:?}");
}

pub fn takes_any_prompt_as_data(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("--help\nSAY: dash", json!({"keep_alive": "10m"}));
    assert_eq!(task.done()["final"], "dash");
    for command in ["/compact", "/help", "!ls"] {
        task.send(&format!("{command}\nSAY: got {command}"), "now");
        assert_eq!(task.done()["final"], format!("got {command}"));
        assert_eq!(task.has_notice(&format!("{command} was not run")), command != "!ls");
    }
    task.stop();
}

pub fn receives_an_image(cli: &str) {
    // Neither its name nor its label says what it is.
    let image = json!({"name": "photo", "media_type": "application/octet-stream", "data": PNG});
    let rig = Rig::new(cli, &["seeing"]);
    rig.start("SAY: {{images}}", json!({"attachments": [image]})).succeeds_with(r#"["image/png"]"#);
}

pub fn uses_the_chosen_model(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: {{model}}", json!({"model": "other"}));
    task.succeeds_with("other");
    task.send("SAY: still {{model}}", "now");
    task.succeeds_with("still other");
}
