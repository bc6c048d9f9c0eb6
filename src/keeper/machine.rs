//! The task's state machine: messages, turns, requests, deadlines and the outcome.
//!
//! Commands, output and the time go in; events go to the journal, and [`Effect`]s come out for
//! the caller to perform on the process. It touches no process and reads no clock.

use std::{
    collections::VecDeque,
    io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    Launch,
    approvals::{Approvals, Settled},
    deadlines::{Deadlines, Expiry, Pace},
    mailbox::{Mailbox, compose},
    turn::Turn,
};
use crate::{
    driver::{self, Action, Driver, Ending, Invocation, Reply},
    store::{self, Journal, Pointer},
    task::{
        Command, Failure, Message, MessageId, MessageState, Outcome, Protocol, Reason, Span,
        Status, TurnOutcome, When, text,
    },
};

#[derive(Debug)]
pub enum Effect {
    Spawn(Invocation),
    Write(Vec<u8>),
    CloseStdin,
    /// A turn begins: what runs now is not one of its commands.
    SpareRunning,
    KillCommands,
}

/// Why the CLI's process is ending. The first cause stands.
#[derive(Debug, Clone, PartialEq)]
enum End {
    /// Its work is done, and the last turn's outcome is the task's.
    Done,
    Exited(ExitStatus),
    Failed(Failure),
    Stopped(Reason),
    /// It did not obey an interrupt.
    Overrun,
    /// It has forgotten the session, so the turn goes on in a new one.
    Forgot,
}

/// What lasts as long as one process of the CLI.
struct Session {
    driver: Box<dyn Driver>,
    actions: VecDeque<Action>,
    prompted: bool,
    background: bool,
    wake_at: Option<Instant>,
    /// Set while an interrupt awaits the end of its turn.
    obey_by: Option<Instant>,
    end: Option<End>,
}

pub struct Machine<'a> {
    pub journal: Journal,
    launch: &'a Launch,
    session: Session,
    mailbox: Mailbox,
    approvals: Approvals,
    deadlines: Deadlines,
    in_turn: bool,
    /// Between turns it gathers what background work does, for the next turn to report.
    turn: Turn,
    outcome: Outcome,
    /// Once stopped, this keeper starts nothing more.
    stop: Option<(Reason, Instant)>,
    now: Instant,
}

impl<'a> Machine<'a> {
    pub fn new(launch: &'a Launch, mut journal: Journal, now: Instant) -> io::Result<Self> {
        let mut mailbox = Mailbox::default();
        for id in &journal.record().pending {
            mailbox.hold(*id, journal.dir().message(*id)?.when);
        }
        journal.record_mut().keeper_pid = Some(std::process::id());
        Ok(Self {
            launch,
            session: Session::new(launch, &journal),
            mailbox,
            approvals: Approvals::new(launch.policy(journal.dir(), journal.record())),
            deadlines: Deadlines::new(journal.record().timeouts, now),
            in_turn: false,
            turn: Turn::default(),
            outcome: Outcome::Success,
            stop: None,
            now,
            journal,
        })
    }

    fn drive(&mut self, call: impl FnOnce(&mut dyn Driver, &mut Vec<Action>)) {
        let mut actions = Vec::new();
        call(&mut *self.session.driver, &mut actions);
        self.session.actions.extend(actions);
    }

    // What the daemon says.

    pub fn read_inbox(&mut self) {
        loop {
            match self.journal.take_command() {
                Ok(Some((id, Command::Message(message)))) => self.receive(id, &message),
                Ok(Some((_, Command::Answer(answer)))) => {
                    let settled = self.approvals.answer(answer, &mut self.journal);
                    self.reply(settled);
                }
                Ok(Some((_, Command::Stop { reason, grace }))) => self.stop(reason, grace),
                Ok(Some((_, Command::Warning { .. } | Command::Unknown))) => {}
                Ok(None) => return,
                Err(error) => return self.storage_failed(&error),
            }
        }
    }

    fn receive(&mut self, id: MessageId, message: &Message) {
        if message.when == When::Now
            && message.may_answer
            && self.approvals.any_open()
            && let Ok(prompt) = compose(self.journal.dir(), &[id], false)
            && let Some(answer) = self.approvals.answer_for(prompt.text, &message.by)
        {
            self.mark_delivered(vec![id]);
            let settled = self.approvals.answer(answer, &mut self.journal);
            return self.reply(settled);
        }
        self.mailbox.hold(id, message.when);
    }

