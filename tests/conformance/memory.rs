//! A conversation goes on, and forgets nothing, whatever befalls the CLI's own session.

use std::fs;

use serde_json::json;

use crate::{conversation::PNG, rig::Rig, support::until};

/// A message is interrupted while the model is silent, and then others as soon as they are sent.
pub fn hears_each_interrupted_message_once(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let silent = |fruit: &str| format!("Remember the {fruit}.\nWAIT: {}", rig.path("never"));
    let task = rig.start(&silent("quince"), json!({"keep_alive": "10m"}));
    until("the model to be called", || !rig.heard().is_empty());
    let fruits = ["quince", "medlar", "damson", "lychee"];
    for fruit in &fruits[1..] {
        task.send(&silent(fruit), "interrupt");
        // Not so soon that the two messages would be joined.
        let turns = fruits.iter().position(|it| it == fruit).unwrap();
        until("the turn to end", || task.events("turn_end").len() == turns);
    }
    task.send("That is all.\nSAY: noted", "interrupt");
    assert_eq!(task.done()["final"], "noted");
    let heard = rig.last_heard();
    assert_eq!(fruits.map(|fruit| heard.matches(fruit).count()), [1; 4], "{heard}");
}

pub fn goes_on_without_an_image_that_was_refused(cli: &str) {
    let rig = Rig::new(cli, &["seeing"]);
    let task = rig.start("SAY: apple", json!({}));
    task.succeeds_with("apple");
    let image = json!({"name": "dot.png", "media_type": "image/png", "data": PNG});
    task.send_files("Is this a quince?\nFAIL: image\nSAY: blind", &[image]);
    if cli == "qwen" {
        // It tries again without the image by itself.
        task.succeeds_with("blind");
        return;
    }
    task.fails_as("provider");

    task.send("Never mind.\nSAY: {{images}} {{earlier}}", "now");
    let answer = task.answer();
    assert!(answer.starts_with(r#"[] ["apple""#), "{answer}");
    // Gemini itself drops a message that has failed.
    if cli != "gemini" {
        assert!(task.has_notice("refuses this conversation"));
        assert!(rig.last_heard().contains("quince"));
    }
    assert_eq!(task.each("turn_end", "outcome"), ["success", "error", "success"]);
    let states = task.each("message", "state");
    assert_eq!(states.iter().filter(|state| *state == "delivered").count(), 3);
}

pub fn keeps_its_session_if_a_new_one_is_refused_too(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("RUN: echo $((6 * 7))x\nSAY: apple", json!({"mode": "full"}));
    task.succeeds_with("apple");
    for _ in 0..2 {
        task.send("FAIL: 400", "now");
        task.fails_as("provider");
    }
    task.send("SAY: mended", "now");
    task.succeeds_with("mended");
    // Our history has no tool results, so this is the CLI's own session.
    assert!(rig.last_heard().contains("42x") && !task.has_notice("history"));
}

pub fn keeps_its_session_through_a_typo_in_its_settings(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("RUN: echo $((6 * 7))x\nSAY: apple", json!({"mode": "full"}));
    task.succeeds_with("apple");
    let (path, settings) = rig.configuration().first_key_value().unwrap();
    fs::write(path, format!("{settings}\n[oops")).unwrap();
    task.send("SAY: broken", "now");
    assert_eq!(task.done()["status"], "error");

    fs::write(path, settings).unwrap();
    task.send("Try again.\nSAY: mended", "now");
    task.succeeds_with("mended");
    assert!(rig.last_heard().contains("42x") && !task.has_notice("history"));
}
