//! A conversation goes on, and forgets nothing, whatever befalls the CLI's own session.

use serde_json::json;

use crate::{rig::Rig, support::until};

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
