//! What an agent is doing, live on stderr.

use super::output::{CYAN, DIM, PLAIN, Page, Style, YELLOW};
use crate::task::{Event, EventKind, ScriptState, Transcript, text};

/// How much of a tool's output is shown. `subagentd logs` has the rest.
const RESULT_LINES: usize = 6;
const RESULT_BYTES: usize = 600;
/// How much shown text is kept, to avoid printing the answer twice. A longer answer is repeated.
const REMEMBERED_BYTES: usize = 2 * 1024 * 1024;

#[derive(Debug)]
pub struct Progress {
    pub page: Page,
    quiet: bool,
    transcript: Transcript,
    /// The end of what has been shown.
    shown: String,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Self {
            page: Page::stderr(),
            quiet,
            transcript: Transcript::default(),
            shown: String::new(),
        }
    }

    pub fn event(&mut self, mut event: Event) {
        let style = match &mut event.kind {
            _ if self.quiet => return,
            EventKind::Notice { text, .. } => return self.notice(DIM, text),
            EventKind::Check { state: ScriptState::Failed, output } => {
                return self
                    .notice(YELLOW, &format!("{}\nThe check has failed", last_lines(output)));
            }
            EventKind::Outage { outage, resumes: Some(_) } => {
                return self.notice(YELLOW, &outage.describe());
            }
            EventKind::Settings(change) => {
                return change
                    .agent
                    .iter()
                    .for_each(|it| self.notice(YELLOW, &format!("going on with {it}")));
            }
            EventKind::ToolCall { .. } => CYAN,
            EventKind::ToolResult { output, .. } => {
                *output = last_lines(output);
                DIM
            }
            _ => PLAIN,
        };
        let mut piece = String::new();
        self.transcript.push(&event, &mut piece);
        self.page.add(style, &piece);
        self.shown.push_str(&piece);
        if self.shown.len() > 2 * REMEMBERED_BYTES {
            self.shown = text::tail(&self.shown, REMEMBERED_BYTES).to_owned();
        }
    }

    /// Shows a line that is not part of the agent's transcript.
    pub fn notice(&mut self, style: Style, text: &str) {
        if !self.quiet {
            self.end_line().line(style, text);
        }
    }

    pub fn end_line(&mut self) -> &mut Page {
        if !self.shown.is_empty() && !self.shown.ends_with('\n') {
            self.shown.push('\n');
            self.page.add(PLAIN, "\n");
        }
        self.transcript = Transcript::default();
        &mut self.page
    }

    pub fn ends_with(&self, answer: &str) -> bool {
        self.shown.trim_end().ends_with(answer.trim())
    }
}

fn last_lines(output: &str) -> String {
    let output = output.trim_end();
    let tail = text::tail(output, RESULT_BYTES);
    let start = tail.rmatch_indices('\n').nth(RESULT_LINES - 1).map_or(0, |(end, _)| end + 1);
    let kept = &tail[start..];
    if kept.len() < output.len() { format!("…\n{kept}") } else { kept.to_owned() }
}
