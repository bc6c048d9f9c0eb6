//! One run of the CLI while it works: what it is handed next, and its deadlines.

mod actions;

use std::{
    collections::VecDeque,
    ops::ControlFlow::{self, Break, Continue},
    time::{Duration, Instant},
};

use super::{
    Cli, Compose, Effect, Output,
    approvals::{Asker, Settled},
    deadlines::{Deadlines, Expiry, Pace},
    ending::Cause,
    fallback::Trouble,
    machine::{Life, Phase},
    mailbox::Mailbox,
    schema::OutputSchema,
    session::{Replacement, Why},
};
use crate::{
    driver::{Action, Ask, AskId, Driver, Reply},
    task::{Failure, Message, MessageId, Reason, Span, Status, Timeouts, When},
};

/// What an interrupt gets beyond the grace period: enough for a CLI that is still starting.
const INTERRUPT_TIME: Duration = Duration::from_secs(15);

/// What lasts as long as one process of the CLI.
pub struct Run {
    driver: Box<dyn Driver>,
    pub actions: VecDeque<Action>,
    /// The effect whose answer the next action must wait for.
    pub awaited: Option<Awaited>,
    pub prompted: bool,
    pub spawned: bool,
    /// It has printed something.
    pub heard: bool,
    /// The prompt could not be read or passed on, so trying it again would fail too.
    pub prompt_at_fault: bool,
    pub background: bool,
    /// The settings that it was started with have changed.
    pub outdated: bool,
    /// The service refused the session's last turn, and has not replied in it since.
    pub suspect: bool,
    pub replacement: Option<Replacement>,
    /// Earlier, unsent messages that went along with the prompt.
    taken_along: Vec<MessageId>,
    line_was_shrunk: bool,
    any_line_was_shrunk: bool,
    /// The limit that the CLI is waiting out.
    limit: Option<Failure>,
    pub trouble: Option<Trouble>,
    /// Set once its last turn has failed: the messages that it was to answer.
    pub cut_short: Option<Vec<MessageId>>,
    pub watches_cost: bool,
    /// Set while the budget is spent and the turn may be about to end.
    pub finish_by: Option<Instant>,
    deadlines: Deadlines,
    wake_at: Option<Instant>,
    /// Set until a CLI that speaks a protocol has been heard.
    speak_by: Option<Instant>,
    /// Set while an interrupt awaits the end of its turn.
    interrupt_by: Option<Instant>,
}

pub enum Awaited {
    Prompt,
    Verdict(AskId, Ask),
    Process,
}

impl Run {
    pub fn new(driver: Box<dyn Driver>, timeouts: Timeouts, now: Instant) -> Self {
        Self {
            driver,
            actions: VecDeque::new(),
            awaited: None,
            prompted: false,
            spawned: false,
            heard: false,
            prompt_at_fault: false,
            background: false,
            outdated: false,
            suspect: false,
            replacement: None,
            taken_along: Vec::new(),
            line_was_shrunk: false,
            any_line_was_shrunk: false,
            deadlines: Deadlines::new(timeouts, now),
            limit: None,
            trouble: None,
            cut_short: None,
            watches_cost: false,
            finish_by: None,
            wake_at: None,
            speak_by: None,
            interrupt_by: None,
        }
    }

    pub fn drive(&mut self, call: impl FnOnce(&mut dyn Driver, &mut Vec<Action>)) {
        let mut actions = Vec::new();
        call(&mut *self.driver, &mut actions);
        self.actions.extend(actions);
    }

    pub fn screen(&self) -> Option<String> {
        self.driver.screen()
    }
}

