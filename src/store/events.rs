//! Reading `events.jsonl` from any `seq`, while it is being written, at a cost that does not
//! depend on its length.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use fs_err::File;
use serde::Deserialize;

use super::{
    TaskDir,
    lines::{self, LINE_START, LONG_LINE, line_start, read_range},
    pointer,
};
use crate::{
    os,
    task::{Event, EventKind, Time},
};

/// A line of the file, which is parsed only as far as a reader asks. Of a very long one, such as
/// a request for a large script, there may be only the start.
#[derive(Debug)]
pub struct Line<'a> {
    pub offset: u64,
    bytes: &'a [u8],
}

/// What every event begins with.
#[derive(Debug, Deserialize)]
pub struct Header {
    pub seq: u64,
    pub time: Time,
    pub turn: u32,
}

impl Line<'_> {
    /// What comes before `"type":"`, and what comes after.
    fn split(&self) -> Option<(&[u8], &[u8])> {
        const TYPE: &[u8] = br#","type":""#;
        let mut commas = memchr::memchr_iter(b',', self.bytes).take(3);
        let at = commas.find(|at| self.bytes[*at..].starts_with(TYPE))?;
        Some((&self.bytes[..at], &self.bytes[at + TYPE.len()..]))
    }

    pub fn kind(&self) -> &str {
        let name = self.split().and_then(|(_, rest)| rest.split(|byte| *byte == b'"').next());
        name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    pub fn header(&self) -> Option<Header> {
        serde_json::from_slice(&[self.split()?.0, b"}"].concat()).ok()
    }

    /// Whether a record that has got to `checkpoint` does not show this event's effect yet.
    pub fn outruns(&self, checkpoint: u64) -> bool {
        seq_of(self.bytes).is_some_and(|seq| seq > checkpoint)
            && EventKind::changes_record(self.kind())
    }

    /// The event as callers get it.
    pub fn json(&self, dir: &TaskDir) -> Cow<'_, [u8]> {
        pointer::follow(self.bytes, dir).map_or(Cow::Borrowed(self.bytes), Cow::Owned)
    }

    pub fn parse(&self, dir: &TaskDir) -> Option<Event> {
        serde_json::from_slice(&self.json(dir)).ok()
    }
}

fn seq_of(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(br#"{"seq":"#)?.split(|byte| *byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The file, and where its last whole line ends.
pub struct Events {
    file: File,
    pub end: u64,
}

impl TaskDir {
    pub fn open_events(&self) -> io::Result<Events> {
        let file = os::open_plain(&self.file(Self::EVENTS))?;
        Ok(Events { end: line_start(&file, file.metadata()?.len())?, file })
    }
}

impl Events {
    /// Visits the events from the last back to the offset `floor`, for as long as `visit` returns
    /// true.
    pub fn backwards(&self, floor: u64, mut visit: impl FnMut(Line) -> bool) -> io::Result<()> {
        lines::backwards(&self.file, floor, self.end, |offset, bytes| visit(Line { offset, bytes }))
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        read_range(&self.file, range.start, range.end)
    }
}

/// An event as it is stored, so that fields and types of a later release pass through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredEvent {
    pub seq: u64,
    pub json: Vec<u8>,
    /// Where the rest of a very long event lies in the file. Empty if `json` is the whole.
    pub rest: Range<u64>,
}

impl StoredEvent {
    pub fn parse(&self) -> Option<Event> {
        serde_json::from_slice(&self.json).ok()
    }
}

/// Which events to read, and how many at a time.
#[derive(Debug, Clone, Copy)]
pub struct Batch {
    pub events: usize,
    /// The batch ends with the event that passes this.
    pub bytes: usize,
    pub kinds: fn(&str) -> bool,
    /// Otherwise a very long event comes with [`StoredEvent::rest`].
    pub whole: bool,
}

/// A position in a task's events. It holds no descriptor, so thousands can wait at once.
#[derive(Debug, Clone)]
pub struct EventReader {
    dir: TaskDir,
    seq: u64,
    offset: Option<u64>,
}

impl EventReader {
    pub fn after(dir: &TaskDir, seq: u64) -> Self {
        Self { dir: dir.clone(), seq, offset: None }
    }

    /// The last event that was returned or passed over, or where the reader began.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Where the event `seq` ends in the file.
    pub(super) fn end_of(dir: &TaskDir, seq: u64) -> io::Result<Option<u64>> {
        let mut reader = Self::after(dir, seq.saturating_sub(1));
        reader.read(Batch { events: 1, bytes: 1, kinds: |_| true, whole: false }, u64::MAX)?;
        Ok(reader.offset.filter(|_| reader.seq == seq))
    }

    /// The next events. It stops before one that outruns `checkpoint`, so that a caller who acts
    /// on an event finds the task as that event left it.
    pub fn read(&mut self, batch: Batch, checkpoint: u64) -> io::Result<Vec<StoredEvent>> {
        let Events { mut file, end } = self.dir.open_events()?;
        let mut offset = self.offset.map_or_else(|| first_after(&file, self.seq), Ok)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut reader = BufReader::new(file.take(end.saturating_sub(offset)));
        let (mut events, mut size, mut bytes) = (Vec::new(), 0, Vec::new());
        while offset < end && events.len() < batch.events && size < batch.bytes {
            bytes.clear();
            let most = if batch.whole { u64::MAX } else { LONG_LINE };
            let mut next =
                offset + reader.by_ref().take(most).read_until(b'\n', &mut bytes)? as u64;
            let mut rest = 0..0;
            if bytes.is_empty() {
                break;
            } else if bytes.pop_if(|last| *last == b'\n').is_none() {
                next += reader.skip_until(b'\n')? as u64;
                bytes.truncate(LINE_START as usize);
                rest = offset + LINE_START..next - 1;
            }
            let line = Line { offset, bytes: &bytes };
            if let Some(seq) = seq_of(&bytes).filter(|seq| *seq > self.seq) {
                if line.outruns(checkpoint) {
                    break;
                } else if (batch.kinds)(line.kind()) {
                    let json = line.json(&self.dir).into_owned();
                    // One with a rest ends the batch, so that a reader has at most one to finish.
                    size = if rest.is_empty() { size + json.len() } else { usize::MAX };
                    events.push(StoredEvent { seq, json, rest });
                }
                self.seq = seq;
            }
            offset = next;
        }
        self.offset = Some(offset);
        Ok(events)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn reading_from_any_seq_gives_exactly_the_later_whole_events(
            sizes in prop::collection::vec(prop_oneof![9 => 0..200usize, 9 => 0..30_000usize, 1 => Just(600_000)], 0..40),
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

            let (events, mut backwards) = (dir.open_events().unwrap(), Vec::new());
            events.backwards(0, |line| { backwards.extend(seq_of(line.bytes)); true }).unwrap();
            let batch = Batch { events: usize::MAX, bytes: usize::MAX, kinds: |_| true, whole: false };
            let mut forwards = Vec::new();
            let mut reader = EventReader::after(&dir, after);
            let batches = std::iter::repeat_with(|| reader.read(batch, u64::MAX).unwrap());
            for event in batches.take_while(|batch| !batch.is_empty()).flatten() {
                let whole = [event.json, events.read(event.rest).unwrap(), b"\n".to_vec()].concat();
                prop_assert!(whole == line(event.seq, sizes[event.seq as usize - 1]).as_bytes());
                forwards.push(event.seq);
            }
            prop_assert_eq!(forwards, (after + 1..=last).collect::<Vec<_>>());
            prop_assert_eq!(backwards, (1..=last).rev().collect::<Vec<_>>());
        }
    }
}
