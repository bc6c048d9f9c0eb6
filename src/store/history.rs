//! What earlier events tell: the conversation so far, and a turn that nobody saw end.

use std::{collections::VecDeque, io};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{TaskDir, durable, file_head};
use crate::task::{EventKind, Failure, MessageId, MessageState, text};

/// The most recent turns that fit are given. This leaves room for the prompt in one argument.
const HISTORY_BYTES: usize = 96 * 1024;
const ENTRY_BYTES: usize = 24 * 1024;

/// Kept in a file, so that each turn reads only the events since the last.
#[derive(Debug, Default, Serialize, Deserialize)]
struct History {
    /// Where in the events it ends.
    read_to: u64,
    turns: VecDeque<String>,
    cut: bool,
}

/// Text to put before the next prompt, for a CLI that does not remember the conversation. Empty
/// if the agent has been told nothing yet.
pub fn history(dir: &TaskDir, without_refused: bool) -> io::Result<String> {
    let (events, path) = (dir.open_events()?, dir.file(TaskDir::HISTORY));
    let known = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<History>(&json).ok());
    let mut history = known.filter(|known| known.read_to <= events.end).unwrap_or_default();

    let (mut newer, mut size, mut failure) = (Vec::new(), 0, Ok(()));
    events.backwards(history.read_to, |line| {
        if line.kind() == "turn_end"
            && let Some(event) = line.parse(dir)
            && let EventKind::TurnEnd { message_ids, unsent_ids, error, .. } = event.kind
            // The hook would block every prompt that repeated it.
            && !error.is_some_and(|error| error.message.starts_with(Failure::PROMPT_BLOCKED))
        {
            failure = entry(dir, event.turn, &[unsent_ids, message_ids].concat()).map(|entry| {
                size += entry.len();
                newer.push(entry);
            });
        }
        failure.is_ok() && size <= HISTORY_BYTES
    })?;
    failure?;
    size += history.turns.iter().map(String::len).sum::<usize>();
    history.turns.extend(newer.into_iter().rev().filter(|entry| !entry.is_empty()));
    while let Some(oldest) = history.turns.pop_front_if(|_| size > HISTORY_BYTES) {
        (size, history.cut) = (size - oldest.len(), true);
    }
    history.read_to = events.end;
    // Not synced, and no loss if it fails: the events have it all.
    let _ = durable::write(&path, &serde_json::to_vec(&history)?);

    if without_refused {
        let refused = refused_entries(dir)?;
        history.turns.retain(|entry| !refused.contains(entry));
    }
    let cut = if history.cut { "(earlier turns are left out)\n" } else { "" };
    let told = history.turns.into_iter().fold(cut.to_owned(), |told, entry| told + &entry);
    if told.is_empty() {
        return Ok(told);
    }
    Ok(format!("Our conversation so far:\n\n{told}\nThe new message:\n\n"))
}

/// The last turns, as far as they failed before the model replied. One with an attachment is not
/// among them: that is the likelier cause, and the history leaves it out anyway.
fn refused_entries(dir: &TaskDir) -> io::Result<Vec<String>> {
    let mut turns = Vec::new();
    dir.open_events()?.backwards(0, |line| {
        let event = (line.kind() == "turn_end").then(|| line.parse(dir)).flatten();
        match event.map(|event| (event.turn, event.kind)) {
            Some((
                turn,
                EventKind::TurnEnd { error: Some(_), usage, message_ids, unsent_ids, .. },
            )) if usage.output_tokens.unwrap_or(0) == 0 => {
                turns.push((turn, [unsent_ids, message_ids].concat()));
                true
            }
            other => other.is_none(),
        }
    })?;
    let is_bare = |id: &MessageId| dir.message(*id).is_ok_and(|it| it.attachments.is_empty());
    turns.retain(|(_, ids)| ids.iter().all(is_bare));
    turns.iter().map(|(turn, ids)| entry(dir, *turn, ids)).collect()
}

fn entry(dir: &TaskDir, turn: u32, message_ids: &[MessageId]) -> io::Result<String> {
    let mut entry = String::new();
    for id in message_ids {
        entry +=
            &format!("<user>\n{}\n</user>\n", text::head(&dir.message(*id)?.text, ENTRY_BYTES));
    }
    let answer = file_head(&dir.answer(turn), ENTRY_BYTES)?.text;
    if !answer.trim().is_empty() {
        entry += &format!("<assistant>\n{}\n</assistant>\n", answer.trim_end());
    }
    Ok(entry)
}

/// The text of `turn` since its last tool call, and the messages that were delivered in it.
pub fn open_turn(dir: &TaskDir, turn: u32) -> io::Result<(String, Vec<MessageId>)> {
    let (mut pieces, mut message_ids, mut wanted) =
        (Vec::new(), Vec::new(), EventKind::ANSWER_BYTES);
    dir.open_events()?.backwards(0, |line| {
        if line.header().is_some_and(|header| header.turn != turn) {
            return false;
        }
        wanted = if line.kind() == "tool_call" { 0 } else { wanted };
        let relevant = line.kind() == "message" || (line.kind() == "text" && wanted > 0);
        match relevant.then(|| line.parse(dir)).flatten().map(|event| event.kind) {
            Some(EventKind::Text { text }) => {
                wanted = wanted.saturating_sub(text.len());
                pieces.push(text);
            }
            Some(EventKind::Message { message_id, state: MessageState::Delivered, .. }) => {
                message_ids.insert(0, message_id);
            }
            _ => {}
        }
        true
    })?;
    pieces.reverse();
    Ok((text::tail(&pieces.concat(), EventKind::ANSWER_BYTES).to_owned(), message_ids))
}