    /// Covers the messages that came before it.
    pub fn stop(&mut self, reason: Reason, grace: Option<Span>) {
        let idle = self.journal.record().status == Status::Idle && !self.is_busy();
        let dropped = self.mailbox.take_held();
        let kill_at = self.now + grace.and_then(Span::duration).unwrap_or(self.launch.grace);
        let (reason, earlier) = self.stop.unwrap_or((reason, kill_at));
        self.stop = Some((reason, earlier.min(kill_at)));
        // A run that was ending anyway keeps its true outcome, unless more work was to follow.
        if !dropped.is_empty() && self.is_ending() {
            self.session.end = Some(End::Stopped(reason));
        }
        self.end(if idle && dropped.is_empty() { End::Done } else { End::Stopped(reason) });
        self.mark_dropped(dropped);
    }

    pub fn yield_if_idle(&mut self) {
        if !self.is_busy() && !self.mailbox.has_held() {
            self.end(End::Done);
        }
    }

    // What the process does.

    pub fn line(&mut self, line: Value) {
        let before = self.session.actions.len();
        self.drive(|driver, out| driver.line(line, out));
        if !self.session.actions.range(before..).any(|a| matches!(a, Action::Retrying(_))) {
            self.progress();
        }
    }

    /// Output of a CLI that speaks no protocol.
    pub fn output(&mut self, bytes: &[u8], stored: Option<Pointer>) {
        // Many times quicker than the lossy way, for the usual case.
        let text =
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        self.turn.text(&text, stored, &mut self.journal);
        self.drive(|driver, out| driver.terminal_output(bytes, out));
        self.progress();
    }

    pub fn progress(&mut self) {
        self.deadlines.progress(self.now);
    }

    pub fn screen(&self) -> Option<String> {
        self.session.driver.screen()
    }

    pub fn exited(&mut self, status: ExitStatus) {
        self.end(End::Exited(status));
    }

    /// A receipt may be next in line, but a process that did not start has received nothing.
    pub fn cancel_spawn(&mut self) {
        self.session.actions.clear();
    }

    pub fn fail(&mut self, failure: Failure) {
        // Lost output is a failure even if the program has meanwhile ended well.
        let loses_output = matches!(failure.reason, Reason::Storage | Reason::OutputOverflow);
        if loses_output && matches!(self.session.end, Some(End::Done | End::Exited(_))) {
            self.session.end = None;
        }
        self.end(End::Failed(failure));
    }

    pub fn storage_failed(&mut self, error: &io::Error) {
        self.fail(Failure::new(Reason::Storage, format!("cannot use the task's files: {error}")));
    }

    fn end(&mut self, end: End) {
        if self.session.end.is_none() {
            if self.session.prompted && !matches!(end, End::Exited(_)) {
                self.drive(|driver, out| driver.close(out));
            }
            self.session.end = Some(end);
            self.approvals.withdraw_all(&mut self.journal);
        }
    }

    pub fn is_ending(&self) -> bool {
        self.session.end.is_some()
    }

    /// When a stop wants what is left killed.
    pub fn kill_at(&self) -> Option<Instant> {
        self.stop.map(|(_, at)| at)
    }

    fn is_busy(&self) -> bool {
        self.in_turn || self.mailbox.awaits_receipt() || self.session.background
    }

    // Time.

