//! The phases of a task, and what each does with each input.
//!
//! ```text
//! Queued ─┬─► Preparing ─────────────────────────────────► Queued
//!         ├─► Starting ─► InTurn ◄─► Idle ─► Ending ─────► Queued
//!         ├─► Counting ──────────────────────────────────► Queued
//!         └─► Finished
//! ```
//!
//! The machine comes back to `Queued` whenever no process is left, and decides there what is
//! next. `run` has the steps within a run of the CLI, and `ending` has its end.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    Effect, Git, Input, KnockId, Now,
    approvals::{Approvals, Asker},
    ending::{Cause, RunEnd},
    mailbox::Mailbox,
    output::Corrections,
    recorder::Recorder,
    run::Run,
    schema::OutputSchema,
    session::Replacement,
    turn::Turn,
};
use crate::{
    driver::{Abilities, Driver},
    task::{
        Changes, Command, EventKind, Failure, Message, MessageId, Outcome, Processes, Reason,
        Record, SettingsChange, Span, Status, TurnOutcome,
    },
};

/// Changes are a courtesy, for which a finished task's caller should not wait long.
const COUNT_TIME: Duration = Duration::from_secs(10);
const COUNT_TIME_AFTER_STOP: Duration = Duration::from_secs(2);
/// Lets git remove its lock files.
const GIT_GRACE: Duration = Duration::from_secs(2);

/// What stays the same for the life of a keeper.
pub struct Settings {
    pub abilities: Abilities,
    /// The prompt is a bash script.
    pub script: bool,
    /// The prompt is words, before which earlier words may be put.
    pub prose: bool,
    pub grace: Duration,
    pub git_timeout: Span,
    pub start_timeout: Span,
    pub attachments: PathBuf,
    pub keeper_pid: u32,
    /// The command that upgrades the CLI.
    pub upgrade: Option<String>,
    pub output_schema: Option<OutputSchema>,
    pub new_driver: Box<NewDriver>,
}

/// How a run differs from the usual, after one that had to start over.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    /// The stored session is not resumed.
    pub new_session: bool,
    pub fewer_flags: bool,
}

type NewDriver = dyn Fn(&Record, Attempt) -> Box<dyn Driver>;

pub(super) enum Phase {
    /// No process runs, and the inbox is being read.
    Queued,
    /// Git makes the worktree.
    Preparing(GitJob),
    /// The first prompt is read and, if it is a script, judged. There is no process yet.
    Starting(Box<Run>),
    InTurn(Box<Run>),
    /// The CLI lives and no turn is open. It may still have background work.
    Idle(Box<Run>),
    Ending(Box<Run>, RunEnd),
    /// The outcome is stored, and git counts the changes.
    Counting(GitJob),
    Finished,
}

pub(super) enum GitJob {
    Running { until: Option<Instant> },
    Cancelled,
}

pub struct Machine {
    phase: Phase,
    life: Life,
}

