//! Commands, for a task with `commands`. Codex has them only in its terminal interface, so we
//! stand in for that: `/compact` is a request of its own, and any other name is a skill's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::driver::{Action, commands, json::Lenient};

/// The path of each skill, by its name. `None` in a task without `commands`.
#[derive(Default)]
pub struct Skills(Option<BTreeMap<String, Value>>);

pub enum Message {
    Compact,
    /// The text to send, and the item that names a skill.
    Input(String, Option<Value>),
}

impl Skills {
    /// Takes the reply to `skills/list`.
    pub fn new(reply: &Value) -> Self {
        let all = reply["data"].items().iter().flat_map(|it| it["skills"].items());
        // Codex lists the nearest first, which must be the one to stay.
        let enabled = all.filter(|skill| skill["enabled"] != false).rev();
        Self(Some(enabled.map(|it| (it["name"].text().to_owned(), it["path"].clone())).collect()))
    }

    pub fn read(&self, text: String, out: &mut Vec<Action>) -> Message {
        match (commands::parse(&text), &self.0) {
            (Some(("compact", words)), Some(_)) => {
                let notice = "Codex's /compact takes no words, so they were left out";
                out.extend((!words.is_empty()).then(|| Action::Notice(notice.to_owned())));
                return Message::Compact;
            }
            (Some((name, words)), Some(skills)) => match skills.get(name) {
                Some(path) => {
                    let skill = json!({"type": "skill", "name": name, "path": path});
                    let text = format!("${name} {words}").trim_end().to_owned();
                    return Message::Input(text, Some(skill));
                }
                None => out.push(commands::refusal(name, "Codex has no skill of that name")),
            },
            _ => out.extend(commands::notice(&text)),
        }
        Message::Input(text, None)
    }
}
