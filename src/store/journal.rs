//! The one writer of a task's events, record and answers.
//!
//! Events are synced first, and the record is a checkpoint of them. So a writer may die anywhere,
//! and the next one catches up by applying the events after the record's `seq`.

use std::io::{self, Write as _};

use fs_err::{self as fs, File};

use super::{Batch, EventReader, RecordError, TaskDir, durable, open_for_append, pointer};
use crate::task::{Command, Event, EventKind, Message, Record, Write};

#[derive(Debug)]
pub struct Journal {
    dir: TaskDir,
    events: File,
    /// Kept after a failed write, so that trying again leaves no gap.
    unwritten: Vec<u8>,
    /// The length of the events when they were opened.
    opened_at: u64,
    unsynced: bool,
    record_due: bool,
}

impl Journal {
    /// Returns the record too, caught up with the events. The caller holds the task's lock for as
    /// long as the journal lives.
    pub fn open(dir: &TaskDir) -> io::Result<(Self, Record)> {
        let (mut record, origin) = dir.read_record_and_origin()?;
        if record.spec().is_from_later_release() {
            return Err(RecordError::LaterName.into());
        }
        let (mut journal, checkpoint) = (Self::begin(dir)?, record.seq());
        catch_up(dir, &mut record)?;
        journal.unsynced = record.seq() != checkpoint;
        journal.record_due = journal.unsynced || origin.is_some();
        Ok((journal, record))
    }

    fn begin(dir: &TaskDir) -> io::Result<Self> {
        let events = open_for_append(&dir.file(TaskDir::EVENTS))?;
        let (dir, unwritten, opened_at) = (dir.clone(), Vec::new(), events.metadata()?.len());
        Ok(Self { dir, events, unwritten, opened_at, unsynced: false, record_due: false })
    }

    /// Fills a new directory, which nobody else sees yet, with a queued task.
    pub fn create(
        dir: &TaskDir,
        record: &Record,
        writes: Vec<Write>,
        first: Message,
    ) -> io::Result<()> {
        let mut journal = Self::begin(dir)?;
        writes.into_iter().try_for_each(|write| journal.perform(write))?;
        journal.write_events()?;
        durable::create_private_dir(&dir.file(TaskDir::INBOX))?;
        // Now, so that the task can be stopped when no inode is left.
        dir.try_lock()?;
        durable::sync_together(&[
            durable::write(&dir.file(TaskDir::PROMPT), first.text.as_bytes())?,
            durable::write(&dir.command_path(1), &serde_json::to_vec(&Command::Message(first))?)?,
            durable::write(&dir.file(TaskDir::RECORD), &pretty(record)?)?,
            journal.events,
            File::open(dir.file(TaskDir::INBOX))?,
            File::open(dir.path())?,
        ])
    }

    /// [`Write::Record`] waits for [`Self::commit`], so that many are done as one.
    pub fn perform(&mut self, write: Write) -> io::Result<()> {
        match write {
            Write::Event(event) => self.append(&event)?,
            Write::TextAt(event, text) => {
                self.append(&event)?;
                pointer::append(text, &mut self.unwritten);
            }
            Write::Answer { turn, text } => self.store_answer(turn, &text)?,
            Write::Sync => self.sync_events()?,
            Write::Record => self.record_due = true,
        }
        Ok(())
    }

    fn append(&mut self, event: &Event) -> io::Result<()> {
        if matches!(event.kind, EventKind::Status { status, .. } if status.is_finished()) {
            // A task that never had a turn has an empty answer, if there is room for one.
            let _ = durable::private().append(true).open(self.dir.file(TaskDir::FINAL));
        }
        serde_json::to_writer(&mut self.unwritten, event)?;
        self.unwritten.push(b'\n');
        Ok(())
    }

    fn store_answer(&self, turn: u32, answer: &str) -> io::Result<()> {
        let (kept, last) = (self.dir.answer(turn), self.dir.file(TaskDir::FINAL));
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

    /// Lets readers see the events so far, without syncing them.
    pub fn write_events(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let count = self.events.write(&self.unwritten)?;
            self.unwritten.drain(..count);
            self.unsynced = true;
        }
        self.unwritten.shrink_to(4 * EventKind::TEXT_BYTES);
        Ok(())
    }

    /// Makes the events durable. That alone makes them true: the record can follow later.
    pub fn sync_events(&mut self) -> io::Result<()> {
        self.write_events()?;
        if self.unsynced {
            self.events.sync_data()?;
            self.unsynced = false;
        }
        Ok(())
    }

    /// Takes back all events since the journal was opened. No commit may have succeeded.
    pub fn roll_back(self) {
        let _ = self.events.set_len(self.opened_at).and_then(|()| self.events.sync_data());
    }

    /// Writes what is due. Mere output is not synced; anything else is, with `record`.
    pub fn commit(&mut self, record: &Record) -> io::Result<()> {
        if !self.record_due {
            return self.write_events();
        }
        self.sync_events()?;
        let dir = durable::put_in_place(&self.dir.file(TaskDir::RECORD), &pretty(record)?)?;
        // The record is out, and the events would restore it, so it is too late to fail.
        let _ = dir.sync_all();
        self.record_due = false;
        Ok(())
    }
}

fn catch_up(dir: &TaskDir, record: &mut Record) -> io::Result<()> {
    let mut last = None;
    dir.open_events()?.backwards(0, |line| {
        last = line.header();
        last.is_none()
    })?;
    let Some(last) = last.filter(|last| last.seq > record.seq()) else { return Ok(()) };
    let batch = Batch { events: 64, bytes: 1, kinds: EventKind::changes_record, whole: true };
    let mut reader = EventReader::after(dir, record.seq());
    while let events @ [_, ..] = &reader.read(batch, u64::MAX)?[..] {
        events.iter().filter_map(|stored| stored.parse()).for_each(|event| record.apply(&event));
    }
    // Output, and what a later release wrote, only move the record along.
    if last.seq > record.seq() {
        let (seq, time, turn) = (last.seq, last.time, last.turn);
        record.apply(&Event { seq, time, turn, kind: EventKind::Unknown });
    }
    Ok(())
}

fn pretty(record: &Record) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(record)?;
    bytes.push(b'\n');
    Ok(bytes)
}
