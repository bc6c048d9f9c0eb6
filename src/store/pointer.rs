//! A `text` event that points into `stdout.jsonl` instead of repeating it, so that a flood of
//! output is written once. Readers put the text back; callers of the API never see a pointer.

use super::{TaskDir, lines::read_range};
use crate::{os, task::EventKind};

const POINTER: &str = r#""","stdout":"#;

/// Where a JSON string lies in `stdout.jsonl`, with its quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pointer {
    pub offset: u64,
    pub length: u64,
}

impl Pointer {
    /// The output before this offset is repeated in the events, which ordinary tasks never pass.
    pub const FROM: u64 = 16 * 1024 * 1024;

    /// Adds it to the line that `events` ends with, a `text` event with no text.
    pub(super) fn append_to(self, events: &mut Vec<u8>) {
        events.truncate(events.len() - "\"\"}\n".len());
        events.extend(format!("{POINTER}[{},{}]}}\n", self.offset, self.length).bytes());
    }

    /// The event with its text in place, if it has a pointer that leads to one.
    pub(super) fn follow(event: &str, dir: &TaskDir) -> Option<String> {
        let pointer = event.strip_suffix('}').filter(|event| event.len() < 200)?;
        let (start, pointer) = pointer.split_once(POINTER)?;
        let [offset, length]: [u64; 2] = serde_json::from_str(pointer).ok()?;
        // Escaping makes text at most six times as long.
        let end =
            offset.checked_add(length).filter(|_| length < 7 * EventKind::TEXT_BYTES as u64)?;
        let bytes =
            read_range(&os::open_plain(&dir.file(TaskDir::STDOUT)).ok()?, offset, end).ok()?;
        let text = str::from_utf8(&bytes).ok()?;
        // After a power cut, something else may have been written there.
        serde_json::from_str::<serde::de::IgnoredAny>(text)
            .ok()
            .filter(|_| text.starts_with('"'))?;
        Some(format!("{start}{text}}}"))
    }
}
