//! What becomes of a task that has no keeper.
//!
//! Start-up, a keeper's normal end, its death, and a command for a queued or finished task all
//! come to [`settle`]: close a run that nobody saw end, take up the inbox, carry out an order.

use super::recorder::{Recorder, TurnSummary};
use crate::task::{
    Command, EventKind, Failure, Merged, Message, MessageId, Outcome, Reason, Record, Status, Time,
    TurnOutcome, Write,
};

/// What the task's directory holds.
#[derive(Debug, Clone)]
pub struct Stored {
    /// Caught up with the events.
    pub record: Record,
    pub pending: Vec<(MessageId, Message)>,
    /// The commands after `inbox_seen`, with their numbers.
    pub unread: Vec<(u64, Command)>,
}

/// A run whose keeper is gone and did not finish it. None of its processes is left.
#[derive(Debug, Clone)]
pub struct LostRun {
    /// What to report unless the events know better.
    pub outcome: Outcome,
    /// What the events tell of the open turn: its text since the last tool call, and its messages.
    pub answer: String,
    pub message_ids: Vec<MessageId>,
    pub unkillable: Option<String>,
    /// The agent takes prose, so messages that never reached it can go along with the next.
    pub prose: bool,
}

/// What the daemon itself wants written.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Ends a queued task. With `unsent`, the next message takes the dropped ones along.
    Finish {
        outcome: Outcome,
        unsent: bool,
    },
    Warn(String),
    CloseConversation,
    Merged(Merged),
}

impl Default for LostRun {
    fn default() -> Self {
        let (answer, message_ids, unkillable, prose) = Default::default();
        Self { outcome: Self::outcome(None, ""), answer, message_ids, unkillable, prose }
    }
}

impl LostRun {
    /// `last_words` are from the keeper's log. A stop is never an error, whatever became of the
    /// keeper during it.
    pub fn outcome(stopping: Option<Reason>, last_words: &str) -> Outcome {
        let said = if last_words.is_empty() { String::new() } else { format!(": {last_words}") };
        let message = format!("its keeper died, so nobody saw it end{said}");
        let lost = || Outcome::Failed(Failure::new(Reason::Lost, message));
        stopping.map_or_else(lost, |reason| Outcome::Stopped { reason })
    }
}

/// The first events of a new task.
pub fn create(record: Record, first: &Message) -> (Record, Vec<Write>) {
    let now = record.spec().created_at;
    let mut recorder = Recorder::new(record, &[], now);
    recorder.accept(1, first);
    recorder.announce(Status::Queued);
    recorder.finish()
}

/// Returns the record as it should be, and the writes that make it so.
pub fn settle(
    stored: Stored,
    lost: Option<LostRun>,
    order: Option<Order>,
    now: Time,
) -> (Record, Vec<Write>) {
    let mut recorder = Recorder::new(stored.record, &stored.pending, now);
    if let Some(lost) = lost {
        close_lost_run(&mut recorder, lost, &stored.unread);
    }
    requeue_if_pending(&mut recorder);
    for (number, command) in &stored.unread {
        recorder.take_command(*number, command);
        requeue_if_pending(&mut recorder);
        if let Command::Stop { reason, .. } = *command {
            finish_queued(&mut recorder, Outcome::Stopped { reason }, false);
        }
    }
    // A keeper dropped the messages, and died before it could say why.
    if !recorder.state().has_work() {
        finish_queued(&mut recorder, LostRun::outcome(None, ""), false);
    }
    match order {
        Some(Order::Finish { outcome, unsent }) => finish_queued(&mut recorder, outcome, unsent),
        Some(Order::Warn(text)) => recorder.warn(text),
        Some(Order::CloseConversation) => recorder.emit(EventKind::ConversationClosed),
        Some(Order::Merged(merged)) => recorder.emit(EventKind::Merge(merged)),
        None => {}
    }
    recorder.finish()
}

/// What may be shown of a task when the writes of [`settle`] have failed.
///
/// What was reported as finished must never run. So if the next daemon, knowing only the disk,
/// would run the task, it is shown as queued. If some events could not be synced, `checkpoint` is
/// the disk without them, as a power cut may leave it.
pub fn show_unstored(
    stored: Stored,
    checkpoint: Option<Stored>,
    (lost, order): (Option<LostRun>, Option<Order>),
    now: Time,
) -> Record {
    let seq = stored.record.seq();
    let after_restart = |stored: Stored| {
        let lost = stored.record.status().is_live().then(|| lost.clone().unwrap_or_default());
        settle(stored, lost, None, now).0
    };
    let mut futures = [stored.clone()].into_iter().chain(checkpoint).map(after_restart);
    let runs_again = futures.find(|record| record.status() == Status::Queued);
    runs_again.unwrap_or_else(|| settle(stored, lost, order, now).0).shown_at(seq)
}

fn close_lost_run(recorder: &mut Recorder, lost: LostRun, unread: &[(u64, Command)]) {
    let LostRun { outcome, answer, message_ids, unkillable, prose } = lost;
    unkillable.into_iter().for_each(|warning| recorder.warn(warning));
    let state = recorder.state();
    if let Some(known) = state.outcome.clone() {
        // Only the count of its changes is lost. No pending message has been handed over.
        recorder.emit(EventKind::Changes { changes: None });
        return recorder.announce_end(*known);
    }
    let stop = unread.iter().find_map(|(_, command)| match command {
        Command::Stop { reason, .. } => Some(Outcome::Stopped { reason: *reason }),
        _ => None,
    });
    let outcome = match state.status {
        // Its turn was seen to succeed, and nothing was lost with the keeper.
        Status::Idle if state.pending.is_empty() && !state.in_turn() => Outcome::Success,
        _ => stop.unwrap_or(outcome),
    };
    recorder.withdraw_requests();
    // Once a turn has begun, any of them may have reached the agent, so none is sent again.
    let unsent =
        prose && (recorder.record().status() == Status::Queued || recorder.state().in_script());
    let stopped = matches!(outcome, Outcome::Stopped { .. });
    recorder.mark_dropped(&recorder.state().pending.clone(), unsent && !stopped);
    if recorder.in_turn() {
        let (status, _, error) = outcome.clone().into_parts();
        let outcome =
            if status == Status::Stopped { TurnOutcome::Stopped } else { TurnOutcome::Error };
        let (usage, (unsent_ids, session_usage)) =
            (recorder.state().turn_usage, Default::default());
        recorder.end_turn(TurnSummary {
            outcome,
            error,
            answer,
            message_ids,
            unsent_ids,
            usage,
            session_usage,
        });
    }
    recorder.spend_outside_turn(recorder.state().turn_usage, None);
    recorder.announce_end(outcome);
}

fn requeue_if_pending(recorder: &mut Recorder) {
    if recorder.record().status().is_finished() && !recorder.state().pending.is_empty() {
        recorder.announce(Status::Queued);
    }
}

fn finish_queued(recorder: &mut Recorder, outcome: Outcome, unsent: bool) {
    if recorder.record().status() == Status::Queued {
        recorder.mark_dropped(&recorder.state().pending.clone(), unsent);
        recorder.announce_end(outcome);
    }
}
