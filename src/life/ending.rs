//! The end of a run. The order is the contract: ask the CLI to leave, signal what remains until
//! none is left, read the last output, and only then say how the turn went.

use std::{
    ops::ControlFlow::Break,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use super::{
    Cli, Effect,
    machine::{Life, Phase, Stop},
    run::{Awaited, Run},
};
use crate::{
    driver::Action,
    task::{Failure, Outcome, Reason, TurnOutcome, text},
};

/// How long a CLI that was asked through its protocol gets to save its session and leave.
const LEAVING_TIME: Duration = Duration::from_millis(1500);

pub struct RunEnd {
    cause: Cause,
    step: Step,
}

/// Why the run ends. The first cause stands, but for the exceptions in this file.
#[derive(Debug, Clone, PartialEq)]
pub enum Cause {
    /// Its work is done, and the last turn's outcome is the task's.
    Done,
    Exited(ExitStatus),
    Failed(Failure),
    Stopped(Reason),
    InterruptTimedOut,
    /// The turn goes on in another run.
    StartOver,
}

enum Step {
    /// The CLI was asked to leave by then.
    Leaving(Instant),
    /// What remains has been signalled. `cli_left` is whether the CLI had gone by itself.
    Signalled { cli_left: bool },
}

impl RunEnd {
    pub fn next_deadline(&self) -> Option<Instant> {
        match self.step {
            Step::Leaving(by) => Some(by),
            Step::Signalled { .. } => None,
        }
    }

    /// Lost output is a failure even if the program has meanwhile ended well.
    pub fn failed(self, failure: Failure) -> Self {
        match self.cause {
            Cause::Done | Cause::Exited(_) | Cause::StartOver => {
                Self { cause: Cause::Failed(failure), ..self }
            }
            Cause::Failed(_) | Cause::Stopped(_) | Cause::InterruptTimedOut => self,
        }
    }
}

impl Life {
    pub(super) fn end_run(&mut self, mut run: Box<Run>, mut cause: Cause) -> Phase {
        // A receipt may be next in line, but a process that did not start has received nothing.
        if let Some(Awaited::Process) = run.awaited.take() {
            run.actions.clear();
        }
        let alive = run.spawned && !matches!(cause, Cause::Exited(_));
        if alive {
            run.drive(|driver, out| driver.close(out));
        }
        self.approvals.withdraw_all(&mut self.recorder);
        self.act_while_ending(&mut run, &mut cause);
        self.effect(Effect::CloseStdin);
        if !alive {
            return Phase::Ending(run, RunEnd { cause, step: self.signal(true) });
        }
        let time =
            if self.settings.abilities.speaks_json() { LEAVING_TIME } else { Duration::ZERO };
        self.wind_down(run, RunEnd { cause, step: Step::Leaving(self.now + time) })
    }

    pub(super) fn wind_down(&mut self, run: Box<Run>, mut ending: RunEnd) -> Phase {
        if let Step::Leaving(by) = ending.step {
            let by = self.stop.map_or(by, |stop| by.min(stop.kill_at));
            ending.step = if by <= self.now { self.signal(false) } else { Step::Leaving(by) };
        }
        Phase::Ending(run, ending)
    }

    fn signal(&mut self, cli_left: bool) -> Step {
        let kill_at = self.stop.map_or(self.now + self.settings.grace, |stop| stop.kill_at);
        self.effect(Effect::EndProcesses { kill_at });
        Step::Signalled { cli_left }
    }

    /// A run that was ending anyway keeps its true outcome, unless more work was to follow.
    pub(super) fn hurry(&mut self, run: Box<Run>, mut ending: RunEnd, stop: Stop) -> Phase {
        if stop.dropped_work {
            ending.cause = Cause::Stopped(stop.reason);
        }
        if let Step::Signalled { .. } = ending.step {
            self.effect(Effect::EndProcesses { kill_at: stop.kill_at });
        }
        self.wind_down(run, ending)
    }

    pub(super) fn hear_last(&mut self, mut run: Box<Run>, mut ending: RunEnd, news: Cli) -> Phase {
        match (news, &ending.step) {
            (Cli::Output(output), _) => {
                self.take_output(&mut run, output);
                self.act_while_ending(&mut run, &mut ending.cause);
            }
            (Cli::Exited(status), Step::Leaving(_)) => {
                self.recorder.processes().exit_code = status.code();
                ending.step = self.signal(true);
            }
            (Cli::Leftovers(left), Step::Signalled { cli_left: true }) if self.stop.is_none() => {
                self.recorder.notice(&format!("Ending what the agent left running: {left}"));
            }
            (Cli::Notice(text), _) => self.recorder.notice(&text),
            // A code that our own signal caused says nothing about the task.
            (Cli::Exited(_) | Cli::Leftovers(_), _) => {}
            (
                Cli::Composed(_)
                | Cli::NotComposed(_)
                | Cli::Judged(_)
                | Cli::Knocked(..)
                | Cli::KnockWithdrawn(_)
                | Cli::Spawned(_)
                | Cli::NotSpawned { .. },
                _,
            ) => {}
        }
        Phase::Ending(run, ending)
    }

    /// Once it is we who end the run, the CLI no longer decides how its turn went.
    fn act_while_ending(&mut self, run: &mut Run, cause: &mut Cause) {
        while let Some(action) = run.actions.pop_front() {
            let by_itself = matches!(cause, Cause::Exited(_));
            match action {
                Action::Spawn(_) => run.actions.clear(),
                Action::Ask(..) => {}
                Action::SessionForgotten | Action::FlagsRefused if self.stop.is_some() => {}
                Action::TurnBegan
                | Action::TurnEnded { .. }
                | Action::Fatal(_)
                | Action::SessionForgotten
                    if !by_itself => {}
                action => {
                    if let Break(new @ (Cause::Failed(_) | Cause::StartOver)) =
                        self.act(run, action)
                    {
                        *cause = new;
                    }
                }
            }
        }
    }

    /// The run's processes are gone and its output is read: settles what is still open.
    pub(super) fn conclude(&mut self, mut run: Box<Run>, ending: RunEnd, stderr_tail: &str) {
        let mut cause = ending.cause;
        if let Cause::Exited(status) = cause {
            run.drive(|driver, out| driver.exited(status.code(), stderr_tail, out));
            self.act_while_ending(&mut run, &mut cause);
        }
        let unfinished = self.recorder.in_turn() || self.mailbox.awaits_receipt();
        self.settle_handed(&run, &cause);
        self.close_run(&mut run, cause, unfinished, stderr_tail);
        self.report_outage(&mut run);
    }

    /// Decides what becomes of the messages for which no receipt has come.
    fn settle_handed(&mut self, run: &Run, cause: &Cause) {
        let failure = match (cause, &self.outcome) {
            (Cause::Failed(failure), _) => Some(failure),
            (Cause::Done | Cause::Exited(_), Outcome::Failed(failure)) => {
                run.cut_short.as_ref().map(|_| failure)
            }
            _ => None,
        };
        let handed = self.mailbox.take_handed();
        if failure.is_some_and(|failure| self.would_move_on(run, failure)) {
            return self.mailbox.put_back(handed);
        }
        self.recorder.mark_dropped(&handed, self.settings.prose && got_nothing(run, cause));
    }

    fn close_run(&mut self, run: &mut Run, cause: Cause, unfinished: bool, stderr_tail: &str) {
        let (how, outcome) = match cause {
            Cause::Failed(failure) => {
                let ids = self.messages_of_turn();
                run.cut_short.get_or_insert_default().extend(ids);
                (TurnOutcome::Error, self.failed(run, failure))
            }
            Cause::Exited(status) if unfinished || (run.background && !status.success()) => {
                (TurnOutcome::Error, self.failed(run, left_early(status, stderr_tail)))
            }
            Cause::Stopped(reason) => (TurnOutcome::Stopped, Outcome::Stopped { reason }),
            Cause::InterruptTimedOut => (TurnOutcome::Interrupted, Outcome::Success),
            // A receipt came while the CLI was leaving, and began a turn that it never ran.
            Cause::Done if self.recorder.in_turn() => {
                let failure = Failure::new(Reason::Protocol, "the CLI left with a turn open");
                let earlier = Some(self.outcome.clone()).filter(|it| *it != Outcome::Success);
                (TurnOutcome::Error, earlier.unwrap_or(Outcome::Failed(failure)))
            }
            Cause::Done | Cause::Exited(_) | Cause::StartOver => return,
        };
        if self.recorder.in_turn() {
            let (answer, (_, _, error)) =
                (self.turn.take_answer(None), outcome.clone().into_parts());
            self.turn.end(how, error, answer, &mut self.recorder);
        }
        self.outcome = outcome;
    }

    /// A CLI that is too old refuses our handshake, or leaves without a word of its protocol.
    fn failed(&self, run: &Run, mut failure: Failure) -> Outcome {
        let was_mute = failure.reason == Reason::Exit && !run.heard;
        if let Some(upgrade) = &self.settings.upgrade
            && self.settings.abilities.speaks_json()
            && (was_mute || failure.reason == Reason::Protocol)
        {
            failure.problem.hint += &format!("; if the CLI is too old, run `{upgrade}`");
        }
        Outcome::Failed(failure)
    }
}

/// Whether a prompt with no receipt certainly did not reach the agent, and is worth passing on.
fn got_nothing(run: &Run, cause: &Cause) -> bool {
    !run.prompt_at_fault
        && match cause {
            Cause::Failed(failure) => {
                !run.spawned || matches!(failure.reason, Reason::Spawn | Reason::Auth)
            }
            Cause::Exited(_) => !run.heard,
            Cause::Stopped(_) | Cause::Done | Cause::InterruptTimedOut | Cause::StartOver => false,
        }
}

fn left_early(status: ExitStatus, stderr_tail: &str) -> Failure {
    let said = stderr_tail.lines().rfind(|line| !line.trim().is_empty());
    let said = said.map(|line| format!(": {}", text::one_line(line, 300))).unwrap_or_default();
    match (status.code(), status.signal()) {
        (Some(code), _) => {
            Failure::new(Reason::Exit, format!("the program exited with {code}{said}"))
        }
        (None, signal) => {
            let message = format!("the program was ended by signal {}", signal.unwrap_or_default());
            Failure::new(Reason::Crashed, message + &said)
        }
    }
}
