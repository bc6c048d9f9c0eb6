//! What the answer is, and turns that end without one.

use std::fs;

use serde_json::json;

use crate::{rig::Rig, support::until, task::Task};

/// One process serves while its turns succeed, which spares the time to start it.
fn warm<'a>(rig: &'a Rig, script: &str) -> Task<'a> {
    rig.start(script, json!({"mode": "full", "keep_alive": "10m"}))
}

fn assert_ends(task: &Task, reason: Option<&str>, answer: &str) {
    let status = task.done();
    assert_eq!((status["reason"].as_str(), status["final"].as_str()), (reason, Some(answer)));
}

pub fn is_whole_and_without_what_was_withdrawn(cli: &str) {
    let rig = Rig::new(cli, &[]);
    // Qwen takes 20 s to accept an empty reply.
    let task = warm(&rig, "SAY: The port is 8443.\nRUN: ls\nSAY:");
    // Copilot takes no empty reply, and has the model say more.
    let nudged = "HEARD: Please continue from where you left off.";
    assert_ends(&task, None, if cli == "copilot" { nudged } else { "The port is 8443." });

    // The others do not have the model go on.
    if matches!(cli, "claude" | "qwen" | "vibe" | "copilot") {
        task.send("SAY: First half, \nEND: length\nSAY: second half.", "now");
        assert_ends(&task, None, "First half, second half.");
    }

    let gate = rig.path("gate");
    task.send(&format!("SAY: BROKEN-HALF \nWAIT: {gate}\nEND: cut\nSAY: The whole answer."), "now");
    until("the first half", || task.said().contains("BROKEN"));
    fs::write(gate, "").unwrap();
    if matches!(cli, "qwen" | "gemini" | "goose" | "kilo") {
        // They do not try again.
        task.fails_as("provider");
    } else {
        assert_ends(&task, None, "The whole answer.");
        assert!(task.has_notice("withdrew"));
    }
}

pub fn a_cut_or_filtered_reply_is_no_success(cli: &str) {
    // Gemini names the filter only as it retries.
    let rig = Rig::new(cli, if cli == "gemini" { &[] } else { &["impatient"] });
    // The others give no sign of it, as docs/agents.md says.
    if matches!(cli, "claude" | "codex" | "vibe" | "goose") {
        let task = rig.start("SAY: half\nEND: length", json!({}));
        task.fails_as("incomplete");
        assert!(task.status()["final"].as_str().unwrap().starts_with("half"));
    }
    // These tell only that the reply was empty.
    let reason =
        if matches!(cli, "qwen" | "vibe" | "copilot" | "goose") { "incomplete" } else { "blocked" };
    let task = rig.start("END: filter", json!({}));
    task.fails_as(reason);
    assert_eq!(task.status()["final"], "");
}

pub fn a_hook_that_blocks_the_message_is_no_success(cli: &str) {
    let rig = Rig::new(cli, &["hooked"]);
    let task = rig.start("My password is swordfish.\nSAY: noted", json!({}));
    let error = task.fails_as("blocked");
    assert_eq!(task.status()["final"], "");
    assert_eq!(rig.heard(), [""; 0]);
    assert!(rig.is_old() || error["message"].as_str().unwrap().contains("no secrets"), "{error}");
    task.send("SAY: better", "now");
    task.succeeds_with("better");
}

pub fn a_hook_that_ends_the_turn_is_no_success(cli: &str) {
    let rig = Rig::new(cli, &["hooked"]);
    let task = rig.start("SAY: Let me see.\nRUN: ls\nSAY: never", json!({}));
    let error = task.fails_as("blocked");
    assert!(rig.is_old() || error["message"].as_str().unwrap().contains("lint failed"), "{error}");
    assert_eq!(task.said(), "Let me see.");
}

pub fn cannot_promise_to_wake_up(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let (tool, told) = match cli {
        "claude" => (
            r#"ScheduleWakeup {"delaySeconds": 60, "reason": "r", "prompt": "p", "noop": false}"#,
            "nothing could wake you",
        ),
        "qwen" => ("cron_create", "NO_TOOL"),
        _ => ("cron", "NO_TOOL"),
    };
    let answer = rig.start(&format!("TOOL: {tool}"), json!({"mode": "full"})).answer();
    assert!(answer.contains(told), "{answer}");
}
