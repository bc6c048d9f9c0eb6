//! A record, and the writes that bring the disk up to it. Every event is made here.

use std::collections::BTreeMap;

use crate::{
    driver::{Abilities, OutputKind},
    task::{
        Answer, Command, Event, EventKind, Message, MessageId, MessageState, Outcome, Pointer,
        Price, Problem, Processes, Record, Spec, State, Status, Time, TurnOutcome, Usage, Write,
        text,
    },
};

#[derive(Debug)]
pub struct Recorder {
    record: Record,
    pub now: Time,
    pub spender: Spender,
    /// The turn that events belong to. The record follows with the turn's first event.
    turn: u32,
    /// What events show of each pending message, and whether that is less than the whole.
    texts: BTreeMap<MessageId, (String, bool)>,
    /// The first of the `thinking` events that the last event is one of.
    thinking_since: Option<u64>,
    writes: Vec<Write>,
    unsynced: bool,
    unsaved: bool,
}

/// Whose spending the events tell of. The spec may have moved on to another agent or model.
#[derive(Debug)]
pub struct Spender {
    pub agent: String,
    pub asked_model: Option<String>,
    /// As the CLI names it.
    pub model: Option<String>,
    pub price: Option<Price>,
}

impl Spender {
    fn names(&self) -> (Option<String>, Option<String>) {
        (Some(self.agent.clone()), self.model.clone().or(self.asked_model.clone()))
    }
}

/// How a turn went.
#[derive(Debug, Clone, PartialEq)]
pub struct TurnSummary {
    pub outcome: TurnOutcome,
    pub error: Option<Problem>,
    pub answer: String,
    pub message_ids: Vec<MessageId>,
    pub unsent_ids: Vec<MessageId>,
    pub usage: Usage,
    pub session_usage: Option<Usage>,
}

