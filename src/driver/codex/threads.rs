//! What goes on in Codex's threads: the task's own, and one for each sub-agent that it spawns.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{items, outcome};
use crate::driver::{Action, json::Lenient, prose::Paragraphs};

#[derive(Debug, Default)]
pub struct Threads {
    /// Whether the main thread is from an earlier run.
    pub resumed: bool,
    /// The running turn of each thread that has one.
    pub turns: BTreeMap<String, String>,
    /// Tool calls under way, as their items began. A command can outlast its turn.
    pub calls: Vec<Value>,
    /// The last token total of each thread.
    totals: BTreeMap<String, Value>,
    /// Whether the model has given anything in this run.
    model_replied: bool,
    paragraphs: Paragraphs,
    /// Whether the current message has come in pieces. It comes whole as well.
    streamed: bool,
    /// The main thread's last message since its last tool call.
    answer: Option<String>,
}

impl Threads {
    /// `main` tells whether it is about the task's own thread: what a sub-agent says is not shown.
    pub fn notify(&mut self, method: &str, params: &Value, main: bool, out: &mut Vec<Action>) {
        let (item, delta) = (&params["item"], params["delta"].text());
        match method {
            "thread/tokenUsage/updated" => self.count(params, out),
            "item/started" => self.item_began(item, main, out),
            "item/completed" if item["type"] == "agentMessage" && main => self.said(item, out),
            "item/completed" => self.item_ended(item, main, out),
            _ if !main => {}
            "item/agentMessage/delta" => {
                self.streamed = true;
                self.paragraphs.say(delta, out);
            }
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                out.push(Action::Thinking(delta.to_owned()));
            }
            "item/reasoning/summaryPartAdded" if params["summaryIndex"] != 0 => {
                out.push(Action::Thinking("\n\n".to_owned()));
            }
            _ => {}
        }
    }

    /// Ends the main thread's turn, and returns its answer.
    pub fn take_answer(&mut self) -> Option<String> {
        self.paragraphs.reset();
        // A message that was cut short is in the turn's text, but not here.
        let cut_short = std::mem::take(&mut self.streamed);
        self.answer.take().filter(|_| !cut_short)
    }

    fn item_began(&mut self, item: &Value, main: bool, out: &mut Vec<Action>) {
        self.model_replied |= item["type"] != "userMessage";
        if let Some(call) = items::call(item) {
            out.push(call);
            self.calls.push(item.clone());
            if main {
                self.take_answer();
            }
        } else if item["type"] == "agentMessage" && main {
            self.streamed = false;
            self.paragraphs.end_message();
        }
    }

    fn item_ended(&mut self, item: &Value, main: bool, out: &mut Vec<Action>) {
        if let Some(index) = self.calls.iter().position(|call| call["id"] == item["id"]) {
            self.calls.remove(index);
            out.push(items::result(item));
        } else if let Some(call) = items::call(item) {
            out.extend([call, items::result(item)]);
        } else if item["type"] == "contextCompaction" && main {
            out.push(Action::Notice("the context was compacted".to_owned()));
        }
    }

    fn said(&mut self, message: &Value, out: &mut Vec<Action>) {
        let text = message["text"].text();
        if !std::mem::take(&mut self.streamed) {
            self.paragraphs.say(text, out);
        }
        self.answer = Some(text.to_owned());
    }

    /// Counts each request once: a resume replays the last count, and others are repeated.
    fn count(&mut self, params: &Value, out: &mut Vec<Action>) {
        let (thread, usage) = (params["threadId"].text(), &params["tokenUsage"]);
        let before = self.totals.insert(thread.to_owned(), usage["total"].clone());
        let is_live = self.turns.get(thread).is_some_and(|turn| params["turnId"] == **turn);
        // Older versions replay it within the first turn.
        let is_replay = before.is_none() && self.resumed && !self.model_replied;
        if is_live && !is_replay && before.as_ref() != Some(&usage["total"]) {
            out.push(Action::Spent(outcome::usage(&usage["last"])));
        }
    }
}
