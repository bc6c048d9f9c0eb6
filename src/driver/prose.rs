//! Text for people: an agent's messages set apart, and edits shown as patches.

use super::Action;

/// Sets a message apart from the one before, when no tool call stands between them.
#[derive(Debug, Default)]
pub struct Paragraphs {
    spoke: bool,
    gap: bool,
}

impl Paragraphs {
    pub fn say(&mut self, piece: &str, out: &mut Vec<Action>) {
        if !piece.is_empty() {
            let gap = if std::mem::take(&mut self.gap) { "\n\n" } else { "" };
            out.push(Action::Text(format!("{gap}{piece}")));
            self.spoke = true;
        }
    }

    pub fn end_message(&mut self) {
        self.gap = self.spoke;
    }

    /// After a tool call or a turn, text starts afresh.
    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

pub fn patch_header(from: &str, to: &str) -> String {
    format!("--- {from}\n+++ {to}\n")
}

/// The lines of a patch that replaces `old` with `new`.
pub fn hunk(old: &str, new: &str) -> String {
    let removed = old.lines().map(|line| format!("-{line}\n"));
    removed.chain(new.lines().map(|line| format!("+{line}\n"))).collect()
}
