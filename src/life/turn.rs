//! One turn: turns what the agent does into events, and remembers what its end must report.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, VecDeque},
};

use super::recorder::{Recorder, TurnSummary};
use crate::task::{
    EventKind, MessageId, Pointer, Problem, Tool, ToolOutcome, TurnOutcome, Usage,
    text::{self, Stripper},
};

const SUMMARY_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct Turn {
    pub message_ids: Vec<MessageId>,
    pub unsent_ids: Vec<MessageId>,
    pub had_denial: bool,
    pub is_own_command: bool,
    usage: Usage,
    /// What seems to have been spent besides.
    unconfirmed: Usage,
    /// The CLI's running total, if it has given one since the last turn ended.
    session_usage: Option<Usage>,
    /// The text since the last tool call.
    answer: Tail,
    open_calls: BTreeSet<String>,
    /// Why, by call id.
    denied_calls: HashMap<String, String>,
    stripper: Stripper,
}

impl Turn {
    pub fn in_tool_call(&self) -> bool {
        !self.open_calls.is_empty()
    }

    /// Whether the last that the model has given is text, as at the end of a turn.
    pub fn ends_in_text(&self) -> bool {
        self.answer.bytes > 0
    }

    /// What was said between turns is no part of the next one's answer.
    pub fn forget_text(&mut self) {
        self.answer = Tail::default();
    }

    /// `stored` is where `raw` lies in `stdout.jsonl`.
    pub fn text(&mut self, raw: String, stored: Option<Pointer>, recorder: &mut Recorder) {
        let (plain, stored) = match self.stripper.strip(&raw) {
            Cow::Borrowed(_) => (raw, stored),
            Cow::Owned(stripped) => (stripped, None),
        };
        match stored {
            Some(stored) => recorder.emit_text_at(stored),
            None => {
                pieces(&plain).for_each(|it| recorder.emit(EventKind::Text { text: it.into() }))
            }
        }
        self.answer.push(plain);
    }

    pub fn thinking(raw: &str, recorder: &mut Recorder) {
        for piece in pieces(&text::plain(raw)) {
            recorder.emit_thinking(piece.to_owned());
        }
    }

    pub fn call(
        &mut self,
        id: String,
        tool: Tool,
        name: &str,
        summary: &str,
        recorder: &mut Recorder,
    ) {
        self.answer = Tail::default();
        self.open_calls.insert(id.clone());
        let summary = text::plain(text::head(summary, SUMMARY_BYTES));
        recorder.emit(EventKind::ToolCall {
            call_id: id,
            tool,
            name: text::one_line(name, 200),
            summary,
        });
    }

    /// A denied call is reported as that, whatever the CLI makes of it.
    pub fn result(
        &mut self,
        id: String,
        outcome: ToolOutcome,
        output: &str,
        recorder: &mut Recorder,
    ) {
        self.open_calls.remove(&id);
        let denial = self.denied_calls.remove(&id);
        let outcome = if denial.is_some() { ToolOutcome::Denied } else { outcome };
        let whole = denial.as_deref().unwrap_or(output);
        let kept = text::tail(whole, EventKind::TOOL_OUTPUT_BYTES);
        let truncated = kept.len() < whole.len();
        recorder.emit(EventKind::ToolResult {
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
        given.unwrap_or_else(|| self.answer.text())
    }

    pub fn spend(&mut self, usage: Usage) {
        (self.usage, self.unconfirmed) = (self.usage + usage, Usage::default());
    }

    pub fn spend_about(&mut self, usage: Usage) {
        self.unconfirmed = usage;
    }

    /// All that it has spent, with a cost if there is a price.
    pub fn spent(&self, recorder: &Recorder) -> Usage {
        let usage = self.usage + self.unconfirmed;
        recorder.spender.price.map_or(usage, |price| price.apply(usage))
    }

    /// Puts that on record, for limits that other tasks share and in case the keeper dies.
    pub fn report_spending(&self, recorder: &mut Recorder) {
        let usage = self.spent(recorder);
        if usage != recorder.state().turn_usage {
            recorder.emit(EventKind::Spending { usage, session_usage: self.session_usage });
        }
    }

    /// Takes the session's running total.
    pub fn spend_up_to(&mut self, total: Usage, recorder: &Recorder) {
        let seen = self.session_usage.get_or_insert(recorder.state().session_usage);
        let spent = seen.advance_to(total);
        self.spend(spent);
    }

    /// An adopted session counts from what it had spent.
    pub fn count_from(&mut self, total: Usage) {
        self.session_usage = Some(total);
    }

    /// A new session counts from zero.
    pub fn forget_session(&mut self) {
        self.session_usage = None;
    }

    /// Reports the turn, and starts afresh.
    pub fn end(
        &mut self,
        outcome: TurnOutcome,
        error: Option<Problem>,
        answer: String,
        recorder: &mut Recorder,
    ) {
        for id in std::mem::take(&mut self.open_calls) {
            if self.denied_calls.contains_key(&id) {
                self.result(id, ToolOutcome::Denied, "", recorder);
            }
        }
        let usage = self.spent(recorder);
        let Self { message_ids, unsent_ids, session_usage, .. } = std::mem::take(self);
        recorder.end_turn(TurnSummary {
            outcome,
            error,
            answer,
            message_ids,
            unsent_ids,
            usage,
            session_usage,
        });
    }

    /// Reports what background work spent after the last turn.
    pub fn report_late_usage(&mut self, recorder: &mut Recorder) {
        let usage = self.spent(recorder);
        recorder.spend_outside_turn(usage, std::mem::take(self).session_usage);
    }
}

/// The end of a text, as long as an answer may be. Large pieces are kept as they come, since
/// copying them would slow a flood.
#[derive(Debug, Default)]
struct Tail {
    pieces: VecDeque<String>,
    bytes: usize,
}

impl Tail {
    const SMALL_BYTES: usize = 4096;

    fn push(&mut self, piece: String) {
        self.bytes += piece.len();
        match self.pieces.back_mut() {
            Some(last) if last.len() + piece.len() <= Self::SMALL_BYTES => *last += &piece,
            _ => self.pieces.push_back(piece),
        }
        while let Some(old) =
            self.pieces.pop_front_if(|old| self.bytes - old.len() >= EventKind::ANSWER_BYTES)
        {
            self.bytes -= old.len();
        }
    }

    fn text(&self) -> String {
        let kept: String = self.pieces.iter().map(String::as_str).collect();
        text::tail(&kept, EventKind::ANSWER_BYTES).to_owned()
    }
}

fn pieces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(EventKind::TEXT_BYTES));
        (!piece.is_empty()).then_some(piece)
    })
}
