//! One turn of Claude Code's main agent: what it says, and the signs of how it will end.
//!
//! A message comes in pieces, and then each of its blocks comes whole. If the stream breaks, Claude
//! asks again, and older versions do that without a word and without pieces.

use serde_json::Value;

use crate::driver::{Action, json::Lenient, speech::Speech};

#[derive(Default)]
pub struct Turn {
    pub speech: Speech,
    /// Whether a message of the caller's is part of it.
    pub prompted: bool,
    /// Whether it runs one of Claude's commands, which need not call the model.
    pub is_command: bool,
    /// What Claude itself has said for that command.
    pub printed: String,
    pub step: Step,
    /// The `error` of the last assistant message, if any.
    pub model_error: String,
    /// What a hook said as it ended the turn.
    pub objection: Option<String>,
    /// The id of the model's latest message, and whether that came in pieces.
    message: Option<(String, bool)>,
    /// Whether that message has yet to reach its end.
    unfinished: bool,
    /// Whether the next message goes on in mid-sentence.
    continues: bool,
    /// The UUID of each whole block since the last tool call, and where its text starts.
    blocks: Vec<(Value, usize)>,
    /// Where the text of the next block starts.
    block_start: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Step {
    #[default]
    BeforeModel,
    Replied,
    /// A tool has given its result, which the model should get next.
    AfterTool,
}

impl Turn {
    pub fn piece(&mut self, event: &Value, out: &mut Vec<Action>) {
        let delta = &event["delta"];
        match event["type"].text() {
            "message_start" => self.begin(event["message"]["id"].text(), true, out),
            "message_delta" => {
                self.unfinished = false;
                self.continues = delta["stop_reason"] == "max_tokens";
            }
            _ => self.say(delta, out),
        }
    }

    pub fn assistant(&mut self, line: &Value, out: &mut Vec<Action>) {
        let (message, id) = (&line["message"], line["message"]["id"].text());
        self.retract(&line["supersedes"], out);
        // An API error is dressed as something that the model said, and so are Claude's own words.
        line["error"].text().clone_into(&mut self.model_error);
        if !self.model_error.is_empty() || message["model"] == "<synthetic>" {
            let said = message["content"].joined();
            if self.is_command && self.step == Step::BeforeModel {
                self.printed = said;
            } else if self.model_error.is_empty() && !said.is_empty() {
                out.push(Action::Notice(said));
            }
            return;
        }
        if self.message.as_ref().is_none_or(|(known, _)| known != id) {
            self.begin(id, false, out);
            self.continues = message["stop_reason"] == "max_tokens";
        }
        for block in message["content"].items() {
            if block["type"] == "tool_use" {
                self.speech.tool_call();
                self.blocks.clear();
            } else {
                if !matches!(self.message, Some((_, true))) {
                    self.say(block, out);
                }
                self.blocks.push((line["uuid"].clone(), self.block_start));
            }
            self.block_start = self.speech.text().len();
        }
    }

    /// Claude tells the model something, so it has kept the message before, even a cut one.
    pub fn model_is_told(&mut self) {
        self.continues |= std::mem::take(&mut self.unfinished);
    }

    /// Withdraws the blocks with these UUIDs, and what follows them.
    pub fn retract(&mut self, uuids: &Value, out: &mut Vec<Action>) {
        let first = self.blocks.iter().position(|(uuid, _)| uuids.items().contains(uuid));
        let Some(first) = first else { return };
        let (_, start) = self.blocks[first];
        // Its replacement may have come in pieces already.
        let replacement = self.speech.text().get(self.block_start..).unwrap_or_default().to_owned();
        self.speech.withdraw_from(start, out);
        self.speech.say(replacement.trim_start(), &mut Vec::new());
        self.blocks.truncate(first);
        self.block_start = start;
    }

    fn begin(&mut self, id: &str, in_pieces: bool, out: &mut Vec<Action>) {
        if self.unfinished {
            self.speech.withdraw(out);
        }
        self.speech.keep();
        if !std::mem::take(&mut self.continues) {
            self.speech.new_paragraph();
        }
        self.block_start = self.speech.text().len();
        self.blocks.retain(|(_, start)| *start < self.block_start);
        self.message = Some((id.to_owned(), in_pieces));
        (self.unfinished, self.step) = (in_pieces, Step::Replied);
    }

    fn say(&mut self, block: &Value, out: &mut Vec<Action>) {
        self.speech.say(block["text"].text(), out);
        out.extend(block["thinking"].filled().map(|text| Action::Thinking(text.to_owned())));
    }
}
