//! Between runs: what comes next when no process is left, git's two jobs, and the task's end.

use std::time::{Duration, Instant};

use super::{
    Attempt, Effect,
    machine::{Files, Helper, Life, Phase},
    run::Run,
    scripts::Inspection,
};
use crate::task::{
    Count, EventKind, Failure, Outcome, Prepared, Reason, ScriptState, Status, TurnOutcome,
};

/// Changes are a courtesy, for which a finished task's caller should not wait long.
const COUNT_TIME: Duration = Duration::from_secs(10);
pub const COUNT_TIME_AFTER_STOP: Duration = Duration::from_secs(2);
/// Lets git remove its lock files.
const GIT_GRACE: Duration = Duration::from_secs(2);

/// Whether the next message would fare no better.
fn is_lasting(reason: Reason) -> bool {
    use Reason::{Budget, Memory, OutputOverflow, Setup, Spawn, Storage};
    matches!(reason, Spawn | Setup | Storage | OutputOverflow | Budget | Memory)
}

impl Life {
    pub(super) fn requeue(&mut self) -> Phase {
        // A write that failed is reported before the inbox is, so it counts in what is next.
        self.effect(Effect::ReadInbox);
        Phase::Queued
    }

    pub(super) fn choose_next(&mut self) -> Phase {
        let has_work = self.mailbox.has_held() && !self.closed;
        if let Some(failure) = self.overspent().filter(|_| has_work) {
            self.outcome = Outcome::Failed(failure);
        }
        let would_fail_again =
            matches!(&self.outcome, Outcome::Failed(failure) if is_lasting(failure.reason));
        if would_fail_again && !std::mem::replace(&mut self.closed, true) {
            self.recorder.mark_dropped(&self.mailbox.take_held(), self.settings.prose);
        }
        match (self.mailbox.has_held() && !self.closed, self.files) {
            (true, Files::Unprepared) => self.prepare(),
            (true, Files::Bare) => self.set_up(),
            (true, Files::Ready | Files::Used) => self.begin_run(),
            (false, Files::Used) => self.count(),
            (false, Files::Ready) if self.is_due_for_check() => self.check(),
            (false, Files::Unprepared | Files::Bare | Files::Ready) => self.finish(),
        }
    }

    pub(super) fn fail_between_runs(&mut self, phase: Phase, failure: Failure) -> Phase {
        if self.outcome == Outcome::Success {
            self.outcome = Outcome::Failed(failure);
        }
        phase
    }

    fn prepare(&mut self) -> Phase {
        self.effect(Effect::Prepare);
        let until = self.settings.git_timeout.duration().map(|limit| self.now + limit);
        Phase::Preparing(Helper::Running { until })
    }

    pub(super) fn prepared(&mut self, Prepared { warnings, is_new }: Prepared) -> Phase {
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        let is_set_up = !is_new && self.recorder.state().setup == Some(ScriptState::Passed);
        let is_bare = self.recorder.spec().setup.is_some() && !is_set_up;
        self.files = if is_bare { Files::Bare } else { Files::Ready };
        self.requeue()
    }

    pub(super) fn unprepared(&mut self, job: &Helper, why: &str) -> Phase {
        // In place, only the count depends on it.
        if self.recorder.spec().worktree.is_none() {
            let warnings =
                self.stop.is_none().then(|| format!("its changes cannot be counted: {why}"));
            return self.prepared(Prepared { warnings: Vec::from_iter(warnings), is_new: false });
        }
        let (why, hint) = match job {
            Helper::Running { .. } => (why.to_owned(), "mend the repository"),
            Helper::Cancelled => (
                format!("git took over {}", self.settings.git_timeout),
                "raise `limits.git_timeout`",
            ),
        };
        self.outcome = Outcome::Failed(
            Failure::new(Reason::Spawn, format!("cannot make the task's worktree: {why}"))
                .with_hint(format!("{hint}, then send a message to try again")),
        );
        self.requeue()
    }

    pub(super) fn note_use(&mut self) {
        let spec = self.recorder.spec();
        if spec.worktree.is_some() || spec.in_place.is_some() {
            self.files = Files::Used;
        }
    }

    pub(super) fn pause(&mut self, until: Instant) -> Phase {
        self.may_start = until <= self.now;
        if self.may_start { self.requeue() } else { Phase::Pausing(Some(until)) }
    }

