//! The README's promises, held against what really happened.

use std::time::Duration;

use super::{
    GRACE, World,
    agent::{Agent, Kind, Told},
};
use crate::{
    driver::{Action, Reply},
    life::Effect,
    task::{
        Answer, Command, Decision, Event, EventKind, MessageId, MessageState, Outcome, Reason,
        ScriptState, Status, TurnOutcome, Write,
    },
};

/// The grace period, then a count of changes that hangs and ignores SIGTERM.
const LONGEST_STOP: Duration = GRACE.saturating_add(Duration::from_secs(4));

/// What only the simulation knows.
#[derive(Debug, Default)]
pub struct Truth {
    /// The messages that reached the model, and the turns that succeeded, in processes that ended.
    seen: Vec<MessageId>,
    /// Those that may be seen again: of a refused session, or of a turn that an outage cut short.
    pub repeatable: Vec<MessageId>,
    successes: usize,
    outages: usize,
    /// The output tokens that keepers have been told of.
    spent: u64,
    /// No keeper dies, and no write fails.
    is_faultless: bool,
    /// How many commands had been posted when the task was last reported as finished.
    finished_after: usize,
    /// A keeper has heard a stop. That of a shutdown is in no inbox.
    pub heard_stop: bool,
    pub allowed_by_policy: Vec<String>,
}

impl Truth {
    pub fn new(is_faultless: bool) -> Self {
        Self { is_faultless, ..Self::default() }
    }

    pub fn note_read(&mut self, line: &[Action]) {
        if let [Action::Spent(usage)] = line {
            self.spent += usage.output_tokens.unwrap();
        }
    }

    pub fn note_end_of(&mut self, agent: Option<Agent>) {
        let Agent { seen, refused, successes, outages, .. } = agent.unwrap_or_default();
        self.seen.extend(seen.iter().filter(|id| !self.repeatable.contains(id)));
        if refused {
            self.repeatable.extend(seen);
        }
        self.successes += successes;
        self.outages += outages;
    }
}

fn is_message(event: &Event, id: MessageId, wanted: MessageState) -> bool {
    matches!(event.kind, EventKind::Message { message_id, state, .. } if (message_id, state) == (id, wanted))
}

impl World {
    pub fn check_promises(&mut self) {
        let Some(keeper) = &self.keeper else {
            if self.daemon.settled && self.daemon.shown.status().is_finished() {
                self.truth.finished_after = self.disk.inbox.len();
            }
            return;
        };
        let stopping = keeper.stopped_at.map_or(Duration::ZERO, |at| self.now.instant - at);
        assert!(stopping <= LONGEST_STOP, "a stop is always heard");
        let new = keeper.agent.iter().flat_map(|agent| &agent.seen);
        let seen =
            self.truth.seen.iter().chain(new.filter(|id| !self.truth.repeatable.contains(id)));
        assert!(seen.is_sorted_by(|a, b| a < b), "no message is delivered twice, or out of order");
    }

