//! What the machine makes of each of a driver's actions.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Awaited, Run};
use crate::{
    driver::{Action, Ask, AskId, Ending, Reply, service},
    life::{
        Effect, Judgement,
        approvals::{Asker, Settled},
        ending::Cause,
        machine::Life,
        mailbox::Mailbox,
        session::Why,
        turn::Turn,
    },
    policy::Verdict,
    task::{Failure, MessageId, Outcome, Reason, TurnOutcome, json::Shrinker},
};

impl Life {
    /// Carries out one of the driver's actions. Breaks if the run must end.
    pub(in crate::life) fn act(&mut self, run: &mut Run, action: Action) -> ControlFlow<Cause> {
        if action.is_from_model()
            || matches!(action, Action::Retrying(_) | Action::TurnEnded { .. })
        {
            run.limit = None;
        }
        // What a call has spent shows that the service answers too.
        run.trouble.take_if(|_| match &action {
            Action::TurnEnded { ending, .. } => !matches!(ending, Ending::Failed(_)),
            action => action.is_from_model() || matches!(action, Action::SpentSoFar(_)),
        });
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
            Action::Text(text) => self.turn.text(text, None, recorder),
            Action::Thinking(text) => Turn::thinking(&text, recorder),
            Action::ToolCall { call_id, tool, name, summary } => {
                self.turn.call(call_id, tool, &name, &summary, recorder);
            }
            Action::ToolResult { call_id, outcome, output } => {
                self.turn.result(call_id, outcome, &output, recorder);
            }
            Action::Notice(text) => recorder.notice(&text),
            Action::Retrying(text) => {
                recorder.notice(&text);
                self.note_retry(run, service::failure(None, &text), None);
            }
            Action::Limited { failure, wait } => {
                let reset = wait.map(|wait| recorder.now.plus(wait));
                run.limit = Some(failure.clone().resetting_at(reset));
                self.note_retry(run, failure, wait);
            }
            Action::Model(name) => self.charge(self.recorder.spender.agent.clone(), Some(name)),
            Action::SpentSoFar(usage) => self.turn.spend_about(usage),
            Action::Spent(usage) => self.turn.spend(usage),
            // These totals are not the stored session's. A later one will include them.
            Action::SpentInSession(_) if run.replacement.is_some() => {}
            Action::SpentInSession(total) => self.turn.spend_up_to(total, recorder),
            Action::SpentBefore(total) => self.turn.count_from(total),
            Action::Ask(id, ask) => self.ask(run, id, ask, None),
            Action::Withdraw(id) => self.approvals.withdraw(|it| it == Asker::Driver(id), recorder),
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

    pub(super) fn ask(
        &mut self,
        run: &mut Run,
        id: AskId,
        ask: Ask,
        mut judgement: Option<Judgement>,
    ) {
        if let (Ask::Approval { operation, .. }, None) = (&ask, &judgement) {
            if !run.line_was_shrunk {
                self.effect(Effect::Judge(operation.clone()));
                return run.awaited = Some(Awaited::Verdict(id, ask));
            }
            judgement =
                Some(Verdict::Deny("the request is too large to be checked".to_owned()).into());
        }
        let settled =
            self.approvals.ask(Asker::Driver(id), ask, judgement, self.now, &mut self.recorder);
        self.reply(run, settled);
    }

    pub(in crate::life) fn reply(&mut self, run: &mut Run, settled: Option<Settled>) {
        let Some(Settled { ask, call_id, reply }) = settled else { return };
        // What a refused connection means is for the program to say.
        if let (Reply::Deny { note, .. }, Asker::Driver(_)) = (&reply, ask) {
            self.turn.deny(call_id, note.as_deref().unwrap_or("Denied by the caller."));
        }
        match ask {
            Asker::Driver(id) => run.drive(|driver, out| driver.reply(id, reply, out)),
            Asker::Sandbox(id) => self.effect(Effect::AnswerKnock(id, reply)),
        }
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

    pub(super) fn mark_delivered(&mut self, mut ids: Vec<MessageId>) {
        if ids.contains(&Mailbox::OWN) {
            self.recorder.notice(self.corrections.notice);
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
            run.cut_short = Some(self.messages_of_turn());
            self.approvals.withdraw_all(&mut self.recorder);
            self.close_turn(TurnOutcome::Error, failure, answer);
            // Some CLIs never recover from a failure, so the next turn gets a new process.
            return Break(Cause::Done);
        }
        self.warn_of_spending();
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

    pub(in crate::life) fn close_turn(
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
