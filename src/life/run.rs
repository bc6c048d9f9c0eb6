//! One run of the CLI while it works: prompts, turns, requests and deadlines.

use std::{
    collections::VecDeque,
    ops::ControlFlow::{self, Break, Continue},
    time::{Duration, Instant},
};

use super::{
    Cli, Compose, Effect, Output,
    approvals::Settled,
    deadlines::{Deadlines, Expiry, Pace},
    ending::Cause,
    machine::{Life, Phase},
    mailbox::Mailbox,
    schema::OutputSchema,
    session::{Replacement, Why},
    turn::Turn,
};
use crate::{
    driver::{Action, Ask, AskId, Driver, Ending, Reply},
    policy::Verdict,
    task::{
        Failure, Message, MessageId, Outcome, Reason, Span, Status, Timeouts, TurnOutcome, When,
        json::Shrinker,
    },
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
            Cli::Judged(verdict) => {
                if let Some(Awaited::Verdict(id, ask)) = run.awaited.take() {
                    self.ask(&mut run, id, ask, Some(verdict));
                }
            }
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
                // Many times quicker than the lossy way, for the usual case.
                let text = str::from_utf8(&bytes)
                    .map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
                self.turn.text(&text, stored, &mut self.recorder);
                run.drive(|driver, out| driver.terminal_output(&bytes, out));
            }
            Output::Skipped(notice) => return self.recorder.notice(&notice),
            // A protocol's CLI logs there while it hangs, too.
            Output::Stderr if self.settings.abilities.speaks_json() => return,
            Output::Stderr => {}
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
        self.mark_delivered(vec![id]);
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
        let without_refused = run.replacement.as_ref().is_some_and(|it| it.why == Why::Refused);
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
        let (status, pace) = if self.approvals.any_open() {
            (Status::Waiting, Pace::Waiting)
        } else if self.is_busy_with_a_prompt(run) && !self.turn.in_tool_call() {
            (Status::Running, Pace::Working)
        } else if self.has_work(run) {
            (Status::Running, Pace::InTool)
        } else if self.recorder.spec().timeouts.keep_alive != Span::ZERO {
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
        [limit, request, run.wake_at, run.speak_by, run.interrupt_by].into_iter().flatten().min()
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

    /// Carries out one of the driver's actions. Breaks if the run must end.
    pub(super) fn act(&mut self, run: &mut Run, action: Action) -> ControlFlow<Cause> {
        if action.is_from_model()
            || matches!(action, Action::Retrying(_) | Action::TurnEnded { .. })
        {
            run.limit = None;
        }
        match &action {
            Action::TurnEnded { ending: Ending::Success, .. } => self.trust_session(run),
            // A CLI does not retry what the service refuses for good.
            Action::Retrying(_) => run.suspect = false,
            action if action.is_from_model() => self.trust_session(run),
            _ => {}
        }
        let recorder = &mut self.recorder;
        match action {
            Action::Spawn(invocation) => {
                run.awaited = Some(Awaited::Process);
                self.effect(Effect::Spawn(invocation));
            }
            Action::Write(bytes) if bytes.is_empty() => {}
            Action::Write(bytes) => self.effect(Effect::WriteStdin(bytes)),
            Action::CloseStdin => self.effect(Effect::CloseStdin),
            Action::KillCommands => self.effect(Effect::KillCommands),
            Action::WakeAfter(delay) => run.wake_at = Some(self.now + delay),
            Action::Session(id) => self.name_session(run, id),
            Action::SessionForgotten => return Break(self.replace_session(run, Why::Forgotten)),
            Action::FlagsRefused if std::mem::replace(&mut self.fewer_flags, true) => {}
            Action::FlagsRefused => {
                self.replacement = run.replacement.take();
                return Break(self.start_over(run));
            }
            Action::Delivered(prompt) => self.delivered(run, prompt),
            Action::Returned(prompt) => self.returned(prompt),
            Action::Text(text) => self.turn.text(&text, None, recorder),
            Action::Thinking(text) => Turn::thinking(&text, recorder),
            Action::ToolCall { call_id, tool, name, summary } => {
                self.turn.call(call_id, tool, &name, &summary, recorder);
            }
            Action::ToolResult { call_id, outcome, output } => {
                self.turn.result(call_id, outcome, &output, recorder);
            }
            Action::Notice(text) | Action::Retrying(text) => recorder.notice(&text),
            Action::Limited { failure, wait } => {
                run.limit = Some(failure.resetting_at(wait.map(|wait| recorder.now.plus(wait))));
            }
            Action::Spent(usage) => self.turn.spend(usage),
            // These totals are not the stored session's. A later one will include them.
            Action::SpentInSession(_) if run.replacement.is_some() => {}
            Action::SpentInSession(total) => self.turn.spend_up_to(total, recorder),
            Action::SpentBefore(total) => self.turn.count_from(total),
            Action::Ask(id, ask) => self.ask(run, id, ask, None),
            Action::Withdraw(id) => self.approvals.withdraw(id, recorder),
            Action::Background(busy) => run.background = busy,
            Action::OwnCommand => self.turn.is_own_command = true,
            Action::TurnBegan => self.begin_turn(run),
            Action::TurnEnded { ending: Ending::Failed(failure), .. }
                if run.suspect
                    && failure.reason == Reason::Provider
                    && !self.turn.message_ids.is_empty() =>
            {
                return Break(self.replace_session(run, Why::Refused));
            }
            Action::TurnEnded { ending, answer } if recorder.in_turn() => {
                return self.turn_ended(run, ending, answer);
            }
            Action::TurnEnded { .. } => {}
            Action::Fatal(failure) => return Break(Cause::Failed(failure)),
        }
        Continue(())
    }

    fn ask(&mut self, run: &mut Run, id: AskId, ask: Ask, mut verdict: Option<Verdict>) {
        if let (Ask::Approval { operation, .. }, None) = (&ask, &verdict) {
            if !run.line_was_shrunk {
                self.effect(Effect::Judge(operation.clone()));
                return run.awaited = Some(Awaited::Verdict(id, ask));
            }
            verdict = Some(Verdict::Deny("the request is too large to be checked".to_owned()));
        }
        let settled = self.approvals.ask(id, ask, verdict, self.now, &mut self.recorder);
        self.reply(run, settled);
    }

    pub(super) fn reply(&mut self, run: &mut Run, settled: Option<Settled>) {
        let Some(Settled { ask, call_id, reply }) = settled else { return };
        if let Reply::Deny { note, .. } = &reply {
            self.turn.deny(call_id, note.as_deref().unwrap_or("Denied by the caller."));
        }
        run.drive(|driver, out| driver.reply(ask, reply, out));
    }

    fn delivered(&mut self, run: &mut Run, prompt: MessageId) {
        let ids = self.mailbox.receive(prompt);
        if ids.is_empty() {
            return;
        }
        self.begin_turn(run);
        // The CLI has finished starting, and has run no command yet.
        let is_first = self.turn.message_ids.first().is_none_or(|first| ids.contains(first));
        self.turn.unsent_ids.append(&mut run.taken_along);
        self.mark_delivered(ids);
        if is_first {
            self.spare_running();
        }
    }

    fn returned(&mut self, prompt: MessageId) {
        let ids = self.mailbox.receive(prompt);
        match &mut self.stop {
            Some(stop) => {
                stop.dropped_work |= !ids.is_empty();
                self.recorder.mark_dropped(&ids, false);
            }
            None => self.mailbox.put_back(ids),
        }
    }

    fn mark_delivered(&mut self, mut ids: Vec<MessageId>) {
        if ids.contains(&Mailbox::OWN) {
            self.recorder.notice("The agent is asked to correct its answer");
        }
        ids.retain(|id| *id != Mailbox::OWN);
        // A turn that has started over gets its messages a second time.
        ids.retain(|id| !self.turn.message_ids.contains(id) && !self.turn.unsent_ids.contains(id));
        self.recorder.mark_delivered(&ids);
        self.turn.message_ids.extend(ids);
    }

    fn turn_ended(
        &mut self,
        run: &mut Run,
        ending: Ending,
        answer: Option<String>,
    ) -> ControlFlow<Cause> {
        let answer = self.turn.take_answer(answer);
        let interrupted = run.interrupt_by.take().is_some() && ending == Ending::Interrupted;
        let denied = || Failure::new(Reason::Denied, "a denial ended the turn without an answer");
        let failure = match ending {
            Ending::Failed(failure) => Some(failure),
            Ending::Interrupted if interrupted => None,
            Ending::Interrupted if self.turn.had_denial => Some(denied()),
            Ending::Interrupted => {
                Some(Failure::new(Reason::Protocol, "the CLI abandoned its turn"))
            }
            Ending::Success if run.any_line_was_shrunk && answer.contains(Shrinker::MARK) => Some(
                Failure::new(Reason::OutputOverflow, "the answer was cut, as its line is too long")
                    .with_hint("stdout.jsonl has the whole; raise `limits.line_bytes`"),
            ),
            Ending::Success => (self.turn.had_denial && answer.trim().is_empty()).then(denied),
        };
        if failure.is_some() {
            self.approvals.withdraw_all(&mut self.recorder);
            self.close_turn(TurnOutcome::Error, failure, answer);
            // Some CLIs never recover from a failure, so the next turn gets a new process.
            return Break(Cause::Done);
        }
        if interrupted {
            self.close_turn(TurnOutcome::Interrupted, None, answer);
        } else {
            self.close_checked_turn(answer)?;
        }
        if run.background && !interrupted {
            self.recorder.notice("Waiting for the agent's background work");
        }
        if self.settings.abilities.one_shot { Break(Cause::Done) } else { Continue(()) }
    }

    pub(super) fn close_turn(
        &mut self,
        how: TurnOutcome,
        failure: Option<Failure>,
        answer: String,
    ) {
        let problem = failure.as_ref().map(|failure| failure.problem.clone());
        self.outcome = failure.map_or(Outcome::Success, Outcome::Failed);
        self.turn.end(how, problem, answer, &mut self.recorder);
    }
}