    /// Before the effect is performed.
    pub fn check_effect(&self, effect: &Effect) {
        let Some(keeper) = &self.keeper else { return };
        let durable = &self.disk.events[..self.disk.synced];
        let nothing_runs = keeper.agent.is_none() && keeper.helper.is_none();
        match effect {
            Effect::Store(Write::Event(Event {
                kind: EventKind::Status { status, .. }, ..
            })) => {
                assert!(
                    !status.is_finished() || nothing_runs,
                    "a finished task has no process left"
                );
            }
            Effect::Spawn(_) | Effect::Prepare | Effect::RunScript(_) => {
                let mut since = self.disk.inbox[self.truth.finished_after..].iter();
                assert!(
                    since.any(|it| matches!(it, Command::Message(_))),
                    "what was reported as finished never runs"
                );
                assert!(nothing_runs && keeper.stopped_at.is_none(), "nothing starts after a stop");
                let setup = durable.iter().rev().find_map(|event| match event.kind {
                    EventKind::Setup { state, .. } => Some(state),
                    _ => None,
                });
                let is_bare =
                    self.disk.blank.spec().setup.is_some() && setup != Some(ScriptState::Passed);
                assert!(!(is_bare && matches!(effect, Effect::Spawn(_))), "the setup comes first");
                let record = self.disk.caught_up();
                let is_spent = record
                    .spec()
                    .budget
                    .tokens
                    .is_some_and(|limit| record.state().usage.tokens() >= limit);
                assert!(
                    !(is_spent && matches!(effect, Effect::Spawn(_))),
                    "a spent budget starts no CLI"
                );
            }
            Effect::CountChanges if self.disk.blank.spec().check.is_none() => {
                let is_outcome = |it: &Event| matches!(it.kind, EventKind::Outcome(_));
                let is_lagging = durable.len() < self.disk.events.len() || !keeper.all_written();
                let goes_on = self.disk.caught_up().state().resumes.is_some();
                assert!(
                    is_lagging || goes_on || durable.last().is_some_and(is_outcome),
                    "the outcome is stored before changes are counted"
                );
            }
            Effect::AnswerKnock(id, Reply::Allow) => {
                let host = format!("host{id}:443");
                let is_about = |answer: &Answer| {
                    durable.iter().any(|event| {
                        matches!(&event.kind, EventKind::Request(it)
                        if it.request_id == answer.request_id && it.detail == host)
                    })
                };
                let allows = |event: &Event| {
                    matches!(&event.kind, EventKind::Answer(it)
                    if it.decision == Some(Decision::Allow) && is_about(it))
                };
                assert!(durable.iter().any(allows), "only the caller opens the sandbox");
            }
            Effect::WriteStdin(bytes) => {
                self.check_told(serde_json::from_slice(bytes).unwrap(), durable)
            }
            _ => {}
        }
    }

    /// What the CLI is told is on disk first, or a crash could repeat or hide it.
    fn check_told(&self, told: Told, durable: &[Event]) {
        match told {
            Told::Prompt(_, messages) => {
                let status = durable.iter().rev().find_map(|event| match event.kind {
                    EventKind::Status { status, .. } => Some(status),
                    _ => None,
                });
                assert!(status.is_some_and(Status::is_live), "a restart would run it again");
                for id in &messages {
                    assert!(durable.iter().any(|event| is_message(
                        event,
                        *id,
                        MessageState::Accepted
                    )));
                }
                self.check_nothing_is_left_out(&messages, durable);
            }
            Told::Reply { ask, allowed: true } => {
                let allows = |it: &Event| matches!(&it.kind, EventKind::Answer(it) if it.decision == Some(Decision::Allow));
                let by_policy = self.truth.allowed_by_policy.contains(&ask.to_string());
                assert!(
                    by_policy || durable.iter().any(allows),
                    "only the policy or the caller allows"
                );
            }
            Told::Reply { .. } | Told::Interrupt | Told::Leave => {}
        }
    }

    /// A task that failed as `spawn` before the agent saw anything loses no prompt by that.
    fn check_nothing_is_left_out(&self, messages: &[MessageId], durable: &[Event]) {
        let mut reasons = durable.iter().filter_map(|event| match event.kind {
            EventKind::Status { status, reason, .. } if status.is_finished() => Some(reason),
            _ => None,
        });
        let only_failed_to_spawn =
            reasons.clone().count() > 0 && reasons.all(|it| it == Some(Reason::Spawn));
        let never_ran = durable.iter().all(|event| {
            !matches!(event.kind, EventKind::Message { state: MessageState::Delivered, .. } | EventKind::Session { .. })
                && !matches!(&event.kind, EventKind::TurnEnd { outcome, error, .. }
                    if *outcome != TurnOutcome::Error || error.as_ref().is_none_or(|it| it.message != "it cannot run"))
        });
        let is_first =
            self.keeper.iter().flat_map(|keeper| &keeper.agent).all(Agent::is_unprompted);
        let was_stopped = self.truth.heard_stop
            || self.disk.inbox.iter().any(|it| matches!(it, Command::Stop { .. }));
        if only_failed_to_spawn
            && never_ran
            && is_first
            && !was_stopped
            && self.kind != Kind::Script
        {
            assert_eq!(messages[0], 1, "the prompt that never reached the agent goes along");
        }
    }

