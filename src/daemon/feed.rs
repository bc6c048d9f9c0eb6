//! Following one task's events. Each reader has its own place in the file and nothing is
//! buffered for it, so a slow one delays nobody.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Daemon, Entry, entry::EntryState};
use crate::{
    api::Refusal,
    store::{Batch, EventReader, StoredEvent},
};

pub struct Feed {
    daemon: Arc<Daemon>,
    entry: Arc<Entry>,
    reader: EventReader,
    changes: watch::Receiver<EntryState>,
    finished: bool,
    deleted: bool,
}

impl Feed {
    pub fn new(daemon: &Arc<Daemon>, entry: &Arc<Entry>, after: u64) -> Self {
        let (daemon, entry, changes) = (daemon.clone(), entry.clone(), entry.watch());
        let reader = EventReader::after(&entry.dir, after);
        Self { daemon, entry, reader, changes, finished: false, deleted: false }
    }

    pub fn seq(&self) -> u64 {
        self.reader.seq()
    }

    /// The events that are there now. Cancelling it loses none.
    pub async fn read(&mut self, batch: Batch) -> Result<Vec<StoredEvent>, Refusal> {
        let look = |state: &EntryState| (state.record.seq(), state.is_finished(), state.deleted);
        let checkpoint;
        (checkpoint, self.finished, self.deleted) = look(&self.changes.borrow_and_update());
        if self.deleted {
            return Ok(Vec::new());
        }
        let mut reader = self.reader.clone();
        let read = move |_: &Arc<Daemon>| Ok((reader.read(batch, checkpoint)?, reader));
        let events;
        (events, self.reader) = self.daemon.read(read).await?;
        events.last().inspect(|last| self.entry.note_read(last.seq));
        Ok(events)
    }

    /// Waits for events. Returns none if the task is deleted, or with `until_end`, has finished.
    pub async fn next(
        &mut self,
        batch: Batch,
        until_end: bool,
    ) -> Result<Vec<StoredEvent>, Refusal> {
        loop {
            let events = self.read(batch).await?;
            if !events.is_empty() || self.deleted || (until_end && self.finished) {
                return Ok(events);
            }
            self.deleted |= self.changes.changed().await.is_err();
        }
    }
}
