//! The one writer of a task's events, record and answers.
//!
//! Events are the truth and are synced first; the record is a checkpoint of them. So a writer
//! may die anywhere, and the next one catches up by applying the events after the record's `seq`.

use std::{
    fs::{self, File},
    io::{self, Write},
};

use super::{EventReader, Pointer, TaskDir, durable, open_for_append};
use crate::task::{
    Answer, Command, Event, EventKind, Message, MessageId, MessageState, Outcome, Problem,
    Protocol, Record, Status, Time, TurnOutcome, Usage, text,
};

#[derive(Debug)]
pub struct Journal {
    dir: TaskDir,
    record: Record,
    events: File,
    /// Kept after a failed write, so that trying again leaves no gap.
    unwritten: Vec<u8>,
    /// The length of the events when they were opened.
    opened_at: u64,
    unsynced: bool,
    unsaved: bool,
}

/// How a turn went.
#[derive(Debug, Clone, PartialEq)]
pub struct TurnSummary {
    pub outcome: TurnOutcome,
    pub error: Option<Problem>,
    pub answer: String,
    pub message_ids: Vec<MessageId>,
    pub usage: Usage,
}

impl TurnSummary {
    /// How much of the end of its text a turn keeps, if the CLI names no answer.
    pub const ANSWER_BYTES: usize = 1024 * 1024;
}

impl Journal {
    /// The caller holds the task's lock for as long as the journal lives.
    pub fn open(dir: &TaskDir) -> io::Result<Self> {
        let mut journal = Self::begin(dir, dir.read_record()?)?;
        let checkpoint = journal.record.seq;
        EventReader::after(dir, checkpoint).for_each(|stored| match stored.parse() {
            Some(event) => journal.record.apply(&event),
            None => journal.record.seq = stored.seq,
        })?;
        journal.unsaved = journal.record.seq != checkpoint;
        journal.unsynced = journal.unsaved;
        Ok(journal)
    }

    fn begin(dir: &TaskDir, record: Record) -> io::Result<Self> {
        let events = open_for_append(&dir.file(TaskDir::EVENTS))?;
        let (unwritten, opened_at) = (Vec::new(), events.metadata()?.len());
        Ok(Self {
            dir: dir.clone(),
            record,
            events,
            unwritten,
            opened_at,
            unsynced: false,
            unsaved: false,
        })
    }

    /// Fills a new directory, which nobody else sees yet, with a queued task. Returns its record.
    pub fn create(dir: &TaskDir, record: Record, first: Message) -> io::Result<Record> {
        let mut journal = Self::begin(dir, record)?;
        journal.accept(1, &first);
        journal.set_status(Status::Queued);
        journal.write_events()?;
        durable::create_private_dir(&dir.file(TaskDir::INBOX))?;
        let files = [
            durable::write(&dir.file(TaskDir::PROMPT), first.text.as_bytes())?,
            durable::write(&dir.command_path(1), &serde_json::to_vec(&Command::Message(first))?)?,
            durable::write(&dir.file(TaskDir::RECORD), &journal.record_bytes()?)?,
            journal.events,
            File::open(dir.file(TaskDir::INBOX))?,
            File::open(dir.path())?,
        ];
        durable::sync_together(&files)?;
        Ok(journal.record)
    }

