//! Reading `events.jsonl` from any `seq`, while it is being written, at a cost that does not
//! depend on its length.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
};

use super::{
    Pointer, TaskDir,
    lines::{Backwards, line_start, read_range},
};
use crate::task::{Event, EventKind};

/// An event as it is stored, so that fields and types of a later release pass through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredEvent {
    pub seq: u64,
    pub json: String,
}

impl StoredEvent {
    fn from_line(line: Vec<u8>, dir: &TaskDir) -> Option<Self> {
        let (seq, json) = (seq_of(&line)?, String::from_utf8(line).ok()?);
        Some(Self { seq, json: Pointer::follow(&json, dir).unwrap_or(json) })
    }

    /// Its `type`. Only `seq`, `time` and `turn` come before that.
    pub fn kind(&self) -> &str {
        let rest = self.json.split_once(r#""type":""#).map_or("", |(_, rest)| rest);
        rest.split('"').next().unwrap_or_default()
    }

    /// Whether a record that has got to `checkpoint` does not show this event's effect yet.
    pub fn outruns(&self, checkpoint: u64) -> bool {
        self.seq > checkpoint && EventKind::changes_record(self.kind())
    }

    pub fn parse(&self) -> Option<Event> {
        serde_json::from_str(&self.json).ok()
    }
}

fn seq_of(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(br#"{"seq":"#)?.split(|byte| *byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// A position in a task's events. It holds no descriptor, so thousands can wait at once.
#[derive(Debug, Clone)]
pub struct EventReader {
    dir: TaskDir,
    seq: u64,
    offset: Option<u64>,
}

impl EventReader {
    const BATCH_BYTES: usize = 1024 * 1024;

    pub fn after(dir: &TaskDir, seq: u64) -> Self {
        Self { dir: dir.clone(), seq, offset: None }
    }

    /// The last event that was returned, or where the reader began.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// The next events: at most `limit`, and about a megabyte. It stops before one that outruns
    /// `checkpoint`, so that a caller who acts on an event finds the task as that event left it.
    pub fn read(&mut self, limit: usize, checkpoint: u64) -> io::Result<Vec<StoredEvent>> {
        let mut file = crate::os::open_plain(&self.dir.file(TaskDir::EVENTS))?;
        let mut offset = match self.offset {
            Some(offset) => offset,
            None => first_after(&file, self.seq)?,
        };
        file.seek(SeekFrom::Start(offset))?;
        let mut reader = BufReader::new(file);
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < limit && bytes < Self::BATCH_BYTES {
            let mut line = Vec::new();
            let length = reader.read_until(b'\n', &mut line)?;
            if line.pop() != Some(b'\n') {
                break;
            }
            if let Some(event) =
                StoredEvent::from_line(line, &self.dir).filter(|event| event.seq > self.seq)
            {
                if event.outruns(checkpoint) {
                    break;
                }
                (self.seq, bytes) = (event.seq, bytes + event.json.len());
                events.push(event);
            }
            offset += length as u64;
        }
        self.offset = Some(offset);
        Ok(events)
    }

    /// Visits all the remaining events.
    pub fn for_each(mut self, mut visit: impl FnMut(StoredEvent)) -> io::Result<()> {
        loop {
            let events = self.read(usize::MAX, u64::MAX)?;
            if events.is_empty() {
                return Ok(());
            }
            events.into_iter().for_each(&mut visit);
        }
    }
}

/// By bisection, an offset at or shortly before the first event after `seq`.
fn first_after(file: &File, seq: u64) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let (mut low, mut high, mut best) = (0, length, 0);
    while seq > 0 && high - low > 4096 {
        let middle = low + (high - low) / 2;
        let start = line_start(file, middle)?;
        match seq_of(&read_range(file, start, length.min(start + 32))?) {
            Some(found) if found <= seq.saturating_add(1) => (low, best) = (middle, start),
            _ => high = start.max(low),
        }
    }
    Ok(best)
}

impl TaskDir {
    /// Visits the events from the last to the first, for as long as `visit` returns true.
    pub fn events_backwards(&self, mut visit: impl FnMut(StoredEvent) -> bool) -> io::Result<()> {
        let mut lines = Backwards::open(&self.file(Self::EVENTS))?;
        while let Some(line) = lines.next()? {
            if StoredEvent::from_line(line, self).is_some_and(|event| !visit(event)) {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn reading_from_any_seq_gives_exactly_the_later_whole_events(
            sizes in prop::collection::vec(prop_oneof![0..200usize, 0..30_000usize], 0..40),
            after in 0..45u64,
            torn in 0..20usize,
        ) {
            let temporary = tempfile::tempdir().unwrap();
            let dir = TaskDir::new(temporary.path().to_owned());
            let line = |seq: u64, size: usize| {
                format!("{{\"seq\":{seq},\"type\":\"text\",\"text\":\"{}\"}}\n", "x".repeat(size))
            };
            let mut log: String = (1..).zip(&sizes).map(|(seq, size)| line(seq, *size)).collect();
            let last = sizes.len() as u64;
            log.push_str(&line(last + 1, 0)[..torn]);
            std::fs::write(dir.file(TaskDir::EVENTS), log).unwrap();

            let (mut forwards, mut backwards) = (Vec::new(), Vec::new());
            EventReader::after(&dir, after).for_each(|event| forwards.push(event.seq)).unwrap();
            dir.events_backwards(|event| { backwards.push(event.seq); true }).unwrap();
            prop_assert_eq!(forwards, (after + 1..=last).collect::<Vec<_>>());
            prop_assert_eq!(backwards, (1..=last).rev().collect::<Vec<_>>());
        }
    }
}
