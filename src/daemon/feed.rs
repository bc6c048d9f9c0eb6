//! Following one task's events. Each reader has its own place in the file and nothing is
//! buffered for it, so a slow one delays nobody.

use std::io;

use tokio::sync::watch;

use super::{Entry, entry::State};
use crate::store::{EventReader, StoredEvent};

#[derive(Debug)]
pub struct Feed {
    reader: EventReader,
    changes: watch::Receiver<State>,
    finished: bool,
    deleted: bool,
}

impl Feed {
    pub fn new(entry: &Entry, after: u64) -> Self {
        let reader = EventReader::after(&entry.dir, after);
        Self { reader, changes: entry.watch(), finished: false, deleted: false }
    }

    pub fn seq(&self) -> u64 {
        self.reader.seq()
    }

    /// Whether the task had finished before the last read.
    pub fn finished(&self) -> bool {
        self.finished
    }

    /// The events that are there now.
    pub fn read(&mut self, limit: usize) -> io::Result<Vec<StoredEvent>> {
        let state = self.changes.borrow_and_update();
        let checkpoint = state.record.seq;
        (self.finished, self.deleted) = (state.record.status.is_finished(), state.deleted);
        drop(state);
        if self.deleted { Ok(Vec::new()) } else { self.reader.read(limit, checkpoint) }
    }

    /// Waits until the task has changed since the last read.
    pub async fn changed(&mut self) {
        self.deleted |= self.changes.changed().await.is_err();
    }

    /// Waits for events. Returns none if the task is deleted, or with `until_end`, has finished.
    pub async fn next(&mut self, limit: usize, until_end: bool) -> io::Result<Vec<StoredEvent>> {
        loop {
            let events = self.read(limit)?;
            if !events.is_empty() || self.deleted || (until_end && self.finished) {
                return Ok(events);
            }
            self.changed().await;
        }
    }
}