    pub fn dir(&self) -> &TaskDir {
        &self.dir
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn into_record(self) -> Record {
        self.record
    }

    /// For the fields that no event sets.
    pub fn record_mut(&mut self) -> &mut Record {
        self.unsaved = true;
        &mut self.record
    }

    /// Nothing is written until [`Self::commit`].
    pub fn emit(&mut self, kind: EventKind) {
        self.unsaved |= !kind.is_output();
        let (seq, turn) = (self.record.seq + 1, self.record.turn);
        let event = Event { seq, time: Time::now(), turn, kind };
        self.record.apply(&event);
        serde_json::to_writer(&mut self.unwritten, &event).expect("events are plain data");
        self.unwritten.push(b'\n');
    }

    /// Emits text that is in `stdout.jsonl` already.
    pub fn emit_text_at(&mut self, pointer: Pointer) {
        self.emit(EventKind::Text { text: String::new() });
        pointer.append_to(&mut self.unwritten);
    }

    pub fn notice(&mut self, text: &str) {
        self.emit(EventKind::Notice { text: text::plain(text::head(text, 2000)) });
    }

    pub fn set_status(&mut self, status: Status) {
        self.emit(EventKind::Status { status, reason: None, error: None });
    }

    /// Reads the next command in the inbox, and counts it as seen.
    pub fn take_command(&mut self) -> io::Result<Option<(u64, Command)>> {
        let number = self.record.inbox_seen + 1;
        let Some(command) = self.dir.command(number)? else { return Ok(None) };
        self.record_mut().inbox_seen = number;
        match &command {
            Command::Message(message) => self.accept(number, message),
            Command::Warning { text } => self.record.warn(text.clone()),
            Command::Unknown => self.notice(&format!("Skipped unreadable command {number}")),
            Command::Answer(_) | Command::Stop { .. } => {}
        }
        Ok(Some((number, command)))
    }

    fn accept(&mut self, id: MessageId, message: &Message) {
        if let Some(metadata) = &message.metadata {
            self.record.metadata.clone_from(metadata);
        }
        self.message_event(id, MessageState::Accepted, &message.text);
    }

    /// Reports a pending message as delivered or dropped.
    pub fn settle_message(&mut self, id: MessageId, state: MessageState) {
        let text = self.dir.message(id).map(|message| message.text).unwrap_or_default();
        self.message_event(id, state, &text);
    }

    fn message_event(&mut self, message_id: MessageId, state: MessageState, whole: &str) {
        let text = text::head(whole, EventKind::TEXT_BYTES).to_owned();
        let truncated = text.len() < whole.len();
        self.emit(EventKind::Message { message_id, state, text, truncated });
    }

    pub fn drop_pending(&mut self) {
        for id in self.record.pending.clone() {
            self.settle_message(id, MessageState::Dropped);
        }
    }

    pub fn withdraw_requests(&mut self) {
        while let Some(request) = self.record.requests.first() {
            self.emit(EventKind::Answer(Answer::blank(request.request_id, Answer::BY_AGENT)));
        }
    }

    /// Puts the answer in place, then announces it. The turn ends even if that write fails.
    pub fn end_turn(&mut self, turn: TurnSummary) -> io::Result<()> {
        let TurnSummary { outcome, error, answer: whole, message_ids, usage } = turn;
        let stored = self.store_answer(&whole);
        let cut = if self.record.protocol == Protocol::Text { text::tail } else { text::head };
        let answer = cut(&whole, EventKind::TEXT_BYTES).to_owned();
        let truncated = answer.len() < whole.len();
        self.emit(EventKind::TurnEnd { outcome, answer, truncated, message_ids, usage, error });
        stored
    }

    fn store_answer(&self, answer: &str) -> io::Result<()> {
        let (kept, last) = (self.dir.answer(self.record.turn), self.dir.file(TaskDir::FINAL));
        if let Some(turns) = kept.parent().filter(|turns| !turns.exists()) {
            fs::create_dir(turns)?;
        }
        durable::replace(&kept, answer.as_bytes())?;
        let draft = last.with_added_extension("tmp");
        let _ = fs::remove_file(&draft);
        match fs::hard_link(&kept, &draft) {
            Ok(()) => fs::rename(draft, last),
            Err(_) => durable::replace(&last, answer.as_bytes()),
        }
    }

    /// Announces the end. No process of the task may be left.
    pub fn finish(&mut self, outcome: Outcome) {
        // A task that never had a turn has an empty answer, if there is room for one.
        let _ = durable::private().append(true).open(self.dir.file(TaskDir::FINAL));
        let (status, reason, error) = outcome.into_parts();
        self.emit(EventKind::Status { status, reason, error });
    }

    fn write_events(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let count = self.events.write(&self.unwritten)?;
            self.unwritten.drain(..count);
            self.unsynced = true;
        }
        self.unwritten.shrink_to(4 * EventKind::TEXT_BYTES);
        Ok(())
    }

    /// Makes the events durable. That alone records an intent: the record can follow later.
    pub fn sync_events(&mut self) -> io::Result<()> {
        self.write_events()?;
        if self.unsynced {
            self.events.sync_data()?;
            self.unsynced = false;
        }
        Ok(())
    }

    fn record_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec_pretty(&self.record)?;
        bytes.push(b'\n');
        Ok(bytes)
    }

    /// Takes back all events since the journal was opened, after its only commit has failed.
    pub fn roll_back(&self) {
        let _ = self.events.set_len(self.opened_at);
    }

    /// Writes what was emitted. Mere output is not synced; anything else is, with a new record.
    pub fn commit(&mut self) -> io::Result<()> {
        if !self.unsaved {
            return self.write_events();
        }
        self.sync_events()?;
        durable::replace(&self.dir.file(TaskDir::RECORD), &self.record_bytes()?)?;
        self.unsaved = false;
        Ok(())
    }
}