impl Life {
    pub(super) fn hear(&mut self, mut run: Box<Run>, news: Cli) -> Phase {
        match news {
            Cli::Composed(prompt) => {
                (run.awaited, run.prompted) = (None, true);
                run.drive(|driver, out| driver.deliver(prompt, out));
            }
            Cli::NotComposed(failure) => {
                run.prompt_at_fault = true;
                return self.end_run(run, Cause::Failed(failure));
            }
            Cli::Judged(judgement) => {
                if let Some(Awaited::Verdict(id, ask)) = run.awaited.take() {
                    self.ask(&mut run, id, ask, Some(judgement));
                }
            }
            Cli::Knocked(id, ..) if self.is_at_rest(&run) => {
                let note = Some("Denied: the task is not at work.".to_owned());
                self.effect(Effect::AnswerKnock(id, Reply::Deny { note, automatic: true }));
            }
            Cli::Knocked(id, ask, judgement) => {
                let (asker, recorder) = (Asker::Sandbox(id), &mut self.recorder);
                let settled = self.approvals.ask(asker, ask, Some(judgement), self.now, recorder);
                self.reply(&mut run, settled);
            }
            Cli::KnockWithdrawn(id) => {
                self.approvals.withdraw(|asker| asker == Asker::Sandbox(id), &mut self.recorder);
            }
            Cli::Notice(text) => self.recorder.notice(&text),
            Cli::Spawned(cli) => {
                (run.awaited, run.spawned) = (None, true);
                let limit = self.settings.start_timeout.duration();
                run.speak_by =
                    limit.filter(|_| self.settings.abilities.speaks_json()).map(|it| self.now + it);
                *self.recorder.processes() = cli;
            }
            Cli::NotSpawned { failure, prompt_at_fault } => {
                run.prompt_at_fault = prompt_at_fault;
                return self.end_run(run, Cause::Failed(failure));
            }
            Cli::Output(output) => self.take_output(&mut run, output),
            Cli::Exited(status) => {
                self.recorder.processes().exit_code = status.code();
                return self.end_run(run, Cause::Exited(status));
            }
            Cli::Leftovers(_) => {}
        }
        self.advance(run)
    }

    pub(super) fn take_output(&mut self, run: &mut Run, output: Output) {
        let before = run.actions.len();
        run.line_was_shrunk = matches!(output, Output::ShrunkLine(..));
        if let Output::ShrunkLine(_, length) = output
            && !std::mem::replace(&mut run.any_line_was_shrunk, true)
        {
            let notice =
                format!("Read only part of a line of {length} bytes; it is in stdout.jsonl");
            self.recorder.notice(&notice);
        }
        match output {
            Output::Line(line) | Output::ShrunkLine(line, _) => {
                (run.heard, run.speak_by) = (true, None);
                run.drive(|driver, out| driver.line(line, out));
            }
            Output::Bytes(bytes, stored) => {
                run.drive(|driver, out| driver.terminal_output(&bytes, out));
                // Many times quicker than the lossy way, for the usual case.
                let text = String::from_utf8(bytes)
                    .unwrap_or_else(|mixed| String::from_utf8_lossy(mixed.as_bytes()).into_owned());
                self.turn.text(text, stored, &mut self.recorder);
            }
            Output::Skipped(notice) => return self.recorder.notice(&notice),
            // A protocol's CLI logs there while it hangs, too.
            Output::Stderr(bytes) if self.settings.abilities.speaks_json() => {
                return run.drive(|driver, out| driver.log(&bytes, out));
            }
            Output::Stderr(_) => {}
        }
        if !run.actions.range(before..).any(|action| matches!(action, Action::Retrying(_))) {
            run.deadlines.progress(self.now);
        }
    }

    /// Holds a message, unless it is the caller's answer to a request.
    pub(super) fn receive(&mut self, id: MessageId, message: &Message) -> Option<Settled> {
        let text = || message.with_paths(&self.settings.attachments, false);
        let answers = message.when == When::Now && message.may_answer;
        let Some(answer) =
            answers.then(|| self.approvals.answer_for(text(), &message.by)).flatten()
        else {
            self.mailbox.hold(id, message.when);
            return None;
        };
        match self.approvals.oldest_is_knock() && self.settings.prose {
            true => self.mailbox.hold(id, message.when),
            false => self.mark_delivered(vec![id]),
        }
        self.approvals.answer(answer, &mut self.recorder)
    }