    /// The state is made by the events alone, so a writer that dies loses nothing that they say.
    pub fn check_checkpoint(&self) {
        let (mut replayed, stored) = (self.disk.blank.clone(), &self.disk.checkpoint);
        self.disk.events.iter().for_each(|event| replayed.apply(event));
        assert_eq!((replayed.spec(), replayed.state()), (stored.spec(), stored.state()));
    }

    pub fn check_the_whole_story(&self) {
        let (events, truth) = (&self.disk.events, &self.truth);
        assert!(events.iter().zip(1..).all(|(event, seq)| event.seq == seq), "events have no gaps");
        assert!(truth.seen.is_sorted_by(|a, b| a < b), "no message is delivered twice");
        for (id, command) in (1..).zip(&self.disk.inbox) {
            let Command::Message(message) = command else { continue };
            let count = |state| events.iter().filter(|event| is_message(event, id, state)).count();
            let (delivered, dropped) =
                (count(MessageState::Delivered), count(MessageState::Dropped));
            assert_eq!(
                (count(MessageState::Accepted), delivered + dropped),
                (1, 1),
                "message {id} is accounted for"
            );
            let has_receipt = !self.kind.abilities().one_shot && !message.may_answer;
            assert!(
                delivered == 0 || !has_receipt || truth.seen.contains(&id),
                "message {id} was not seen"
            );
        }
        self.check_outcomes();
        self.check_spending();
    }

    /// The ledger is made of these events.
    fn check_spending(&self) {
        let charged = self.disk.events.iter().filter_map(|event| match event.kind {
            EventKind::TurnEnd { usage, .. } | EventKind::Usage { usage, .. } => {
                usage.output_tokens
            }
            _ => None,
        });
        let (charged, truth) = (charged.sum::<u64>(), &self.truth);
        assert!(charged <= truth.spent, "nothing is charged twice");
        assert!(charged == truth.spent || !truth.is_faultless, "all that was spent is charged");
        assert_eq!(self.disk.caught_up().state().turn_usage.tokens(), 0, "no charge is left open");
    }

    fn check_outcomes(&self) {
        let mut record = self.disk.blank.clone();
        let (mut last_turn, mut successes, mut dropped_since_outcome) = (None, 0, false);
        let mut outages = 0;
        for event in &self.disk.events {
            let state = record.state();
            match &event.kind {
                EventKind::TurnEnd { outcome, .. } => {
                    assert!(state.final_turn < Some(event.turn), "a turn ends once");
                    successes += usize::from(*outcome == TurnOutcome::Success);
                    last_turn = Some(*outcome);
                }
                EventKind::Outcome(_) => dropped_since_outcome = false,
                EventKind::Outage { .. } => outages += 1,
                EventKind::Message { state: MessageState::Dropped, .. } => {
                    dropped_since_outcome = true
                }
                EventKind::Status { status, reason, .. } if status.is_finished() => {
                    assert!(!state.in_turn() && state.requests.is_empty(), "nothing is left open");
                    let went_well =
                        matches!(last_turn, Some(TurnOutcome::Success | TurnOutcome::Interrupted));
                    assert!(*status != Status::Success || went_well, "a failure is never success");
                    let is_checked = state.check.as_ref().is_some_and(|it| {
                        it.state == ScriptState::Passed
                            || it.output == "the task has changed no file"
                    });
                    let needs_check = *status == Status::Success && record.spec().check.is_some();
                    assert!(!needs_check || is_checked, "only work that was checked succeeds");
                    let stored_success = state.outcome.as_deref() == Some(&Outcome::Success);
                    let overturned = *status != Status::Success && *reason != Some(Reason::Storage);
                    assert!(
                        !(stored_success && overturned) || dropped_since_outcome,
                        "work that succeeded stays so"
                    );
                }
                _ => {}
            }
            record.apply(event);
        }
        assert!(successes <= self.truth.successes, "no success is made up");
        assert!(outages <= self.truth.outages, "a failure of the work is no outage");
    }
}
