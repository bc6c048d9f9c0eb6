//! The keeper's part when the agent cannot work: it tells of the outage, and if the task has
//! another agent or may wait, sends it back to the queue with its work still owed. The daemon
//! then chooses who goes on, and when.

use std::time::{Duration, Instant};

use super::{machine::Life, run::Run};
use crate::{
    driver::service,
    task::{EventKind, Failure, MessageId, OnLimit, Outage, Outcome, Reason},
};

/// How long the CLI may retry by itself, if the task has a better way to go on.
const PATIENCE: Duration = Duration::from_secs(10);

const RESUME: &str = "Work on this was cut short, because the model was not available. It may be \
    half done: look at the files as they are now, keep what is right, and finish it.";

/// The CLI is retrying the model's service.
pub struct Trouble {
    pub failure: Failure,
    pub give_up_at: Instant,
}

impl Life {
    /// Whether the task would go on after an outage for this reason.
    fn has_recourse(&self, reason: Reason) -> bool {
        let (spec, state, now) = (self.recorder.spec(), self.recorder.state(), self.recorder.now);
        let others = spec.fallback.iter().filter(|it| it.agent != self.recorder.spender.agent);
        let outages: Vec<_> =
            others.map(|it| state.outage_of(&it.agent).filter(|it| it.lasts(now))).collect();
        let reasons = outages.iter().flatten().map(|outage| outage.reason).chain([reason]);
        let waits = spec.on_limit == OnLimit::Wait
            && reasons.into_iter().any(|reason| reason == Reason::RateLimit);
        self.stop.is_none() && (waits || outages.contains(&None))
    }

    /// `wait` is how long the service has told the CLI to wait.
    pub(super) fn note_retry(&self, run: &mut Run, mut failure: Failure, wait: Option<Duration>) {
        let reasons = [Reason::RateLimit, Reason::Auth, Reason::Billing, Reason::Provider];
        if !reasons.contains(&failure.reason) || !self.has_recourse(failure.reason) {
            return run.trouble = None;
        }
        // A short wait is only the CLI's own pause between two tries.
        let now = self.recorder.now;
        failure = failure.resetting_at(wait.filter(|it| *it > PATIENCE).map(|it| now.plus(it)));
        let is_hopeless = failure.reason == Reason::Billing
            || failure.problem.retry_at.is_some_and(|reset| reset.since(now) > PATIENCE);
        let usual = run.trouble.as_ref().map_or(self.now + PATIENCE, |it| it.give_up_at);
        run.trouble =
            Some(Trouble { failure, give_up_at: if is_hopeless { self.now } else { usual } });
    }

    /// Whether this failure of the run is the agent's rather than the work's.
    pub(super) fn is_outage(&self, run: &Run, failure: &Failure) -> bool {
        // A CLI does not retry what the service refuses for good.
        service::is_outage(failure) || (failure.reason == Reason::Provider && run.trouble.is_some())
    }

    pub(super) fn would_move_on(&self, run: &Run, failure: &Failure) -> bool {
        self.is_outage(run, failure) && self.has_recourse(failure.reason)
    }

    /// The messages that the open turn was to answer.
    pub(super) fn messages_of_turn(&self) -> Vec<MessageId> {
        let owed = self.recorder.state().resumes.iter().flatten();
        let mut ids: Vec<_> =
            owed.chain(&self.turn.unsent_ids).chain(&self.turn.message_ids).copied().collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Tells of the outage that has ended this run, if one has.
    pub(super) fn report_outage(&mut self, run: &mut Run) {
        let (Outcome::Failed(failure), Some(ids)) = (&self.outcome, run.cut_short.take()) else {
            return;
        };
        if !self.is_outage(run, failure) {
            return;
        }
        let (agent, moves_on) = (&self.recorder.spender.agent, self.has_recourse(failure.reason));
        let earlier = self.recorder.state().outage_of(agent);
        let outage = Box::new(Outage::new(agent, failure.clone(), earlier, self.recorder.now));
        self.recorder.emit(EventKind::Outage { outage, resumes: moves_on.then_some(ids) });
        (self.moves_on, self.closed) = (moves_on, self.closed || moves_on);
    }

    /// For a new keeper: makes the work that an outage cut short its first turn.
    pub(super) fn take_up_cut_work(&mut self) {
        let state = self.recorder.state();
        if state.resumes.as_ref().is_some_and(|ids| !ids.is_empty() || state.pending.is_empty()) {
            self.corrections.notice = "The agent takes up the work that was cut short";
            self.corrections.text = RESUME.to_owned();
            self.mailbox.hold_own();
        }
    }
}
