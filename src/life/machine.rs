//! The phases of a task, and what each does with each input.
//!
//! ```text
//! Queued ─┬─► Preparing ─────────────────────────────────► Queued
//!         ├─► Scripting (the setup, or the check) ───────► Queued
//!         ├─► Pausing ───────────────────────────────────► Queued
//!         ├─► Starting ─► InTurn ◄─► Idle ─► Ending ─────► Queued
//!         ├─► Counting ──────────────────────────────────► Queued
//!         └─► Finished
//! ```
//!
//! The machine comes back to `Queued` whenever no process is left, and decides there what is
//! next. `between` has that decision, `scripts` the setup and the check, `run` the steps within a
//! run of the CLI, and `ending` its end. `spending` and `fallback` say when a run is cut short.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    Effect, Git, Input, KnockId, Now, Script,
    approvals::{Approvals, Asker},
    between::COUNT_TIME_AFTER_STOP,
    ending::{Cause, RunEnd},
    mailbox::Mailbox,
    output::Corrections,
    recorder::Recorder,
    run::Run,
    schema::OutputSchema,
    scripts::Inspection,
    session::Replacement,
    turn::Turn,
};
use crate::{
    driver::{Abilities, Driver},
    task::{
        Ceiling, Command, Message, MessageId, Outcome, Price, Processes, Reason, Record,
        SettingsChange, Span, When,
    },
};

/// What a keeper is told when it starts. Only the ceilings change.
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
    /// By the name of a model or an agent.
    pub prices: BTreeMap<String, Price>,
    /// What the limits that it shares with other tasks leave to this one.
    pub ceilings: Vec<Ceiling>,
    /// The agent has a `start_interval`.
    pub spaces_starts: bool,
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
    Preparing(Helper),
    Scripting(Script, Helper),
    /// Another task has just started this CLI. With the time at which we may, once that is known.
    Pausing(Option<Instant>),
    /// The first prompt is read and, if it is a script, judged. There is no process yet.
    Starting(Box<Run>),
    InTurn(Box<Run>),
    /// The CLI lives and no turn is open. It may still have background work.
    Idle(Box<Run>),
    Ending(Box<Run>, RunEnd),
    /// Git counts the changes: before a check, or once the outcome is stored.
    Counting(Helper),
    Finished,
}

/// Git, or a script.
pub(super) enum Helper {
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
    pub closed: bool,
    /// The task has another agent now, or has left its sandbox, and so needs another keeper.
    pub hands_over: bool,
    /// After an outage, the task goes back to the queue instead of failing.
    pub moves_on: bool,
    /// The time that was booked for the next run's start has come.
    pub may_start: bool,
    pub files: Files,
    /// The CLI has run since the last verdict of a check.
    pub unchecked: bool,
    pub inspection: Inspection,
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
pub(super) enum Files {
    Unprepared,
    /// The worktree is there, and its setup has not passed.
    Bare,
    /// Also when the task is in no repository.
    Ready,
    /// Something has run among them since their changes were counted.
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
        let is_new_in_place = record.spec().in_place.is_some() && record.state().turn == 0;
        let needs_git = record.spec().worktree.is_some() || is_new_in_place;
        let mut life = Life {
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
            moves_on: false,
            may_start: false,
            files: if needs_git { Files::Unprepared } else { Files::Ready },
            unchecked: false,
            inspection: Inspection::None,
            effects: Vec::new(),
            recorder: Recorder::new(record, pending, now.time),
        };
        life.take_up_cut_work();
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

    /// Whether the CLI or a script may be running. Git is ours, and counts against no budget.
    pub fn runs_its_own_programs(&self) -> bool {
        use Phase::{Ending, Idle, InTurn, Scripting};
        matches!(self.phase, Scripting(..) | InTurn(_) | Idle(_) | Ending(..))
    }

    /// Whether a request about this knock is open.
    pub fn asks_about(&self, knock: KnockId) -> bool {
        self.life.approvals.is_open(Asker::Sandbox(knock))
    }

    /// When the machine wants [`Input::Tick`].
    pub fn next_deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Queued | Phase::Finished => None,
            Phase::Pausing(until) => *until,
            Phase::Preparing(job) | Phase::Scripting(_, job) | Phase::Counting(job) => job.until(),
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
            Phase::Queued
            | Phase::Preparing(_)
            | Phase::Scripting(..)
            | Phase::Pausing(_)
            | Phase::Counting(_)
            | Phase::Finished => None,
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

            (Preparing(_), Input::Git(Git::Prepared(Ok(made)))) => self.prepared(made),
            (Preparing(job), Input::Git(Git::Prepared(Err(why)))) => self.unprepared(&job, &why),
            (Preparing(job), Input::Tick) => Preparing(self.cancel_if_late(job)),
            (Preparing(job), Input::Failed(failure)) => {
                self.fail_between_runs(Preparing(job), failure)
            }

