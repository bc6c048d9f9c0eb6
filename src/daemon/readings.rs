//! What has been read of each task's events, so that the next status goes on from there.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use super::{Entry, entry::EntryState, lock};
use crate::{store::Progress, task::TaskId};

/// When the readings take more, all are forgotten. Each can be made again.
const MOST_BYTES: usize = 8 * 1024 * 1024;
/// A finished task's reading is kept only if it took more bytes of events than this.
const WORTH_KEEPING: u64 = 32 * 1024;

#[derive(Debug, Default)]
pub struct Readings(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    /// By task and size of tail, with the version of the task that was read.
    by_task: BTreeMap<(TaskId, usize), (u64, Arc<Progress>)>,
    bytes: usize,
}

impl Readings {
    /// The last reading, if nothing has happened since.
    pub fn current(&self, entry: &Entry, tail_bytes: usize) -> Option<Arc<Progress>> {
        let (version, progress) = lock(&self.0).by_task.get(&(entry.id, tail_bytes)).cloned()?;
        entry.is_current(version, progress.seq).then_some(progress)
    }

    /// Reads the events that have come since the last reading. Blocks.
    pub fn read(
        &self,
        entry: &Entry,
        state: &EntryState,
        tail_bytes: usize,
    ) -> io::Result<Arc<Progress>> {
        let key = (entry.id, tail_bytes);
        let earlier = lock(&self.0).by_task.get(&key).cloned();
        // One that was made for a later state may show what this state's record does not.
        let earlier = earlier.filter(|(version, _)| *version <= state.version).map(|(_, it)| it);
        let progress =
            Arc::new(Progress::read(&entry.dir, &state.record, tail_bytes, earlier.as_deref())?);
        entry.note_read(progress.seq);
        if state.keeper.is_some() || earlier.is_some() || progress.cost > WORTH_KEEPING {
            lock(&self.0).insert(key, state.version, progress.clone());
        }
        Ok(progress)
    }

    pub fn forget(&self, id: TaskId) {
        let kept = &mut *lock(&self.0);
        let forgotten = kept.by_task.extract_if((id, 0)..=(id, usize::MAX), |_, _| true);
        kept.bytes -= forgotten.map(|(_, (_, progress))| size(&progress)).sum::<usize>();
    }
}

impl Kept {
    fn insert(&mut self, key: (TaskId, usize), version: u64, progress: Arc<Progress>) {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += size(&progress);
        let replaced = self.by_task.insert(key, (version, progress));
        self.bytes -= replaced.map_or(0, |(_, progress)| size(&progress));
    }
}

fn size(progress: &Progress) -> usize {
    progress.tail.text.len() + 512
}