    /// Works through all that is due, and returns the phase that the run is then in.
    pub(super) fn advance(&mut self, mut run: Box<Run>) -> Phase {
        match self.work(&mut run) {
            Break(cause) => self.end_run(run, cause),
            Continue(()) if !run.spawned => Phase::Starting(run),
            Continue(()) if self.recorder.in_turn() => Phase::InTurn(run),
            Continue(()) => Phase::Idle(run),
        }
    }

    fn work(&mut self, run: &mut Run) -> ControlFlow<Cause> {
        while run.awaited.is_none() {
            // Not between two other actions: a turn's end may be next to what it has spent.
            if matches!(run.actions.front(), None | Some(Action::Ask(..))) {
                self.hold_to_budget(run)?;
            }
            if let Some(action) = run.actions.pop_front() {
                self.act(run, action)?;
            } else if self.must_give_way(run) {
                return Break(Cause::Done);
            } else if !self.is_busy_with_a_prompt(run) && self.mailbox.has_held() {
                self.next_turn(run);
            } else if !self.interrupt_or_steer(run) {
                self.update_status(run)?;
                if !self.expire(run)? {
                    break;
                }
            }
        }
        Continue(())
    }

    /// An outdated run finishes its turn, and its background work unless a message is waiting.
    fn must_give_way(&self, run: &Run) -> bool {
        run.outdated
            && !self.is_busy_with_a_prompt(run)
            && !self.mailbox.own_is_next()
            && (self.mailbox.has_held() || !run.background)
    }

    fn is_busy_with_a_prompt(&self, run: &Run) -> bool {
        (self.recorder.in_turn() && run.prompted) || self.mailbox.awaits_receipt()
    }

    pub(super) fn has_work(&self, run: &Run) -> bool {
        self.is_busy_with_a_prompt(run) || run.background || self.mailbox.has_held()
    }

    /// Whether nothing that the CLI does now is part of its work. On a terminal we cannot tell.
    fn is_at_rest(&self, run: &Run) -> bool {
        self.settings.abilities.speaks_json() && !self.has_work(run)
    }

    fn next_turn(&mut self, run: &mut Run) {
        let Some(ids) = self.mailbox.hand_over_turn(!self.settings.script) else { return };
        self.begin_turn(run);
        if run.prompted {
            self.spare_running();
        }
        run.taken_along = self.recorder.state().unsent.clone();
        if !run.taken_along.is_empty() {
            self.recorder.notice("Passing on what did not reach the agent last time, too");
        }
        if ids == [Mailbox::OWN] {
            run.taken_along.splice(..0, self.recorder.state().resumes.clone().unwrap_or_default());
        }
        let earlier = run.taken_along.clone();
        self.hand_over(run, earlier, ids);
    }

    /// Lets a held message interrupt or join the turn. Returns whether one did.
    fn interrupt_or_steer(&mut self, run: &mut Run) -> bool {
        if !self.recorder.in_turn() || run.interrupt_by.is_some() {
            return false;
        }
        if self.mailbox.take_interrupt() {
            self.approvals.withdraw_all(&mut self.recorder);
            run.interrupt_by = Some(self.now + self.settings.grace + INTERRUPT_TIME);
            run.drive(|driver, out| driver.interrupt(out));
            return true;
        }
        let steer = self.settings.abilities.steers.then(|| self.mailbox.hand_over_steer());
        steer.flatten().map(|ids| self.hand_over(run, Vec::new(), ids)).is_some()
    }

    fn hand_over(&mut self, run: &mut Run, mut messages: Vec<MessageId>, ids: Vec<MessageId>) {
        let state = self.recorder.state();
        let remembers = run.prompted || state.session_id.is_some() && run.replacement.is_none();
        let with_history = !remembers && state.final_turn.is_some() && self.settings.prose;
        let prompt = ids.first().copied().unwrap_or_default();
        messages.extend(ids.into_iter().filter(|id| *id != Mailbox::OWN));
        let correction = (prompt == Mailbox::OWN).then(|| self.corrections.text.clone());
        let schema = self.settings.output_schema.as_ref();
        let schema = schema.filter(|_| self.settings.prose && !run.driver.takes_schema());
        let addition = correction.into_iter().chain(schema.map(OutputSchema::demand)).collect();
        run.awaited = Some(Awaited::Prompt);
        let without_refused = run.replacement.as_ref().is_some_and(|it| it.why == Why::Refused)
            || self.recorder.state().resumes.as_ref().is_some_and(|ids| !ids.is_empty());
        self.effect(Effect::Compose(Compose {
            prompt,
            messages,
            addition,
            with_history,
            without_refused,
        }));
    }

