//! The readable log: what a person would have seen in the CLI's terminal.

use std::borrow::Cow;

use super::{Event, EventKind, Tool, ToolOutcome};

/// What one event adds to the log.
#[derive(Debug)]
pub struct Piece<'a> {
    pub text: Cow<'a, str>,
    pub turn: u32,
    /// It has lines of its own, as a command does. The agent's text runs on.
    pub apart: bool,
}

impl<'a> Piece<'a> {
    pub fn of(event: &'a Event) -> Option<Self> {
        let mut line = match &event.kind {
            EventKind::Text { text } => {
                return Some(Self { text: text.into(), turn: event.turn, apart: false });
            }
            EventKind::ToolCall { tool: Tool::Shell, summary, .. } => format!("$ {summary}"),
            EventKind::ToolCall { name, summary, .. } => format!("[{name}] {summary}"),
            EventKind::ToolResult { outcome: ToolOutcome::Denied, output, .. } => {
                format!("[denied] {output}")
            }
            EventKind::ToolResult { output, .. } => output.clone(),
            _ => return None,
        };
        if !line.is_empty() && !line.ends_with('\n') {
            line.push('\n');
        }
        Some(Self { text: line.into(), turn: event.turn, apart: true })
    }

    /// Whether it must begin a line, after a piece of the turn `before`.
    pub fn starts_line(&self, before: u32) -> bool {
        self.apart || self.turn != before
    }
}

/// Turns events into text, in order.
#[derive(Debug, Default)]
pub struct Transcript {
    mid_line: bool,
    turn: u32,
}

impl Transcript {
    pub fn push(&mut self, event: &Event, out: &mut String) {
        let Some(piece) = Piece::of(event) else { return };
        if self.mid_line && piece.starts_line(self.turn) {
            out.push('\n');
            self.mid_line = false;
        }
        out.push_str(&piece.text);
        self.mid_line = piece.text.chars().next_back().map_or(self.mid_line, |last| last != '\n');
        self.turn = piece.turn;
    }
}