    fn begin_run(&mut self) -> Phase {
        if self.settings.spaces_starts && !std::mem::take(&mut self.may_start) {
            self.effect(Effect::BookStart);
            return Phase::Pausing(None);
        }
        self.charge(self.recorder.spec().agent.clone(), None);
        self.note_use();
        self.unchecked = true;
        let attempt =
            Attempt { new_session: self.replacement.is_some(), fewer_flags: self.fewer_flags };
        let driver = (self.settings.new_driver)(self.recorder.record(), attempt);
        let mut run = Box::new(Run::new(driver, self.recorder.spec().timeouts, self.now));
        (run.suspect, run.replacement) = (self.session_is_suspect(), self.replacement.take());
        self.advance(run)
    }

    fn count(&mut self) -> Phase {
        // There is no outcome yet: a check follows, or another keeper's turn.
        if self.awaits_check() || (self.moves_on && self.stop.is_none()) {
            self.recorder.set_status(Status::Running);
            self.effect(Effect::CountChanges);
            let until = self.settings.git_timeout.duration().map(|limit| self.now + limit);
            return Phase::Counting(Helper::Running { until });
        }
        let outcome = self.final_outcome();
        self.unchecked = false;
        self.recorder.emit(EventKind::Outcome(outcome));
        self.recorder.sync();
        self.effect(Effect::CountChanges);
        let time = if self.stop.is_some() { COUNT_TIME_AFTER_STOP } else { COUNT_TIME };
        Phase::Counting(Helper::Running { until: Some(self.now + time) })
    }

    pub(super) fn counted(&mut self, job: &Helper, count: Result<Count, String>) -> Phase {
        let is_late = matches!(job, Helper::Cancelled);
        let count = count.map_err(|why| if is_late { "git took too long".to_owned() } else { why });
        self.inspection = Inspection::of(&count);
        let place = if self.recorder.spec().worktree.is_some() { "worktree" } else { "task" };
        let Count { changes, warnings, .. } = count.unwrap_or_else(|why| Count {
            warnings: vec![format!("the {place}'s changes were not counted: {why}")],
            ..Count::default()
        });
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        self.recorder.emit(EventKind::Changes { changes });
        self.files = Files::Ready;
        self.requeue()
    }

    pub(super) fn cancel_if_late(&mut self, job: Helper) -> Helper {
        if job.until().is_some_and(|until| until <= self.now) { self.cancel(job) } else { job }
    }

    pub(super) fn cancel(&mut self, job: Helper) -> Helper {
        if let Helper::Running { .. } = job {
            self.effect(Effect::EndProcesses { kill_at: self.now + GIT_GRACE });
        }
        Helper::Cancelled
    }

    /// Closes what is still open, now that no more runs will follow.
    fn final_outcome(&mut self) -> Outcome {
        // Only a run that was to be repeated in a new session leaves its turn open.
        let unfinished = self.recorder.in_turn();
        let is_undone = unfinished || self.is_unchecked() || self.moves_on;
        if let Some(stop) = self.stop.filter(|stop| stop.dropped_work || is_undone) {
            self.outcome = Outcome::Stopped { reason: stop.reason };
        } else if unfinished && self.outcome == Outcome::Success {
            let failure = Failure::new(Reason::Protocol, "the CLI lost its session in mid-turn");
            self.outcome = Outcome::Failed(failure);
        }
        if unfinished {
            let (status, _, error) = self.outcome.clone().into_parts();
            let how =
                if status == Status::Stopped { TurnOutcome::Stopped } else { TurnOutcome::Error };
            self.turn.end(how, error, String::new(), &mut self.recorder);
        }
        self.turn.report_late_usage(&mut self.recorder);
        self.outcome.clone()
    }

    fn finish(&mut self) -> Phase {
        let outcome = self.final_outcome();
        // Another keeper then has the rest to do, so the task has not ended.
        let is_passed_on =
            self.moves_on || self.hands_over && !self.recorder.state().pending.is_empty();
        if !is_passed_on || self.stop.is_some() {
            self.recorder.announce_end(outcome);
        }
        if self.recorder.state().has_work() {
            self.recorder.announce(Status::Queued);
        }
        Phase::Finished
    }
}
