//! What a task has done since its record was written, and the end of its readable log.
//!
//! Events are read from the last, over long thoughts in one leap, and no further back than an
//! earlier reading had got. So the cost does not depend on how much the task has done.

use std::{borrow::Cow, collections::VecDeque, io};

use serde::Deserialize;

use super::{Cut, EventReader, TaskDir, events::Line};
use crate::task::{Event, EventKind, Piece, Record, Time, Tool, text};

/// Bytes of events that are passed over in search of the tail.
const SEARCH_BYTES: u64 = 4 * 1024 * 1024;
/// A leap takes a bisection, so one is tried only after passing over this much.
const LEAP_BYTES: u64 = 16 * 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub seq: u64,
    pub updated_at: Time,
    pub tail: Cut,
    /// How many bytes of events this reading took.
    pub cost: u64,
    /// The last thing that the agent did, and in which turn.
    activity: Option<(u32, String)>,
    /// The turn of the tail's last piece.
    tail_turn: Option<u32>,
    /// Where in the file the next event begins.
    read_to: u64,
}

impl Progress {
    /// What the record alone tells.
    pub fn of(record: &Record) -> Self {
        Self {
            seq: record.seq(),
            updated_at: record.state().updated_at,
            tail: Cut::default(),
            cost: 0,
            activity: None,
            tail_turn: None,
            read_to: 0,
        }
    }

    /// What the agent is doing, if this turn shows it.
    pub fn activity(&self, turn: u32) -> Option<&str> {
        self.activity.as_ref().filter(|(of, _)| *of == turn).map(|(_, text)| text.as_str())
    }

    /// `earlier` is a reading of the same task with the same `tail_bytes`.
    pub fn read(
        dir: &TaskDir,
        record: &Record,
        tail_bytes: usize,
        earlier: Option<&Self>,
    ) -> io::Result<Self> {
        let mut events = dir.open_events()?;
        let earlier = earlier.filter(|earlier| earlier.read_to <= events.end);
        let fresh = |read_to| Reading::new(Self { read_to, ..Self::of(record) });
        let (mut reading, mut reached) = (fresh(events.end), events.end);
        let floor = earlier.map_or(0, |earlier| earlier.read_to);
        let mut cost = 0;
        loop {
            let mut leap_to = None;
            events.backwards(floor, |line| {
                if line.outruns(record.seq()) {
                    // The record does not show this event yet, so nothing from here on is shown.
                    reading = fresh(line.offset);
                } else {
                    reading.take(&line, reached - line.offset, dir);
                }
                reached = line.offset;
                leap_to = reading.leap_from(&line, dir);
                let wants_more =
                    reading.tail.len() <= tail_bytes || reading.progress.activity.is_none();
                leap_to.is_none() && wants_more && reading.passed_over < SEARCH_BYTES
            })?;
            cost += events.end - reached;
            let Some(seq) = leap_to else { break };
            reached =
                EventReader::end_of(dir, seq)?.map_or(reached, |end| end.clamp(floor, reached));
            events.end = reached;
        }
        let earlier = earlier.filter(|_| reached == floor);
        let more_before = earlier.map_or(reached > 0, |earlier| earlier.tail.truncated);
        earlier.inspect(|earlier| reading.take_earlier(earlier));
        let tail = Cut::tail(reading.tail.make_contiguous(), tail_bytes, more_before, false);
        Ok(Self { tail, cost, ..reading.progress })
    }
}

/// A [`Progress`] that is being put together from its end.
struct Reading {
    progress: Progress,
    tail: VecDeque<u8>,
    /// The first piece so far, without its text.
    front: Option<Piece<'static>>,
    seen_any: bool,
    passed_over: u64,
    /// What `passed_over` was when a leap was last considered.
    considered_at: u64,
}

impl Reading {
    fn new(progress: Progress) -> Self {
        Self {
            progress,
            tail: VecDeque::new(),
            front: None,
            seen_any: false,
            passed_over: 0,
            considered_at: 0,
        }
    }