            (Scripting(Script::Setup, _), Input::Script(ran)) => self.was_set_up(ran),
            (Scripting(Script::Check, job), Input::Script(ran)) => self.checked(&job, ran),
            (Scripting(it, job), Input::Progress(lines)) => {
                self.show_progress(it, lines);
                Scripting(it, job)
            }
            (Scripting(it, job), Input::Tick) => Scripting(it, self.cancel_if_late(job)),
            (phase @ Scripting(..), Input::Failed(why)) => self.fail_between_runs(phase, why),
            (Scripting(it, job), Input::OutOfMemory(why)) => {
                self.outcome = Outcome::Failed(why);
                Scripting(it, self.cancel(job))
            }

            (Pausing(None), Input::MayStartIn(pause)) => self.pause(self.now + pause),
            (Pausing(Some(until)), Input::Tick) => self.pause(until),
            (phase @ Pausing(Some(_)), Input::Failed(why)) => self.fail_between_runs(phase, why),
            (Pausing(None), Input::Failed(failure)) => {
                let next = self.requeue();
                self.fail_between_runs(next, failure)
            }

            (Idle(run), Input::Yield) if !self.has_work(&run) => self.end_run(run, Cause::Done),
            (Starting(run) | InTurn(run) | Idle(run), Input::Cli(news)) => self.hear(run, news),
            (Starting(run) | InTurn(run) | Idle(run), Input::Tick) => self.advance(run),
            (
                Starting(run) | InTurn(run) | Idle(run),
                Input::Failed(why) | Input::OutOfMemory(why),
            ) => self.end_run(run, Cause::Failed(why)),

            (Ending(run, ending), Input::Cli(news)) => self.hear_last(run, ending, news),
            (Ending(run, ending), Input::Tick) => self.wind_down(run, ending),
            (Ending(run, ending), Input::Failed(why)) => Ending(run, ending.failed(why)),
            (Ending(run, ending), Input::Gone { stderr_tail, warnings }) => {
                warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
                self.conclude(run, ending, &stderr_tail);
                self.requeue()
            }

            (Counting(job), Input::Git(Git::Counted(count))) => self.counted(&job, count),
            (Counting(job), Input::Tick) => Counting(self.cancel_if_late(job)),
            (Counting(job), Input::Failed(why)) if self.is_unchecked() => {
                self.fail_between_runs(Counting(job), why)
            }
            // The outcome and the answer are stored, so nothing is lost.
            (Counting(job), Input::Failed(_)) => Counting(job),

            // Only an idle CLI gives way, and only `Queued` waits for the inbox.
            (phase, Input::Yield | Input::InboxRead) => phase,
            // What is over the limit is being ended anyway, or is our own git.
            (phase, Input::OutOfMemory(_)) => phase,
            // These answer effects that this phase has not asked for.
            (Queued, Input::Tick | Input::Cli(_) | Input::Git(_) | Input::Gone { .. }) => Queued,
            (
                phase @ (Preparing(_) | Scripting(..) | Pausing(_) | Counting(_)),
                Input::Cli(_) | Input::Gone { .. },
            ) => phase,
            (Pausing(None), Input::Tick) => Pausing(None),
            (phase @ (Starting(_) | InTurn(_) | Idle(_)), Input::Gone { .. }) => phase,
            (
                phase,
                Input::Git(_) | Input::Progress(_) | Input::Script(_) | Input::MayStartIn(_),
            ) => phase,
        }
    }

    /// Stops the task and drops undelivered messages. Every phase hears it.
    fn stop(&mut self, phase: Phase, reason: Reason, grace: Option<Span>) -> Phase {
        let was_idle = matches!(&phase, Phase::Idle(run) if !self.has_work(run));
        let stop = self.note_stop(reason, grace);
        let stopped = Cause::Stopped(stop.reason);
        match phase {
            Phase::Queued | Phase::Finished => phase,
            Phase::Pausing(_) => self.requeue(),
            Phase::Preparing(job) => Phase::Preparing(self.cancel(job)),
            Phase::Scripting(script, job) => Phase::Scripting(script, self.cancel(job)),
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
        let is_urgent = matches!(&command, Command::Message(it) if it.when != When::Next);
        let settled = match command {
            Command::Stop { reason, grace } => return self.stop(phase, reason, grace),
            Command::Message(message) => self.receive(number, &message),
            Command::Answer(answer) => self.approvals.answer(answer, &mut self.recorder),
            Command::Settings(change) => {
                self.note_change(&mut phase, &change);
                None
            }
            Command::Ceilings { ceilings } => {
                self.settings.ceilings = ceilings;
                None
            }
            Command::Warning { .. } | Command::Unknown => None,
        };
        match phase {
            Phase::Starting(mut run) | Phase::InTurn(mut run) | Phase::Idle(mut run) => {
                self.reply(&mut run, settled);
                self.advance(run)
            }
            // The work is about to change, and is checked after that.
            Phase::Scripting(Script::Check, job) if is_urgent => {
                Phase::Scripting(Script::Check, self.cancel(job))
            }
            phase => phase,
        }
    }

    fn note_change(&mut self, phase: &mut Phase, change: &SettingsChange) {
        if let Phase::Starting(run) | Phase::InTurn(run) | Phase::Idle(run) = phase {
            run.outdated |= change.needs_new_run();
        }
        self.hands_over |= change.ends_session();
        self.closed |= self.hands_over;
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

impl Helper {
    pub fn until(&self) -> Option<Instant> {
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