impl Recorder {
    /// `pending` are the record's pending messages.
    pub fn new(record: Record, pending: &[(MessageId, Message)], now: Time) -> Self {
        let Spec { agent, model: asked_model, .. } = record.spec().clone();
        Self {
            spender: Spender { agent, asked_model, model: None, price: None },
            turn: record.state().turn,
            texts: pending.iter().map(|(id, message)| (*id, shown(message))).collect(),
            record,
            now,
            thinking_since: None,
            writes: Vec::new(),
            unsynced: false,
            unsaved: false,
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn spec(&self) -> &Spec {
        self.record.spec()
    }

    pub fn state(&self) -> &State {
        self.record.state()
    }

    pub fn processes(&mut self) -> &mut Processes {
        self.unsaved = true;
        &mut self.record.processes
    }

    /// The writes since the last call.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// Asks for the events to be durable, unless the new ones are mere output.
    pub fn sync(&mut self) {
        self.writes.extend(std::mem::take(&mut self.unsynced).then_some(Write::Sync));
    }

    /// Asks for the record to be stored, unless only output has come since the last time.
    pub fn save(&mut self) {
        self.writes.extend(std::mem::take(&mut self.unsaved).then_some(Write::Record));
    }

    pub fn finish(mut self) -> (Record, Vec<Write>) {
        self.save();
        (self.record, self.writes)
    }

    pub fn emit(&mut self, kind: EventKind) {
        let event = self.apply(kind);
        self.writes.push(Write::Event(event));
    }

    /// Emits text that is in `stdout.jsonl` already.
    pub fn emit_text_at(&mut self, pointer: Pointer) {
        let event = self.apply(EventKind::Text { text: String::new() });
        self.writes.push(Write::TextAt(event, pointer));
    }

    pub fn emit_thinking(&mut self, text: String) {
        let first_seq = self.thinking_since;
        self.emit(EventKind::Thinking { text, first_seq });
        self.thinking_since = first_seq.or(Some(self.record.seq()));
    }

    fn apply(&mut self, kind: EventKind) -> Event {
        self.thinking_since = None;
        if !kind.is_output() || self.turn != self.state().turn {
            (self.unsynced, self.unsaved) = (true, true);
        }
        let event = Event { seq: self.record.seq() + 1, time: self.now, turn: self.turn, kind };
        self.record.apply(&event);
        event
    }

    pub fn notice(&mut self, text: &str) {
        self.emit(EventKind::Notice { text: text::plain(text::head(text, 2000)), output: None });
    }

    /// Adds a warning, once.
    pub fn warn(&mut self, text: String) {
        if self.state().lacks_warning(&text) {
            self.emit(EventKind::Warning { text });
        }
    }

    pub fn set_status(&mut self, status: Status) {
        if self.record.status() != status || self.state().outcome.is_some() {
            self.announce(status);
        }
    }

    pub fn announce(&mut self, status: Status) {
        self.emit(EventKind::Status { status, reason: None, error: None });
    }

    /// Announces the end. No process of the task may be left.
    pub fn announce_end(&mut self, outcome: Outcome) {
        let (status, reason, error) = outcome.into_parts();
        self.emit(EventKind::Status { status, reason, error });
    }

    /// Counts a command as read, and does the part that needs no keeper.
    pub fn take_command(&mut self, number: u64, command: &Command) {
        (self.record.inbox_seen, self.unsaved) = (number, true);
        // It was posted about a live task, whose end stays its last event.
        let too_late = self.record.status().is_finished();
        match command {
            Command::Message(message) => self.accept(number, message),
            Command::Settings(change) => self.emit(EventKind::Settings(change.clone())),
            Command::Warning { text } if !too_late => self.warn(text.clone()),
            Command::Unknown => self.notice(&format!("Skipped unreadable command {number}")),
            Command::Warning { .. }
            | Command::Answer(_)
            | Command::Stop { .. }
            | Command::Ceilings { .. } => {}
        }
    }

    pub fn accept(&mut self, message_id: MessageId, message: &Message) {
        let (text, truncated) = shown(message);
        self.texts.insert(message_id, (text.clone(), truncated));
        let (state, metadata) = (MessageState::Accepted, message.metadata.clone());
        self.emit(EventKind::Message {
            message_id,
            state,
            text,
            truncated,
            unsent: false,
            metadata,
        });
    }

    pub fn mark_delivered(&mut self, ids: &[MessageId]) {
        ids.iter().for_each(|id| self.mark(*id, MessageState::Delivered, false));
    }

    /// With `unsent`, the next message takes these along.
    pub fn mark_dropped(&mut self, ids: &[MessageId], unsent: bool) {
        ids.iter().for_each(|id| self.mark(*id, MessageState::Dropped, unsent));
    }

    fn mark(&mut self, message_id: MessageId, state: MessageState, unsent: bool) {
        // A delivered message stays so, whatever becomes of it when its turn starts over.
        if !self.state().pending.contains(&message_id) {
            return;
        }
        let (text, truncated) = self.texts.remove(&message_id).unwrap_or_default();
        self.emit(EventKind::Message {
            message_id,
            state,
            text,
            truncated,
            unsent,
            metadata: None,
        });
    }

    pub fn withdraw_requests(&mut self) {
        while let Some(request) = self.state().requests.first() {
            self.emit(EventKind::Answer(Answer::blank(request.request_id, Answer::BY_AGENT)));
        }
    }

    pub fn in_turn(&self) -> bool {
        self.turn > self.state().final_turn.unwrap_or(0)
    }

    pub fn begin_turn(&mut self) {
        self.turn += 1;
        self.set_status(Status::Running);
    }

    pub fn spend_outside_turn(&mut self, usage: Usage, session_usage: Option<Usage>) {
        if !(usage.is_empty() && self.state().turn_usage.is_empty()) {
            let (agent, model) = self.spender.names();
            self.emit(EventKind::Usage { usage, session_usage, agent, model });
        }
    }

    /// Puts the answer in place, then announces it.
    pub fn end_turn(&mut self, turn: TurnSummary) {
        let TurnSummary {
            outcome,
            error,
            answer: whole,
            message_ids,
            unsent_ids,
            usage,
            session_usage,
        } = turn;
        let cut = match Abilities::of(self.spec().protocol).output {
            OutputKind::Plain => text::tail,
            OutputKind::Json | OutputKind::Terminal => text::head,
        };
        let answer = cut(&whole, EventKind::TEXT_BYTES).to_owned();
        let truncated = answer.len() < whole.len();
        self.writes.push(Write::Answer { turn: self.turn, text: whole });
        let (agent, model) = self.spender.names();
        self.emit(EventKind::TurnEnd {
            outcome,
            answer,
            truncated,
            message_ids,
            unsent_ids,
            usage,
            session_usage,
            agent,
            model,
            error,
        });
    }
}

fn shown(message: &Message) -> (String, bool) {
    let text = text::head(&message.text, EventKind::TEXT_BYTES);
    (text.to_owned(), text.len() < message.text.len())
}