/// What outlasts a phase.
pub(super) struct Life {
    pub settings: Settings,
    pub recorder: Recorder,
    pub mailbox: Mailbox,
    pub approvals: Approvals,
    /// Between turns it gathers what background work does, for the next turn to report.
    pub turn: Turn,
    /// How the task finishes if nothing more happens.
    pub outcome: Outcome,
    pub stop: Option<Stop>,
    /// The session that the next run is to try.
    pub replacement: Option<Replacement>,
    /// The CLI has refused a flag that its driver can do without.
    pub fewer_flags: bool,
    pub corrections: Corrections,
    pub now: Instant,
    /// This keeper starts nothing more. A later message sends the task back to the queue.
    closed: bool,
    /// The task has another agent now, or has left its sandbox, and so needs another keeper.
    hands_over: bool,
    worktree: Worktree,
    effects: Vec<Effect>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Stop {
    pub reason: Reason,
    pub kill_at: Instant,
    /// It dropped messages, so the work was not done whatever became of the last turn.
    pub dropped_work: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Worktree {
    Unprepared,
    /// Also when the task has none.
    Ready,
    /// The CLI has run in it since its changes were counted.
    Used,
}

impl Machine {
    /// The runner's first act is to read the inbox. `pending` are the record's pending messages.
    pub fn new(
        settings: Settings,
        mut record: Record,
        pending: &[(MessageId, Message)],
        now: Now,
    ) -> Self {
        record.processes.keeper_pid = Some(settings.keeper_pid);
        record.processes.keeper_version = Some(Processes::KEEPER_VERSION);
        let mut mailbox = Mailbox::default();
        pending.iter().for_each(|(id, message)| mailbox.hold(*id, message.when));
        let has_worktree = record.spec().worktree.is_some();
        let life = Life {
            settings,
            mailbox,
            approvals: Approvals::default(),
            turn: Turn::default(),
            outcome: Outcome::Success,
            stop: None,
            replacement: None,
            fewer_flags: false,
            now: now.instant,
            corrections: Corrections::default(),
            closed: false,
            hands_over: false,
            worktree: if has_worktree { Worktree::Unprepared } else { Worktree::Ready },
            effects: Vec::new(),
            recorder: Recorder::new(record, pending, now.time),
        };
        Self { phase: Phase::Queued, life }
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Vec<Effect> {
        (self.life.now, self.life.recorder.now) = (now.instant, now.time);
        let phase = std::mem::replace(&mut self.phase, Phase::Finished);
        self.phase = self.life.step(phase, input);
        self.life.recorder.save();
        self.life.flush_writes();
        std::mem::take(&mut self.life.effects)
    }

    pub fn record(&self) -> &Record {
        self.life.recorder.record()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    /// Whether a request about this knock is open.
    pub fn asks_about(&self, knock: KnockId) -> bool {
        self.life.approvals.is_open(Asker::Sandbox(knock))
    }

    /// When the machine wants [`Input::Tick`].
    pub fn next_deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Queued | Phase::Finished => None,
            Phase::Preparing(job) | Phase::Counting(job) => job.until(),
            Phase::Starting(run) | Phase::InTurn(run) | Phase::Idle(run) => {
                self.life.next_deadline(run)
            }
            Phase::Ending(_, ending) => ending.next_deadline(),
        }
    }

    /// The terminal's screen as plain text, if there is a terminal.
    pub fn screen(&self) -> Option<String> {
        match &self.phase {
            Phase::Starting(run) | Phase::InTurn(run) | Phase::Idle(run) => run.screen(),
            Phase::Ending(run, _) => run.screen(),
            Phase::Queued | Phase::Preparing(_) | Phase::Counting(_) | Phase::Finished => None,
        }
    }
}

impl Life {
    /// The whole table. A run's own methods return the phase that the run has then reached.
    fn step(&mut self, phase: Phase, input: Input) -> Phase {
        use Phase::*;
        match (phase, input) {
            (Finished, _) => Finished,
            (phase, Input::Command(number, command)) => self.take_command(phase, number, command),
            (phase, Input::Stop(reason)) => self.stop(phase, reason, None),

            (Queued, Input::InboxRead) => self.choose_next(),
            (Queued, Input::Failed(failure)) => self.fail_between_runs(Queued, failure),

            (Preparing(_), Input::Git(Git::Prepared(Ok(warnings)))) => self.prepared(warnings),
            (Preparing(job), Input::Git(Git::Prepared(Err(why)))) => self.unprepared(&job, &why),
            (Preparing(job), Input::Tick) => Preparing(self.cancel_if_late(job)),
            (Preparing(job), Input::Failed(failure)) => {
                self.fail_between_runs(Preparing(job), failure)
            }

            (Idle(run), Input::Yield) if !self.has_work(&run) => self.end_run(run, Cause::Done),
            (Starting(run) | InTurn(run) | Idle(run), Input::Cli(news)) => self.hear(run, news),
            (Starting(run) | InTurn(run) | Idle(run), Input::Tick) => self.advance(run),
            (Starting(run) | InTurn(run) | Idle(run), Input::Failed(why)) => {
                self.end_run(run, Cause::Failed(why))
            }

            (Ending(run, ending), Input::Cli(news)) => self.hear_last(run, ending, news),
            (Ending(run, ending), Input::Tick) => self.wind_down(run, ending),
            (Ending(run, ending), Input::Failed(why)) => Ending(run, ending.failed(why)),
            (Ending(run, ending), Input::Gone { stderr_tail, warnings }) => {
                warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
                self.conclude(run, ending, &stderr_tail);
                self.requeue()
            }

            (Counting(job), Input::Git(Git::Counted(changes))) => self.counted(&job, changes),
            (Counting(job), Input::Tick) => Counting(self.cancel_if_late(job)),
            // The outcome and the answer are stored, so nothing is lost.
            (Counting(job), Input::Failed(_)) => Counting(job),

            // Only an idle CLI gives way, and only `Queued` waits for the inbox.
            (phase, Input::Yield | Input::InboxRead) => phase,
            // These answer effects that this phase has not asked for.
            (Queued, Input::Tick | Input::Cli(_) | Input::Git(_) | Input::Gone { .. }) => Queued,
            (phase @ (Preparing(_) | Counting(_)), Input::Cli(_) | Input::Gone { .. }) => phase,
            (phase @ (Starting(_) | InTurn(_) | Idle(_)), Input::Gone { .. }) => phase,
            (phase, Input::Git(_)) => phase,
        }
    }

    /// Stops the task and drops undelivered messages. Every phase hears it.
    fn stop(&mut self, phase: Phase, reason: Reason, grace: Option<Span>) -> Phase {
        let was_idle = matches!(&phase, Phase::Idle(run) if !self.has_work(run));
        let stop = self.note_stop(reason, grace);
        let stopped = Cause::Stopped(stop.reason);
        match phase {
            Phase::Queued | Phase::Finished => phase,
            Phase::Preparing(job) => Phase::Preparing(self.cancel(job)),
            Phase::Idle(run) if was_idle => self.end_run(run, Cause::Done),
            Phase::Starting(run) | Phase::InTurn(run) | Phase::Idle(run) => {
                self.end_run(run, stopped)
            }
            Phase::Ending(run, ending) => self.hurry(run, ending, stop),
            Phase::Counting(job) => Phase::Counting(job.at_most(self.now + COUNT_TIME_AFTER_STOP)),
        }
    }

    /// The first stop gives the reason. A later one may shorten the grace period, not extend it.
    fn note_stop(&mut self, reason: Reason, grace: Option<Span>) -> Stop {
        let kill_at = self.now + grace.and_then(Span::duration).unwrap_or(self.settings.grace);
        let dropped = self.mailbox.take_held();
        self.recorder.mark_dropped(&dropped, false);
        let stop = self.stop.get_or_insert(Stop { reason, kill_at, dropped_work: false });
        stop.kill_at = stop.kill_at.min(kill_at);
        stop.dropped_work |= !dropped.is_empty();
        self.closed = true;
        *stop
    }

    fn take_command(&mut self, mut phase: Phase, number: u64, command: Command) -> Phase {
        self.recorder.take_command(number, &command);
        let settled = match command {
            Command::Stop { reason, grace } => return self.stop(phase, reason, grace),
            Command::Message(message) => self.receive(number, &message),
            Command::Answer(answer) => self.approvals.answer(answer, &mut self.recorder),
            Command::Settings(change) => {
                self.note_change(&mut phase, &change);
                None
            }
            Command::Warning { .. } | Command::Unknown => None,
        };
        if let Phase::Starting(mut run) | Phase::InTurn(mut run) | Phase::Idle(mut run) = phase {
            self.reply(&mut run, settled);
            phase = self.advance(run);
        }
        phase
    }

    fn note_change(&mut self, phase: &mut Phase, change: &SettingsChange) {
        if let Phase::Starting(run) | Phase::InTurn(run) | Phase::Idle(run) = phase {
            run.outdated |= change.needs_new_run();
        }
        self.hands_over |= change.ends_session();
        self.closed |= self.hands_over;
    }

    // Between runs.

    fn requeue(&mut self) -> Phase {
        // A write that failed is reported before the inbox is, so it counts in what is next.
        self.effect(Effect::ReadInbox);
        Phase::Queued
    }

    fn choose_next(&mut self) -> Phase {
        let would_fail_again = matches!(&self.outcome, Outcome::Failed(Failure { reason, .. })
            if matches!(reason, Reason::Spawn | Reason::Storage | Reason::OutputOverflow));
        if would_fail_again && !std::mem::replace(&mut self.closed, true) {
            self.recorder.mark_dropped(&self.mailbox.take_held(), self.settings.prose);
        }
        match (self.mailbox.has_held() && !self.closed, self.worktree) {
            (true, Worktree::Unprepared) => self.prepare(),
            (true, Worktree::Ready | Worktree::Used) => self.begin_run(),
            (false, Worktree::Used) => self.count(),
            (false, Worktree::Unprepared | Worktree::Ready) => self.finish(),
        }
    }

    fn fail_between_runs(&mut self, phase: Phase, failure: Failure) -> Phase {
        if self.outcome == Outcome::Success {
            self.outcome = Outcome::Failed(failure);
        }
        phase
    }

    fn prepare(&mut self) -> Phase {
        self.effect(Effect::MakeWorktree);
        let until = self.settings.git_timeout.duration().map(|limit| self.now + limit);
        Phase::Preparing(GitJob::Running { until })
    }

    fn prepared(&mut self, warnings: Vec<String>) -> Phase {
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        self.worktree = Worktree::Ready;
        self.requeue()
    }

    fn unprepared(&mut self, job: &GitJob, why: &str) -> Phase {
        let (why, hint) = match job {
            GitJob::Running { .. } => (why.to_owned(), "mend the repository"),
            GitJob::Cancelled => (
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

    fn begin_run(&mut self) -> Phase {
        if self.recorder.spec().worktree.is_some() {
            self.worktree = Worktree::Used;
        }
        let attempt =
            Attempt { new_session: self.replacement.is_some(), fewer_flags: self.fewer_flags };
        let driver = (self.settings.new_driver)(self.recorder.record(), attempt);
        let mut run = Box::new(Run::new(driver, self.recorder.spec().timeouts, self.now));
        (run.suspect, run.replacement) = (self.session_is_suspect(), self.replacement.take());
        self.advance(run)
    }

    fn count(&mut self) -> Phase {
        let outcome = self.final_outcome();
        self.recorder.emit(EventKind::Outcome(outcome));
        self.recorder.sync();
        self.effect(Effect::CountChanges);
        let time = if self.stop.is_some() { COUNT_TIME_AFTER_STOP } else { COUNT_TIME };
        Phase::Counting(GitJob::Running { until: Some(self.now + time) })
    }

    fn counted(&mut self, job: &GitJob, changes: Result<Changes, String>) -> Phase {
        if let Err(why) = &changes {
            let why = if matches!(job, GitJob::Cancelled) { "git took too long" } else { why };
            self.recorder.warn(format!("the worktree's changes were not counted: {why}"));
        }
        self.recorder.emit(EventKind::Changes { changes: changes.ok() });
        self.worktree = Worktree::Ready;
        self.requeue()
    }

    fn cancel_if_late(&mut self, job: GitJob) -> GitJob {
        if job.until().is_some_and(|until| until <= self.now) { self.cancel(job) } else { job }
    }

    fn cancel(&mut self, job: GitJob) -> GitJob {
        if let GitJob::Running { .. } = job {
            self.effect(Effect::EndProcesses { kill_at: self.now + GIT_GRACE });
        }
        GitJob::Cancelled
    }

    /// Closes what is still open, now that no more runs will follow.
    fn final_outcome(&mut self) -> Outcome {
        // Only a run that was to be repeated in a new session leaves its turn open.
        let unfinished = self.recorder.in_turn();
        if let Some(stop) = self.stop.filter(|stop| stop.dropped_work || unfinished) {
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
        let goes_on = !self.recorder.state().pending.is_empty();
        if !(goes_on && self.hands_over && self.stop.is_none()) {
            self.recorder.announce_end(outcome);
        }
        if goes_on {
            self.recorder.announce(Status::Queued);
        }
        Phase::Finished
    }

    /// Events are synced before anything that they tell of reaches the CLI.
    pub fn effect(&mut self, effect: Effect) {
        if effect.reaches_cli() {
            self.recorder.sync();
        }
        self.flush_writes();
        self.effects.push(effect);
    }

    fn flush_writes(&mut self) {
        self.effects.extend(self.recorder.take_writes().into_iter().map(Effect::Store));
    }
}

impl GitJob {
    fn until(&self) -> Option<Instant> {
        match self {
            Self::Running { until } => *until,
            Self::Cancelled => None,
        }
    }

    fn at_most(self, limit: Instant) -> Self {
        match self {
            Self::Running { until } => {
                Self::Running { until: until.into_iter().chain([limit]).min() }
            }
            Self::Cancelled => self,
        }
    }
}
