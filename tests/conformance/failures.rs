//! A model service that refuses.

use std::fs;

use serde_json::json;

use crate::{rig::Rig, support::until};

/// With the CLI's own retries. If they were sat out, the task would time out instead.
pub fn rejected_key_fails_as_auth(cli: &str) {
    let rig = Rig::new(cli, &[]);
    rig.start("FAIL: 401", json!({"timeout": "20s"})).fails_as("auth");
}

pub fn throttling_fails_as_rate_limit_and_can_be_resumed(cli: &str) {
    let rig = Rig::new(cli, &["impatient"]);
    let task = rig.start("FAIL: 429", json!({}));
    task.fails_as("rate_limit");
    assert_eq!(task.said(), "");
    task.send("Try this.\nSAY: better", "now");
    task.succeeds_with("better");
}

pub fn retries_show_as_activity(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let mended = rig.path("mended");
    let task = rig.start(&format!("FAIL: 500 {mended}\nSAY: at last"), json!({}));
    until("a retry", || {
        let activity = task.status()["activity"].to_string().to_lowercase();
        activity.contains("retry") || activity.contains("reconnecting")
    });
    fs::write(mended, "").unwrap();
    task.succeeds_with("at last");
}

/// For a CLI that gives no sign of retrying.
pub fn silent_retries_end_as_stalled(cli: &str) {
    let rig = Rig::new(cli, &[]);
    rig.start("FAIL: 500", json!({"stall_timeout": "15s"})).fails_as("stalled");
    assert!(rig.heard().iter().any(|text| text.contains("FAIL: 500")));
}

pub fn each_refusal_has_its_reason(cli: &str) {
    let rig = Rig::new(cli, &["impatient"]);
    // These drop the words of a 403.
    let spent_plan =
        if matches!(cli, "vibe" | "copilot" | "goose") { "auth" } else { "rate_limit" };
    for (refusal, reason) in [("402", "billing"), ("credit", "billing"), ("plan", spent_plan)] {
        let error = rig.start(&format!("FAIL: {refusal}"), json!({})).fails_as(reason);
        assert!(!error["message"].as_str().unwrap().contains('{'), "{error}");
    }
}

pub fn a_spent_window_says_when_it_resets(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let error = rig.start("FAIL: window", json!({})).fails_as("rate_limit");
    assert_eq!(error["retry_at"], "2100-01-01T00:00:00.000000Z");
}

pub fn waiting_out_a_limit_is_no_stall(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("FAIL: slow", json!({"stall_timeout": "15s"}));
    let error = task.fails_as("rate_limit");
    if cli == "claude" {
        assert!(error["retry_at"].as_str() > task.status()["finished_at"].as_str(), "{error}");
    }
}
