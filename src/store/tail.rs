//! The ends of a task's files, read at a cost that does not depend on their length.

use std::{fs::File, io, path::Path};

use super::{TaskDir, lines::read_range};
use crate::task::{Event, EventKind, Record, Time, Tool, Transcript, text};

/// Part of a text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cut {
    pub text: String,
    pub truncated: bool,
}

impl Cut {
    fn tail(whole: &str, max: usize, more_before: bool) -> Self {
        Self {
            text: text::tail(whole, max).to_owned(),
            truncated: more_before || whole.len() > max,
        }
    }
}

/// Opens a file that need not exist yet, and gives its length.
fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    match crate::os::open_plain(path) {
        Ok(file) => file.metadata().map(|metadata| Some((file, metadata.len()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn file_head(path: &Path, max: usize) -> io::Result<Cut> {
    let Some((file, length)) = open(path)? else { return Ok(Cut::default()) };
    // A few bytes more, so that the cut and not the read decides about the last character.
    let bytes = read_range(&file, 0, length.min(max as u64 + 4))?;
    let whole = String::from_utf8_lossy(&bytes);
    Ok(Cut { text: text::head(&whole, max).to_owned(), truncated: whole.len() > max })
}

/// The end of a file as plain text.
pub fn file_tail(path: &Path, max: usize) -> io::Result<Cut> {
    let Some((file, length)) = open(path)? else { return Ok(Cut::default()) };
    // Escape codes take room in the file and none in the result.
    let start = length.saturating_sub(2 * max as u64 + 256);
    let bytes = read_range(&file, start, length)?;
    let broken = bytes.iter().take(3).take_while(|byte| start > 0 && *byte & 0xc0 == 0x80).count();
    Ok(Cut::tail(&text::plain(&String::from_utf8_lossy(&bytes[broken..])), max, start > 0))
}

/// What has happened since the record was written, and the end of the readable log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub seq: u64,
    pub updated_at: Time,
    /// What the agent is doing, if the current turn shows it.
    pub activity: Option<String>,
    pub tail: Cut,
}

impl Progress {
    /// Bytes of events that are read beyond those that make the tail, such as thinking.
    const SEARCH_BYTES: usize = 4 * 1024 * 1024;

    /// What the record alone tells.
    pub fn of(record: &Record) -> Self {
        Self {
            seq: record.seq,
            updated_at: record.updated_at,
            activity: None,
            tail: Cut::default(),
        }
    }

    /// With no `tail_bytes`, reads only as far back as the activity.
    pub fn read(dir: &TaskDir, record: &Record, tail_bytes: Option<usize>) -> io::Result<Self> {
        let (mut events, mut shown, mut searched) = (Vec::new(), 0, 0);
        let mut telling = false;
        dir.events_backwards(|stored| {
            if stored.outruns(record.seq) {
                (events, shown, telling) = (Vec::new(), 0, false);
            } else if let Some(event) = stored.parse() {
                let mut alone = String::new();
                Transcript::default().push(&event, &mut alone);
                shown += alone.len();
                searched += if alone.is_empty() { stored.json.len() } else { 0 };
                telling |= activity(&event).is_some() || event.turn != record.turn;
                events.push(event);
            }
            searched < Self::SEARCH_BYTES
                && (!telling || tail_bytes.is_some_and(|max| shown <= max))
        })?;

        let mut progress = Self::of(record);
        if let Some(last) = events.first().filter(|last| last.seq > record.seq) {
            (progress.seq, progress.updated_at) = (last.seq, last.time);
        }
        let mut this_turn = events.iter().take_while(|event| event.turn == record.turn);
        progress.activity = this_turn.find_map(activity);
        if let Some(max) = tail_bytes {
            let (mut transcript, mut log) = (Transcript::default(), String::new());
            events.iter().rev().for_each(|event| transcript.push(event, &mut log));
            progress.tail = Cut::tail(&log, max, searched >= Self::SEARCH_BYTES);
        }
        Ok(progress)
    }
}

fn activity(event: &Event) -> Option<String> {
    let line = |text: &str| text::one_line(text, 120);
    Some(match &event.kind {
        EventKind::Text { .. } => "Writing".to_owned(),
        EventKind::Thinking { .. } => "Thinking".to_owned(),
        EventKind::ToolCall { tool: Tool::Shell, summary, .. } => {
            format!("Running: {}", line(summary))
        }
        EventKind::ToolCall { name, summary, .. } => format!("{}: {}", line(name), line(summary)),
        EventKind::ToolResult { .. } | EventKind::TurnEnd { .. } => "Working".to_owned(),
        EventKind::Notice { text } => line(text),
        _ => return None,
    })
}
