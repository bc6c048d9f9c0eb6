//! Going on in a new session of the CLI's, when the old one cannot.
//!
//! The old session is kept until the model has replied in the new one. So a fault that has nothing
//! to do with the session, such as a typo in the CLI's settings or an outage, costs nothing.

use super::{ending::Cause, machine::Life, run::Run};
use crate::task::{EventKind, Failure, Outcome, Reason};

/// A session that is to replace the stored one.
#[derive(Debug)]
pub struct Replacement {
    pub why: Why,
    /// The CLI's name for it, once it has one.
    pub id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Why {
    /// The CLI cannot open the old one.
    Forgotten,
    /// The model's service refuses something in the old one.
    Refused,
}

impl Life {
    /// Whether the next run resumes a session whose last turn the service refused.
    pub(super) fn session_is_suspect(&self) -> bool {
        let state = self.recorder.state();
        let just_failed =
            matches!(&self.outcome, Outcome::Failed(it) if it.reason == Reason::Provider);
        state.session_id.is_some() && self.replacement.is_none() && (state.refused || just_failed)
    }

    /// Ends the run, and has the next one take up its messages in a new session.
    pub(super) fn replace_session(&mut self, run: &Run, why: Why) -> Cause {
        let (spec, is_unnamed) = (self.recorder.spec(), self.recorder.state().session_id.is_none());
        if let Some(adopted) = spec.session.as_ref().filter(|_| is_unnamed) {
            // We have no history of it, so a new session would know nothing.
            let (id, cwd) = (&adopted.id, spec.cwd.display());
            let message = format!("the CLI cannot open the session {id} in {cwd}");
            let hint = "start a task with an id from `subagentd sessions`, in the session's `cwd`";
            return Cause::Failed(Failure::new(Reason::Spawn, message).with_hint(hint));
        } else if is_unnamed || run.replacement.is_some() {
            return Cause::Failed(Failure::new(Reason::Protocol, "the CLI lost its new session"));
        }
        self.replacement = Some(Replacement { why, id: None });
        self.start_over(run)
    }

    /// Ends the run, and has the next one take up its messages.
    pub(super) fn start_over(&mut self, run: &Run) -> Cause {
        let handed = self.mailbox.take_handed();
        self.mailbox.put_back(handed);
        if run.suspect {
            self.mailbox
                .put_back_together([&self.turn.unsent_ids[..], &self.turn.message_ids].concat());
        }
        Cause::StartOver
    }

    pub(super) fn name_session(&mut self, run: &mut Run, id: String) {
        if let Some(replacement) = &mut run.replacement {
            replacement.id = Some(id);
        } else if self.recorder.state().session_id.as_ref() != Some(&id) {
            self.recorder.emit(EventKind::Session { session_id: Some(id) });
        }
    }

    /// The model has replied, so the run's session works.
    pub(super) fn trust_session(&mut self, run: &mut Run) {
        run.suspect = false;
        let Some(Replacement { why, id }) = run.replacement.take() else { return };
        // This also sets its running totals to zero.
        self.recorder.emit(EventKind::Session { session_id: None });
        self.turn.forget_session();
        if let Some(id) = id {
            self.name_session(run, id);
        }
        self.recorder.notice(match why {
            Why::Forgotten => {
                "The CLI has forgotten this conversation; starting a new one with its history"
            }
            Why::Refused => {
                "The model's service refuses this conversation; starting a new one with its \
                 history, less attachments and the messages that were refused"
            }
        });
    }
}
