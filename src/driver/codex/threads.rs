//! What goes on in Codex's threads: the task's own, and one for each sub-agent that it spawns.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{items, outcome};
use crate::{
    driver::{Action, Ending, json::Lenient, speech::Speech},
    task::{Failure, ToolOutcome},
};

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
    pub speech: Speech,
    /// Whether the current message has come in pieces. It comes whole as well.
    streamed: bool,
    /// Whether the current message has yet to come whole.
    unfinished: bool,
    /// What a hook said against going on, if the model has not been heard since.
    objection: Option<Failure>,
    /// The main thread's calls that have no result yet.
    own_calls: BTreeSet<String>,
    /// Commands that outlasted their turn, and were given their result then.
    outlasting: BTreeSet<String>,
}

impl Threads {
    /// `main` tells whether it is about the task's own thread: what a sub-agent says is not shown.
    pub fn notify(&mut self, method: &str, params: &Value, main: bool, out: &mut Vec<Action>) {
        let (item, delta) = (&params["item"], params["delta"].text());
        match method {
            "thread/tokenUsage/updated" => {
                self.count(params, out);
                if main && !self.unfinished {
                    self.speech.keep();
                }
            }
            "item/started" => self.item_began(item, main, out),
            "item/completed" if item["type"] == "agentMessage" && main => self.said(item, out),
            "item/completed" => self.item_ended(item, main, out),
            _ if !main => {}
            "hook/completed" => {
                self.objection = outcome::objection(&params["run"]).or(self.objection.take());
            }
            "item/agentMessage/delta" => {
                self.streamed = true;
                self.speech.say(delta, out);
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

    /// The main thread's model call has failed. Codex keeps a message of it that came whole, which
    /// the model may then say again, or not.
    pub fn retry(&mut self, out: &mut Vec<Action>) {
        if std::mem::take(&mut self.unfinished) {
            self.speech.withdraw(out);
        } else if self.speech.has_unkept_text() {
            self.speech.set_aside();
        }
    }

    /// Ends the main thread's turn.
    pub fn end_turn(&mut self, ending: Ending, asked: bool, out: &mut Vec<Action>) {
        let calls = std::mem::take(&mut self.own_calls);
        // An interrupt ends them, and that gives their results. Otherwise none may ever come.
        for call_id in calls.into_iter().filter(|_| ending != Ending::Interrupted) {
            self.outlasting.insert(call_id.clone());
            let output = "(still running when the turn ended)".to_owned();
            out.push(Action::ToolResult { call_id, outcome: ToolOutcome::Ok, output });
        }
        let ending = match (ending, self.objection.take()) {
            (Ending::Success, Some(objection)) => Ending::Failed(objection),
            (ending, _) => ending,
        };
        (self.streamed, self.unfinished) = (false, false);
        out.push(std::mem::take(&mut self.speech).end(ending, asked));
    }

    fn item_began(&mut self, item: &Value, main: bool, out: &mut Vec<Action>) {
        self.model_replied |= item["type"] != "userMessage";
        if let Some(call) = items::call(item) {
            out.push(call);
            self.calls.push(item.clone());
            if main {
                self.own_calls.insert(item["id"].text().to_owned());
                self.speech.tool_call();
                self.objection = None;
            }
        } else if item["type"] == "agentMessage" && main {
            (self.streamed, self.unfinished, self.objection) = (false, true, None);
            self.speech.new_paragraph();
        }
    }

    fn item_ended(&mut self, item: &Value, main: bool, out: &mut Vec<Action>) {
        if let Some(index) = self.calls.iter().position(|call| call["id"] == item["id"]) {
            self.calls.remove(index);
            self.own_calls.remove(item["id"].text());
            if !self.outlasting.remove(item["id"].text()) {
                out.push(items::result(item));
            }
        } else if let Some(call) = items::call(item) {
            out.extend([call, items::result(item)]);
        } else if item["type"] == "contextCompaction" && main {
            out.push(Action::Notice("the context was compacted".to_owned()));
        }
    }

    fn said(&mut self, message: &Value, out: &mut Vec<Action>) {
        let text = message["text"].text();
        if !std::mem::take(&mut self.streamed) {
            self.speech.say(text, out);
        }
        self.unfinished = false;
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
