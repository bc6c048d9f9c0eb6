//! The conversation so far, for a CLI that does not remember it.

use std::io;

use super::{TaskDir, file_head};
use crate::task::{EventKind, text};

/// The most recent turns that fit are given. This leaves room for the prompt in one argument.
const HISTORY_BYTES: usize = 96 * 1024;
const ENTRY_BYTES: usize = 24 * 1024;

/// Text to put before the next prompt; empty if the agent has been told nothing yet.
pub fn history(dir: &TaskDir) -> io::Result<String> {
    let mut turns = Vec::new();
    dir.events_backwards(|stored| {
        if stored.kind() == "turn_end"
            && let Some(event) = stored.parse()
            && let EventKind::TurnEnd { message_ids, .. } = event.kind
        {
            turns.push((event.turn, message_ids));
        }
        true
    })?;

    let mut told = String::new();
    for (turn, message_ids) in turns {
        let mut entry = String::new();
        for id in message_ids {
            let message = dir.message(id)?.text;
            entry += &format!("<user>\n{}\n</user>\n", text::head(&message, ENTRY_BYTES));
        }
        let answer = file_head(&dir.answer(turn), ENTRY_BYTES)?.text;
        if !answer.trim().is_empty() {
            entry += &format!("<assistant>\n{}\n</assistant>\n", answer.trim_end());
        }
        if told.len() + entry.len() > HISTORY_BYTES {
            told.insert_str(0, "(earlier turns are left out)\n");
            break;
        }
        told.insert_str(0, &entry);
    }
    if told.is_empty() {
        return Ok(told);
    }
    Ok(format!("Our conversation so far:\n\n{told}\nThe new message:\n\n"))
}
