//! Messages that wait for the agent to fetch them, which it does after each round of tool calls.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::{blocks, rpc, turn::Turn};
use crate::driver::{Action, Prompt, Setup, commands::notice};

/// The agent drops any more than this from one response.
const MOST_AT_ONCE: usize = 10;

#[derive(Default)]
pub struct Steers(VecDeque<Prompt>);

impl Steers {
    pub fn push(&mut self, prompt: Prompt) {
        self.0.push_back(prompt);
    }

    /// Answers the agent's request. A command runs only as a turn of its own, so it waits, and so
    /// does all that came after it.
    pub fn hand_over(&mut self, id: &Value, turn: &mut Turn, setup: &Setup, out: &mut Vec<Action>) {
        let joins = |it: &&Prompt| !(setup.commands && it.text.trim_start().starts_with('/'));
        let count = self.0.iter().take(MOST_AT_ONCE).take_while(joins).count();
        let prompts: Vec<_> = self.0.drain(..count).collect();
        for prompt in &prompts {
            out.push(Action::Delivered(prompt.id));
            out.extend(notice(&prompt.text));
            turn.speech.new_paragraph();
        }
        // The agent puts a label before each, on the same line.
        let text = |prompt: &Prompt| format!("\n{}", prompt.text);
        // It keeps plain messages at once, but loses items if it is cancelled while it reads them.
        let (key, messages): (_, Value) = if prompts.iter().all(|it| it.images.is_empty()) {
            ("messages", prompts.iter().map(text).collect())
        } else {
            let item = |it: Prompt| json!({"content": blocks(text(&it), it.images)});
            ("items", prompts.into_iter().map(item).collect())
        };
        out.push(rpc::respond(id, json!({key: messages, "hasQueuedPrompt": false})));
    }

    /// Answers the agent's request with no message.
    pub fn none(id: &Value) -> Action {
        rpc::respond(id, json!({"messages": [], "hasQueuedPrompt": false}))
    }

    pub fn give_back(&mut self, out: &mut Vec<Action>) {
        out.extend(self.0.drain(..).map(|prompt| Action::Returned(prompt.id)));
    }
}
