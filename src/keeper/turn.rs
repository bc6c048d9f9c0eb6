//! One turn: turns what the agent does into events, and remembers what its end must report.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use crate::{
    store::{Journal, Pointer, TurnSummary},
    task::{
        EventKind, MessageId, Problem, Tool, ToolOutcome, TurnOutcome, Usage,
        text::{self, Stripper},
    },
};

const SUMMARY_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct Turn {
    pub message_ids: Vec<MessageId>,
    pub usage: Usage,
    pub had_denial: bool,
    /// The text since the last tool call.
    answer: String,
    open_calls: BTreeSet<String>,
    /// Why, by call id.
    denied_calls: HashMap<String, String>,
    stripper: Stripper,
}

impl Turn {
    pub fn in_tool_call(&self) -> bool {
        !self.open_calls.is_empty()
    }

    /// What was said between turns is no part of the next one's answer.
    pub fn forget_text(&mut self) {
        self.answer.clear();
    }

    /// `stored` is where `raw` lies in `stdout.jsonl`.
    pub fn text(&mut self, raw: &str, stored: Option<Pointer>, journal: &mut Journal) {
        let plain = self.stripper.strip(raw);
        if self.answer.len() > 4 * TurnSummary::ANSWER_BYTES {
            let cut = self.answer.len() - text::tail(&self.answer, TurnSummary::ANSWER_BYTES).len();
            self.answer.drain(..cut);
        }
        self.answer += &plain;
        if let (Some(stored), Cow::Borrowed(_)) = (stored, &plain) {
            return journal.emit_text_at(stored);
        }
        for piece in pieces(&plain) {
            journal.emit(EventKind::Text { text: piece.to_owned() });
        }
    }

    pub fn thinking(raw: &str, journal: &mut Journal) {
        for piece in pieces(&text::plain(raw)) {
            journal.emit(EventKind::Thinking { text: piece.to_owned() });
        }
    }

    pub fn call(&mut self, id: String, tool: Tool, name: &str, summary: &str, to: &mut Journal) {
        self.answer.clear();
        self.open_calls.insert(id.clone());
        let summary = text::plain(text::head(summary, SUMMARY_BYTES));
        to.emit(EventKind::ToolCall {
            call_id: id,
            tool,
            name: text::one_line(name, 200),
            summary,
        });
    }

    /// A denied call is reported as that, whatever the CLI makes of it.
    pub fn result(&mut self, id: String, outcome: ToolOutcome, output: &str, to: &mut Journal) {
        self.open_calls.remove(&id);
        let denial = self.denied_calls.remove(&id);
        let outcome = if denial.is_some() { ToolOutcome::Denied } else { outcome };
        let whole = denial.as_deref().unwrap_or(output);
        let kept = text::tail(whole, EventKind::TOOL_OUTPUT_BYTES);
        let truncated = kept.len() < whole.len();
        to.emit(EventKind::ToolResult {
            call_id: id,
            outcome,
            output: text::plain(kept),
            truncated,
        });
    }

    pub fn deny(&mut self, call_id: Option<String>, why: &str) {
        self.had_denial = true;
        self.denied_calls.extend(call_id.map(|id| (id, why.to_owned())));
    }

    /// The driver's answer, or else the text since the last tool call.
    pub fn take_answer(&mut self, given: Option<String>) -> String {
        given.unwrap_or_else(|| text::tail(&self.answer, TurnSummary::ANSWER_BYTES).to_owned())
    }

    pub fn end(
        mut self,
        (outcome, error): (TurnOutcome, Option<Problem>),
        answer: String,
        journal: &mut Journal,
    ) -> std::io::Result<()> {
        for id in std::mem::take(&mut self.open_calls) {
            if self.denied_calls.contains_key(&id) {
                self.result(id, ToolOutcome::Denied, "", journal);
            }
        }
        let (message_ids, usage) = (self.message_ids, self.usage);
        journal.end_turn(TurnSummary { outcome, error, answer, message_ids, usage })
    }
}

fn pieces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(EventKind::TEXT_BYTES));
        (!piece.is_empty()).then_some(piece)
    })
}
