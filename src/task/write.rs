//! The writes that a task's life asks for. Deciding on them is apart from doing them.

use super::Event;

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    /// Appends an event. It may stay in memory until the next `Sync` or `Record`.
    Event(Event),
    /// The same for a `text` event with no text, whose text is in `stdout.jsonl` already.
    TextAt(Event, Pointer),
    /// Stores a turn's whole answer durably.
    Answer { turn: u32, text: String },
    /// Makes the events so far durable.
    Sync,
    /// Syncs the events, then replaces the record. Several in a row may be done as one.
    Record,
}

/// Where a JSON string lies in `stdout.jsonl`, with its quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pointer {
    pub offset: u64,
    pub length: u64,
}

impl Pointer {
    /// The output before this offset is repeated in the events, which ordinary tasks never pass.
    pub const FROM: u64 = 16 * 1024 * 1024;
}
