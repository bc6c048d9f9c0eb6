//! Having the agent correct an answer that breaks its `output_schema`.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{ending::Cause, machine::Life};
use crate::task::{Failure, Reason, TurnOutcome};

const MOST_CORRECTIONS: u32 = 2;

/// What the agent has been told since the caller's last message.
#[derive(Debug, Default)]
pub(super) struct Corrections {
    count: u32,
    /// Of failed checks.
    pub repairs: u32,
    pub text: String,
    /// What the caller is told of it.
    pub notice: &'static str,
}

impl Life {
    /// Closes a turn that the CLI ended well. An answer that breaks the schema fails its turn, and
    /// the correction is the next.
    pub(super) fn close_checked_turn(&mut self, answer: String) -> ControlFlow<Cause> {
        if !self.turn.message_ids.is_empty() {
            (self.corrections.count, self.corrections.repairs) = (0, 0);
        }
        let schema = self.settings.output_schema.as_ref().filter(|_| !self.turn.is_own_command);
        let why = match schema.map(|schema| schema.check(&answer)) {
            Some(Err(why)) => why,
            checked => {
                let answer = checked.and_then(Result::ok).unwrap_or(answer);
                self.close_turn(TurnOutcome::Success, None, answer);
                return Continue(());
            }
        };
        let message = format!("the answer does not match `output_schema`: {why}");
        let failure = Failure::new(Reason::InvalidOutput, message);
        if !self.settings.prose || self.corrections.count == MOST_CORRECTIONS {
            self.close_turn(TurnOutcome::Error, Some(failure), answer);
            return Break(Cause::Done);
        }
        let failure = failure.with_hint("the agent is asked to correct it in the next turn");
        self.close_turn(TurnOutcome::Error, Some(failure), answer);
        self.corrections.count += 1;
        self.corrections.notice = "The agent is asked to correct its answer";
        self.corrections.text = format!(
            "Your reply does not match the JSON Schema: {why}. Reply again with the corrected JSON \
             alone, and do not repeat the work."
        );
        self.mailbox.hold_own();
        Continue(())
    }
}