    fn begin_turn(&mut self, run: &mut Run) {
        if !self.recorder.in_turn() {
            self.recorder.begin_turn();
            self.turn.forget_text();
            run.deadlines.begin_turn(self.now);
        }
    }

    fn spare_running(&mut self) {
        if self.settings.abilities.kills_commands {
            self.effect(Effect::SpareRunning);
        }
    }

    fn update_status(&mut self, run: &mut Run) -> ControlFlow<Cause> {
        if self.is_at_rest(run) {
            // Or a connection that the CLI made for itself would keep a finished task waiting.
            self.approvals.withdraw(|asker| matches!(asker, Asker::Sandbox(_)), &mut self.recorder);
        }
        let (status, pace) = if self.approvals.any_open() {
            (Status::Waiting, Pace::Waiting)
        } else if self.is_busy_with_a_prompt(run) && !self.turn.in_tool_call() {
            (Status::Running, Pace::Working)
        } else if self.has_work(run) {
            (Status::Running, Pace::InTool)
        } else if self.recorder.spec().timeouts.keep_alive != Span::ZERO && !self.is_unchecked() {
            (Status::Idle, Pace::Idle)
        } else {
            return Break(Cause::Done);
        };
        run.deadlines.set_pace(pace, self.now);
        self.recorder.set_status(status);
        Continue(())
    }

    pub(super) fn next_deadline(&self, run: &Run) -> Option<Instant> {
        let limit = run.deadlines.next().map(|(at, _)| at);
        let request = self.approvals.next_expiry().map(|(at, _)| at);
        let give_up = run.trouble.as_ref().map(|trouble| trouble.give_up_at);
        let own = [run.wake_at, run.speak_by, run.interrupt_by, run.finish_by];
        [limit, request, give_up].into_iter().chain(own).flatten().min()
    }

    /// Acts on one deadline that has passed. Continues with whether there was one.
    fn expire(&mut self, run: &mut Run) -> ControlFlow<Cause, bool> {
        let (now, timeouts) = (self.now, self.recorder.spec().timeouts);
        let failed = |reason, message| Break(Cause::Failed(Failure::new(reason, message)));
        if let Some((_, id)) = self.approvals.next_expiry().filter(|(at, _)| *at <= now) {
            let settled = self.approvals.expire(id, &mut self.recorder);
            self.reply(run, settled);
            return Continue(true);
        } else if run.wake_at.take_if(|at| *at <= now).is_some() {
            run.drive(|driver, out| driver.wake(out));
            return Continue(true);
        } else if run.interrupt_by.is_some_and(|at| at <= now) {
            return Break(Cause::InterruptTimedOut);
        } else if let Some(trouble) = run.trouble.as_ref().filter(|it| it.give_up_at <= now) {
            return Break(Cause::Failed(trouble.failure.clone()));
        } else if run.speak_by.is_some_and(|at| at <= now) {
            let message = format!("the CLI gave no reply in {}", self.settings.start_timeout);
            let hint = "if it is slow to start, raise its `start_timeout`";
            return Break(Cause::Failed(Failure::new(Reason::Protocol, message).with_hint(hint)));
        }
        match run.deadlines.next().filter(|(at, _)| *at <= now).map(|(_, expiry)| expiry) {
            None => Continue(false),
            Some(Expiry::KeepAlive) => Break(Cause::Done),
            Some(_) if run.limit.is_some() => {
                run.limit.take().map_or(Continue(false), |limit| Break(Cause::Failed(limit)))
            }
            Some(Expiry::Turn) => {
                failed(Reason::Timeout, format!("the turn took over {}", timeouts.turn))
            }
            Some(Expiry::Stall) => failed(
                Reason::Stalled,
                format!("the agent made no progress for {}", timeouts.stall),
            ),
        }
    }
}
