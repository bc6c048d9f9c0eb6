//! A `text` event that points into `stdout.jsonl` instead of repeating it, so that a flood of
//! output is written once. Readers put the text back; callers of the API never see a pointer.

use super::{TaskDir, lines::read_range};
use crate::{
    os,
    task::{EventKind, Pointer},
};

const POINTER: &str = r#""","stdout":"#;

/// Adds a pointer to the line that `events` ends with, a `text` event with no text.
pub fn append(Pointer { offset, length }: Pointer, events: &mut Vec<u8>) {
    events.truncate(events.len() - "\"\"}\n".len());
    events.extend(format!("{POINTER}[{offset},{length}]}}\n").bytes());
}

/// The event with its text in place, if it has a pointer that leads to one.
pub fn follow(event: &[u8], dir: &TaskDir) -> Option<Vec<u8>> {
    let event = str::from_utf8(event.ends_with(b"]}").then_some(event)?).ok()?;
    let (start, pointer) =
        event.strip_suffix('}').filter(|it| it.len() < 200)?.split_once(POINTER)?;
    let [offset, length]: [u64; 2] = serde_json::from_str(pointer).ok()?;
    // Escaping makes text at most six times as long.
    let end = offset.checked_add(length).filter(|_| length < 7 * EventKind::TEXT_BYTES as u64)?;
    let bytes = read_range(&os::open_plain(&dir.file(TaskDir::STDOUT)).ok()?, offset, end).ok()?;
    let text = str::from_utf8(&bytes).ok()?;
    // After a power cut, something else may have been written there.
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok().filter(|_| text.starts_with('"'))?;
    Some(format!("{start}{text}}}").into_bytes())
}
