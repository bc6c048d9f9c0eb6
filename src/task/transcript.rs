//! The readable log: what a person would have seen in the CLI's terminal.

use super::{Event, EventKind, Tool, ToolOutcome};

/// Turns events into text, in order.
#[derive(Debug, Default)]
pub struct Transcript {
    mid_line: bool,
    turn: u32,
}

impl Transcript {
    pub fn push(&mut self, event: &Event, out: &mut String) {
        match &event.kind {
            EventKind::Text { text } => {
                if self.turn != event.turn {
                    self.end_line(out);
                }
                self.write(text, out);
            }
            EventKind::ToolCall { tool: Tool::Shell, summary, .. } => {
                self.line(&format!("$ {summary}"), out);
            }
            EventKind::ToolCall { name, summary, .. } => {
                self.line(&format!("[{name}] {summary}"), out);
            }
            EventKind::ToolResult { outcome: ToolOutcome::Denied, output, .. } => {
                self.line(&format!("[denied] {output}"), out);
            }
            EventKind::ToolResult { output, .. } => self.line(output, out),
            _ => return,
        }
        self.turn = event.turn;
    }

    fn write(&mut self, text: &str, out: &mut String) {
        out.push_str(text);
        if !text.is_empty() {
            self.mid_line = !text.ends_with('\n');
        }
    }

    fn line(&mut self, text: &str, out: &mut String) {
        self.end_line(out);
        self.write(text, out);
        self.end_line(out);
    }

    fn end_line(&mut self, out: &mut String) {
        if self.mid_line {
            self.write("\n", out);
        }
    }
}
