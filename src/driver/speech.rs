//! What the agent says in a turn, and which of it is the answer.
//!
//! The answer is all that it said after its last tool call, less what the CLI withdrew. If that is
//! nothing, it is the last thing that it said before.

use super::{Action, Ending};
use crate::task::{Failure, Reason};

#[derive(Debug, Default)]
pub struct Speech {
    /// The text since the last tool call.
    text: String,
    /// How much of `text` is from model calls that have ended, and so outlasts a retry.
    kept: usize,
    /// Stands in for the answer, if there is no other.
    earlier: String,
    /// Whether a `text` event has gone out since the last tool call.
    shown: bool,
    gap: bool,
    denied: bool,
    /// Whether text was withdrawn, and nothing has taken its place.
    withdrawn: bool,
}

impl Speech {
    pub fn say(&mut self, piece: &str, out: &mut Vec<Action>) {
        if piece.is_empty() {
            return;
        }
        let gap = if std::mem::take(&mut self.gap) { "\n\n" } else { "" };
        if !self.text.is_empty() {
            self.text += gap;
        }
        self.text += piece;
        (self.shown, self.withdrawn) = (true, false);
        out.push(Action::Text(format!("{gap}{piece}")));
    }

    /// The text since the last tool call.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Sets the next text apart from the last.
    pub fn new_paragraph(&mut self) {
        self.gap = self.shown;
    }

    /// A model call has ended, so a retry no longer withdraws the text so far.
    pub fn keep(&mut self) {
        self.kept = self.text.len();
    }

    pub fn has_unkept_text(&self) -> bool {
        self.kept < self.text.len()
    }

    /// Drops the text of a model call that the CLI gave up.
    pub fn withdraw(&mut self, out: &mut Vec<Action>) {
        self.withdraw_from(self.kept, out);
    }

    /// Drops all but the first `length` bytes of [`Self::text`]. Their events are out already.
    pub fn withdraw_from(&mut self, length: usize, out: &mut Vec<Action>) {
        if self.text.get(length..).is_some_and(|rest| !rest.trim().is_empty()) {
            self.text.truncate(length);
            (self.kept, self.withdrawn) = (self.kept.min(length), true);
            self.new_paragraph();
            out.push(withdrawal());
        }
    }

    /// Takes the CLI's own record of the text, if that only lacks the start of ours.
    pub fn correct(&mut self, recorded: &str, out: &mut Vec<Action>) {
        let (ours, recorded) = (self.text.trim(), recorded.trim());
        if !recorded.is_empty() && ours != recorded && ours.ends_with(recorded) {
            (self.text, self.kept) = (recorded.to_owned(), 0);
            out.push(withdrawal());
        }
    }

    /// Takes the CLI's own last message for the text, if the text lacks it.
    pub fn must_end_with(&mut self, last: &str) {
        if !self.text.trim_end().ends_with(last.trim()) {
            last.clone_into(&mut self.text);
            self.withdrawn = false;
        }
    }

    /// Makes the text so far the answer only if nothing more is said.
    pub fn set_aside(&mut self) {
        let text = std::mem::take(&mut self.text);
        if !text.trim().is_empty() {
            self.earlier = text;
        }
        self.kept = 0;
        self.new_paragraph();
    }

    pub fn tool_call(&mut self) {
        self.set_aside();
        (self.shown, self.gap, self.withdrawn) = (false, false, false);
    }

    /// What announced a call that was then denied is no answer.
    pub fn denial(&mut self) {
        self.earlier.clear();
        self.denied = true;
    }

    /// What the answer would be, if the turn succeeded now.
    pub fn answer(&self) -> Option<&str> {
        [&self.text, &self.earlier].into_iter().map(String::as_str).find(|it| !it.trim().is_empty())
    }

    /// Ends the turn. One that was `asked` something does not succeed without an answer, but after
    /// a denial it is the keeper that says so.
    pub fn end(self, ending: Ending, asked: bool) -> Action {
        let incomplete = |why| Ending::Failed(Failure::new(Reason::Incomplete, why));
        let ending = match ending {
            Ending::Success if self.withdrawn => incomplete("the CLI gave up on the model's reply"),
            Ending::Success if self.answer().is_none() && asked && !self.denied => {
                incomplete("the turn ended without an answer")
            }
            ending => ending,
        };
        let answer = match ending {
            Ending::Success => self.answer(),
            _ => Some(&*self.text).filter(|text| !text.trim().is_empty()),
        };
        // With `None`, the keeper would take the text of the events.
        let answer = answer.or(self.shown.then_some("")).map(str::to_owned);
        Action::TurnEnded { ending, answer }
    }
}

fn withdrawal() -> Action {
    Action::Notice("the CLI withdrew a reply, which is no part of the answer".to_owned())
}