    fn take(&mut self, line: &Line, length: u64, dir: &TaskDir) {
        #[derive(Deserialize)]
        struct Text<'a> {
            turn: u32,
            #[serde(borrow)]
            text: Cow<'a, str>,
        }
        if !std::mem::replace(&mut self.seen_any, true)
            && let Some(header) = line.header()
        {
            self.take_seq(header.seq, header.time);
        }
        let kind = line.kind();
        let tells = matches!(kind, "text" | "thinking" | "notice" | "turn_end");
        let is_tool = matches!(kind, "tool_call" | "tool_result");
        let before = self.tail.len();
        if is_tool || (tells && self.progress.activity.is_none()) {
            if let Some(event) = line.parse(dir) {
                let activity = activity(&event).map(|text| (event.turn, text));
                self.progress.activity = self.progress.activity.take().or(activity);
                Piece::of(&event).into_iter().for_each(|piece| self.prepend(&piece));
            }
        } else if kind == "text"
            // Text comes in many small pieces, which this reads without copying.
            && let Ok(Text { turn, text }) = serde_json::from_slice(&line.json(dir))
        {
            self.prepend(&Piece { text, turn, apart: false });
        }
        self.passed_over += if self.tail.len() == before { length } else { 0 };
    }

    /// The first piece of the thought that `line` is part of, if that is worth leaping to.
    fn leap_from(&mut self, line: &Line, dir: &TaskDir) -> Option<u64> {
        if self.passed_over < self.considered_at + LEAP_BYTES || line.kind() != "thinking" {
            return None;
        }
        self.considered_at = self.passed_over;
        match line.parse(dir)?.kind {
            EventKind::Thinking { first_seq, .. } => first_seq,
            _ => None,
        }
    }

    fn take_seq(&mut self, seq: u64, time: Time) {
        if seq > self.progress.seq {
            (self.progress.seq, self.progress.updated_at) = (seq, time);
        }
    }

    fn take_earlier(&mut self, earlier: &Progress) {
        self.take_seq(earlier.seq, earlier.updated_at);
        self.progress.activity = self.progress.activity.take().or_else(|| earlier.activity.clone());
        if let Some(turn) = earlier.tail_turn {
            self.prepend(&Piece { text: earlier.tail.text.as_str().into(), turn, apart: false });
        }
    }

    fn prepend(&mut self, piece: &Piece) {
        self.progress.tail_turn.get_or_insert(piece.turn);
        let needs_line = self.front.as_ref().is_some_and(|front| front.starts_line(piece.turn));
        if needs_line && !piece.text.is_empty() && !piece.text.ends_with('\n') {
            self.tail.push_front(b'\n');
        }
        self.tail.extend(piece.text.as_bytes());
        self.tail.rotate_right(piece.text.len());
        let apart = piece.apart || (needs_line && piece.text.is_empty());
        self.front = Some(Piece { text: "".into(), turn: piece.turn, apart });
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
        EventKind::Notice { text, .. } => line(text),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::task::{ToolOutcome, Transcript, example_record};

    fn kind() -> impl Strategy<Value = EventKind> {
        let text = || "(a|é|\n){0,6}";
        let (call_id, outcome) = (String::new, ToolOutcome::Ok);
        prop_oneof![
            3 => text().prop_map(|text| EventKind::Text { text }),
            3 => (0..20_000usize).prop_map(|size| EventKind::Thinking { text: "x".repeat(size), first_seq: None }),
            1 => text().prop_map(move |output| {
                EventKind::ToolResult { call_id: call_id(), outcome, output, truncated: false }
            }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_tail_is_the_end_of_the_log_whenever_it_was_read_before(
            steps in prop::collection::vec((kind(), 0..6u32, any::<bool>()), 0..30),
            max in 4..40usize,
        ) {
            let temporary = tempfile::tempdir().unwrap();
            let dir = TaskDir::new(temporary.path().to_owned());
            let mut file = std::fs::File::create(dir.file(TaskDir::EVENTS)).unwrap();
            let (record, mut earlier) = (example_record(), None);
            let (mut transcript, mut log, mut turn) = (Transcript::default(), String::new(), 1);
            let mut since = None;
            for (seq, (mut kind, dice, reads)) in (1..).zip(steps) {
                match &mut kind {
                    EventKind::Thinking { first_seq, .. } => (*first_seq, since) = (since, since.or(Some(seq))),
                    _ => since = None,
                }
                turn += u32::from(dice == 0);
                let event = Event { seq, time: Time::now(), turn, kind };
                writeln!(file, "{}", serde_json::to_string(&event).unwrap()).unwrap();
                transcript.push(&event, &mut log);
                if reads {
                    let read = Progress::read(&dir, &record, max, earlier.as_ref()).unwrap();
                    // A cut inside a character leaves room that the next reading cannot fill.
                    let (tail, whole) = (&read.tail.text, text::tail(&log, max));
                    prop_assert!(whole.ends_with(tail) && whole.len() - tail.len() < 2);
                    prop_assert_eq!((read.seq, read.tail.truncated), (seq, log.len() > max));
                    prop_assert_eq!(read.activity(turn).map(str::to_owned), activity(&event));
                    earlier = Some(read);
                }
            }
        }
    }
}