    pub fn next_deadline(&self) -> Option<Instant> {
        let (limit, request) = (self.deadlines.next(), self.approvals.next_expiry());
        let Session { wake_at, obey_by, .. } = self.session;
        let all = [limit.map(|(at, _)| at), request.map(|(at, _)| at), wake_at, obey_by];
        all.into_iter().flatten().min().filter(|_| !self.is_ending())
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    /// Acts on one deadline that has passed. Returns whether there was one.
    fn expire(&mut self) -> bool {
        let now = self.now;
        let timeouts = self.journal.record().timeouts;
        if let Some((_, denial)) = self.approvals.next_expiry().filter(|(at, _)| *at <= now) {
            let settled = self.approvals.answer(denial, &mut self.journal);
            self.reply(settled);
        } else if self.session.wake_at.take_if(|at| *at <= now).is_some() {
            self.drive(|driver, out| driver.wake(out));
        } else if self.session.obey_by.is_some_and(|at| at <= now) {
            self.end(End::Overrun);
        } else if let Some((_, expiry)) = self.deadlines.next().filter(|(at, _)| *at <= now) {
            let failed = |reason, message| End::Failed(Failure::new(reason, message));
            self.end(match expiry {
                Expiry::Turn => {
                    failed(Reason::Timeout, format!("the turn took over {}", timeouts.turn))
                }
                Expiry::Stall => failed(
                    Reason::Stalled,
                    format!("the agent made no progress for {}", timeouts.stall),
                ),
                Expiry::KeepAlive => End::Done,
            });
        } else {
            return false;
        }
        true
    }

    // Deciding.

    /// Works through everything that has come in. Call it until it returns nothing.
    pub fn next_effect(&mut self) -> Option<Effect> {
        loop {
            if let Some(action) = self.session.actions.pop_front() {
                if let Some(effect) = self.act(action) {
                    return Some(effect);
                }
            } else if self.is_ending() {
                return None;
            } else if !self.is_busy_with_a_prompt() && self.mailbox.has_held() {
                let warm = self.session.prompted;
                self.next_turn();
                if warm {
                    return Some(Effect::SpareRunning);
                }
            } else if !self.attend_to_messages() {
                self.update_status();
                if !self.is_ending() && !self.expire() {
                    return None;
                }
            }
        }
    }

    fn is_busy_with_a_prompt(&self) -> bool {
        (self.in_turn && self.session.prompted) || self.mailbox.awaits_receipt()
    }

    fn next_turn(&mut self) {
        if let Some(ids) = self.mailbox.hand_over_turn(!self.launch.profile.script) {
            self.begin_turn();
            self.hand_over(&ids);
        }
    }

    /// Lets a held message interrupt or join the turn. Returns whether one did.
    fn attend_to_messages(&mut self) -> bool {
        if !self.in_turn || self.session.obey_by.is_some() {
            return false;
        }
        if self.mailbox.take_interrupt() {
            self.approvals.withdraw_all(&mut self.journal);
            // Long enough for a CLI that is still starting.
            self.session.obey_by = Some(self.now + self.launch.grace + Duration::from_secs(15));
            self.drive(|driver, out| driver.interrupt(out));
            return true;
        }
        let steers = crate::driver::Abilities::of(self.launch.profile.protocol).steers;
        let steer = steers.then(|| self.mailbox.hand_over_steer()).flatten();
        steer.inspect(|ids| self.hand_over(ids)).is_some()
    }

    fn hand_over(&mut self, ids: &[MessageId]) {
        let (profile, record) = (&self.launch.profile, self.journal.record());
        let remembers = self.session.prompted || record.session_id.is_some();
        let needs_history = !remembers
            && record.final_turn.is_some()
            && !profile.script
            && profile.protocol != Protocol::Pty;
        let prompt = compose(self.journal.dir(), ids, profile.script).and_then(|mut prompt| {
            if needs_history {
                prompt.text.insert_str(0, &store::history(self.journal.dir())?);
            }
            Ok(prompt)
        });
        match prompt {
            Ok(prompt) => {
                self.session.prompted = true;
                self.drive(|driver, out| driver.deliver(prompt, out));
            }
            Err(error) => self.storage_failed(&error),
        }
    }

    fn begin_turn(&mut self) {
        if !std::mem::replace(&mut self.in_turn, true) {
            self.journal.record_mut().turn += 1;
            self.turn.forget_text();
            self.deadlines.begin_turn(self.now);
            self.set_status(Status::Running);
        }
    }

    fn update_status(&mut self) {
        let (status, pace) = if self.approvals.any_open() {
            (Status::Waiting, Pace::Waiting)
        } else if self.is_busy_with_a_prompt() && !self.turn.in_tool_call() {
            (Status::Running, Pace::Working)
        } else if self.is_busy() {
            (Status::Running, Pace::InTool)
        } else if self.session.prompted && self.journal.record().timeouts.keep_alive != Span::ZERO {
            (Status::Idle, Pace::Idle)
        } else {
            return self.end(End::Done);
        };
        self.deadlines.set_pace(pace, self.now);
        self.set_status(status);
    }

    fn set_status(&mut self, status: Status) {
        if self.journal.record().status != status {
            self.journal.set_status(status);
        }
    }

    fn act(&mut self, action: Action) -> Option<Effect> {
        // Once we are ending the run, the CLI no longer decides how its turn went.
        let heeded = matches!(self.session.end, None | Some(End::Exited(_)));
        let journal = &mut self.journal;
        match action {
            Action::Spawn(invocation) => return heeded.then_some(Effect::Spawn(invocation)),
            Action::Write(bytes) => return Some(Effect::Write(bytes)),
            Action::CloseStdin => return Some(Effect::CloseStdin),
            Action::KillCommands => return Some(Effect::KillCommands),
            Action::WakeAfter(delay) => self.session.wake_at = Some(self.now + delay),
            Action::Session(id) => journal.record_mut().session_id = Some(id),
            Action::SessionForgotten => self.forget_session(),
            Action::Delivered(prompt) => {
                let ids = self.mailbox.receive(prompt);
                if !ids.is_empty() {
                    self.begin_turn();
                    self.mark_delivered(ids);
                }
                // The CLI has finished starting, and has run no command yet.
                return (self.turn.message_ids == [prompt]).then_some(Effect::SpareRunning);
            }
            Action::Returned(prompt) => {
                let ids = self.mailbox.receive(prompt);
                if self.stop.is_some() {
                    self.mark_dropped(ids)
                } else {
                    self.mailbox.put_back(ids)
                }
            }
            Action::Text(text) => self.turn.text(&text, None, journal),
            Action::Thinking(text) => Turn::thinking(&text, journal),
            Action::ToolCall { call_id, tool, name, summary } => {
                self.turn.call(call_id, tool, &name, &summary, journal);
            }
            Action::ToolResult { call_id, outcome, output } => {
                self.turn.result(call_id, outcome, &output, journal);
            }
            Action::Notice(text) | Action::Retrying(text) => journal.notice(&text),
            Action::Spent(usage) => self.turn.usage = self.turn.usage + usage,
            Action::SpentInSession(total) => {
                let spent = journal.record_mut().session_usage.advance_to(total);
                self.turn.usage = self.turn.usage + spent;
            }
            Action::Ask(id, ask) if self.session.end.is_none() => {
                let settled = self.approvals.ask(id, ask, self.now, journal);
                self.reply(settled);
            }
            Action::Withdraw(id) => self.approvals.withdraw(id, journal),
            Action::Background(busy) => self.session.background = busy,
            Action::TurnBegan if heeded => self.begin_turn(),
            Action::TurnEnded { ending, answer } if heeded && self.in_turn => {
                self.turn_ended(ending, answer);
            }
            Action::Fatal(failure) if heeded => {
                self.session.end.take_if(|end| matches!(end, End::Exited(_)));
                self.end(End::Failed(failure));
            }
            Action::Ask(..) | Action::TurnBegan | Action::TurnEnded { .. } | Action::Fatal(_) => {}
        }
        None
    }

    fn reply(&mut self, settled: Option<Settled>) {
        let Some(Settled { ask, call_id, reply }) = settled else { return };
        if let Reply::Deny { note, .. } = &reply {
            self.turn.deny(call_id, note.as_deref().unwrap_or("Denied by the caller."));
        }
        self.drive(|driver, out| driver.reply(ask, reply, out));
    }

    fn mark_delivered(&mut self, ids: Vec<MessageId>) {
        ids.iter().for_each(|id| self.journal.settle_message(*id, MessageState::Delivered));
        self.turn.message_ids.extend(ids);
    }

    fn mark_dropped(&mut self, ids: Vec<MessageId>) {
        ids.into_iter().for_each(|id| self.journal.settle_message(id, MessageState::Dropped));
    }

    fn forget_session(&mut self) {
        if self.stop.is_some() {
            return;
        }
        let record = self.journal.record_mut();
        if record.session_id.take().is_none() {
            return self.fail(Failure::new(Reason::Protocol, "the CLI lost its new session"));
        }
        record.session_usage = Default::default();
        self.journal
            .notice("The CLI has forgotten this conversation; starting a new one with its history");
        let ids = self.mailbox.take_handed();
        self.mailbox.put_back(ids);
        self.session.end = Some(End::Forgot);
    }

    fn turn_ended(&mut self, ending: Ending, answer: Option<String>) {
        let answer = self.turn.take_answer(answer);
        let ours = self.session.obey_by.take().is_some();
        let denied = || Failure::new(Reason::Denied, "a denial ended the turn without an answer");
        let failure = match ending {
            Ending::Failed(failure) => Some(failure),
            Ending::Interrupted if ours => {
                self.close_turn(TurnOutcome::Interrupted, None, answer);
                return self.retire_one_shot();
            }
            Ending::Interrupted if self.turn.had_denial => Some(denied()),
            Ending::Interrupted => {
                Some(Failure::new(Reason::Protocol, "the CLI abandoned its turn"))
            }
            Ending::Success => (self.turn.had_denial && answer.trim().is_empty()).then(denied),
        };
        if failure.is_some() {
            // Some CLIs never recover from a failure, so the next turn gets a new process.
            self.end(End::Done);
            return self.close_turn(TurnOutcome::Error, failure, answer);
        }
        self.close_turn(TurnOutcome::Success, None, answer);
        if self.session.background {
            self.journal.notice("Waiting for the agent's background work");
        }
        self.retire_one_shot();
    }

    fn retire_one_shot(&mut self) {
        if self.launch.profile.protocol == Protocol::Text {
            self.end(End::Done);
        }
    }

    fn close_turn(&mut self, outcome: TurnOutcome, failure: Option<Failure>, answer: String) {
        let problem = failure.as_ref().map(|failure| failure.problem.clone());
        self.outcome = failure.map_or(Outcome::Success, Outcome::Failed);
        self.in_turn = false;
        let turn = std::mem::take(&mut self.turn);
        if let Err(error) = turn.end((outcome, problem), answer, &mut self.journal) {
            self.storage_failed(&error);
        }
    }

    // The end.

    /// The run's processes are gone and its output is read: settles what is still open.
    pub fn conclude(&mut self, stderr_tail: &str) {
        if let Some(End::Exited(status)) = self.session.end {
            self.drive(|driver, out| driver.exited(status.code(), stderr_tail, out));
            while self.next_effect().is_some() {}
        }
        let unfinished = self.in_turn || self.mailbox.awaits_receipt();
        let in_doubt = self.mailbox.take_handed();
        self.mark_dropped(in_doubt);
        let (outcome, failure) = match self.session.end.clone() {
            Some(End::Failed(failure)) => (TurnOutcome::Error, Some(failure)),
            Some(End::Exited(status))
                if unfinished || (self.session.background && !status.success()) =>
            {
                (TurnOutcome::Error, Some(left_early(status, stderr_tail)))
            }
            Some(End::Stopped(_)) => (TurnOutcome::Stopped, None),
            Some(End::Overrun) => (TurnOutcome::Interrupted, None),
            Some(End::Done | End::Exited(_) | End::Forgot) | None => return,
        };
        if self.in_turn {
            let answer = self.turn.take_answer(None);
            self.close_turn(outcome, failure, answer);
        } else if let Some(failure) = failure {
            self.outcome = Outcome::Failed(failure);
        }
    }

    /// Prepares another run if a message needs one.
    pub fn start_again(&mut self) -> bool {
        if let Some(End::Failed(failure)) = &self.session.end {
            self.outcome = Outcome::Failed(failure.clone());
        }
        self.read_inbox();
        // These would fail again at once.
        let hopeless = matches!(&self.outcome, Outcome::Failed(Failure { reason, .. })
            if matches!(reason, Reason::Spawn | Reason::Storage | Reason::OutputOverflow));
        if hopeless {
            let ids = self.mailbox.take_held();
            self.mark_dropped(ids);
        }
        let again = self.stop.is_none() && self.mailbox.has_held();
        if again {
            self.session = Session::new(self.launch, &self.journal);
        }
        again
    }

    /// The keeper's last act. A message that followed a stop sends the task back to the queue.
    pub fn publish(mut self) -> io::Result<()> {
        if let Some(End::Stopped(reason)) = self.session.end {
            if self.in_turn {
                self.close_turn(TurnOutcome::Stopped, None, String::new());
            }
            self.outcome = Outcome::Stopped(reason);
        }
        // What background work spent after the last turn.
        let record = self.journal.record_mut();
        record.usage = record.usage + self.turn.usage;
        self.journal.finish(self.outcome);
        if self.mailbox.has_held() {
            self.journal.set_status(Status::Queued);
        }
        self.journal.commit()
    }
}

impl Session {
    fn new(launch: &Launch, journal: &Journal) -> Self {
        Self {
            driver: driver::new(launch.setup(journal.dir(), journal.record())),
            actions: VecDeque::new(),
            prompted: false,
            background: false,
            wake_at: None,
            obey_by: None,
            end: None,
        }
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
