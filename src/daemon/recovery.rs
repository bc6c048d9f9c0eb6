//! Writing for a task that has no keeper.
//!
//! Start-up, a keeper's normal end, its death, and a command for a queued or finished task all
//! take one path, [`Daemon::amend`]: lock, catch up with the events, close a run that nobody saw
//! end, take up the inbox, publish.

use std::{fs, io, sync::Arc, thread, time::Duration};

use super::{Daemon, Entry, lock, supervise::RETRY};
use crate::{
    os::{self, Lifeline, Process, Ring},
    store::{Journal, TaskDir, TurnSummary},
    task::{
        Command, EventKind, Failure, MessageState, Outcome, Reason, Record, Status, Time,
        TurnOutcome, text,
    },
};

/// What is known about the keeper that is gone.
#[derive(Debug, Clone, Copy)]
pub enum Departure {
    /// We started it, when the task's events had got to `seq`.
    Launched {
        seq: u64,
    },
    Unseen,
}

impl Daemon {
    /// At start-up: follows the keepers that live, and settles for those that do not.
    pub(super) fn take_over(self: &Arc<Self>) {
        let unsettled = |entry: &Entry| {
            let record = entry.record();
            !record.status.is_finished() || entry.dir.has_command(record.inbox_seen + 1)
        };
        for entry in self.registry.all(unsettled) {
            let _changing = entry.change();
            entry.update(|state| {
                while entry.dir.has_command(state.posted + 1) {
                    state.posted += 1;
                }
                // It has a command to take up, so it is not finished.
                if state.record.status.is_finished() {
                    Arc::make_mut(&mut state.record).status = Status::Queued;
                }
            });
            if let Ok(Some(lifeline)) = Lifeline::attach(&entry.dir.file(TaskDir::FIFO)) {
                lifeline.ring(Ring::Inbox);
                self.supervise(&entry, lifeline, Departure::Unseen);
            } else if entry.record().status != Status::Queued
                || self.amend(&entry, Departure::Unseen, |_| Ok(())).is_err()
            {
                // Ending its strays may take the whole grace period, which others need not wait.
                let (daemon, entry) = (self.clone(), entry.clone());
                tokio::task::spawn_blocking(move || daemon.settle(&entry, Departure::Unseen));
            }
        }
    }

    /// Publishes what became of a task whose keeper and guard are gone.
    pub(super) fn settle(self: &Arc<Self>, entry: &Arc<Entry>, departure: Departure) {
        let mut pause = Duration::from_millis(1);
        loop {
            let changing = entry.change();
            if entry.peek(|state| state.deleted) {
                return;
            }
            match self.amend_now(entry, departure, |_| Ok(())) {
                Ok(()) => break,
                Err(error) if os::is_shortage(&error) => drop(changing),
                Err(error) => {
                    let grace = self.config.grace.duration().unwrap_or_default();
                    os::end_strays(entry.id, recorded_cli(&entry.record()), grace);
                    let message = format!("cannot use the task's directory: {error}");
                    self.finish_in_memory(entry, entry.unless_stopping(Reason::Storage, &message));
                    break;
                }
            }
            thread::sleep(pause);
            pause = RETRY.min(pause * 2);
        }
        let _changing = entry.change();
        if entry.peek(|state| state.keeper.is_none()) {
            self.watcher.unwatch(&entry.dir);
        }
    }

    /// Stores a command, and has it taken up: by the keeper, or else here. Returns its number.
    /// The caller holds [`Entry::change`].
    pub(super) fn post(self: &Arc<Self>, entry: &Arc<Entry>, command: &Command) -> io::Result<u64> {
        let state = entry.state();
        let number = state.posted + 1;
        if state.keeper.is_some() {
            entry.dir.post(number, command)?;
            entry.update(|state| state.posted = number);
            entry.ring(Ring::Inbox);
        } else {
            let store = |journal: &mut Journal| journal.dir().post(number, command);
            // What is refused must not take effect later.
            self.amend(entry, Departure::Unseen, store)
                .inspect_err(|_| entry.dir.retract(number))?;
        }
        Ok(number)
    }

    /// Applies `change` to a task with no keeper. The caller holds [`Entry::change`].
    pub(super) fn amend(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        departure: Departure,
        mut change: impl FnMut(&mut Journal) -> io::Result<()>,
    ) -> io::Result<()> {
        // A process that we are just starting has a copy of every lock until it calls exec.
        for _ in 0..200 {
            match self.amend_now(entry, departure, &mut change) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
            thread::sleep(Duration::from_millis(5));
        }
        Err(os::try_again())
    }

    fn amend_now(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        departure: Departure,
        mut change: impl FnMut(&mut Journal) -> io::Result<()>,
    ) -> io::Result<()> {
        let held = entry.dir.try_lock()?.ok_or_else(os::try_again)?;
        let mut journal = Journal::open(&entry.dir)?;
        let record = journal.record();
        match (record.status, departure) {
            (Status::Running | Status::Waiting | Status::Idle, _) => {
                self.close_lost_run(entry, &mut journal)?
            }
            // Starting another keeper could go on for ever.
            (Status::Queued, Departure::Launched { seq }) if record.seq == seq => {
                self.close_lost_run(entry, &mut journal)?;
            }
            (Status::Queued | Status::Success | Status::Error | Status::Stopped, _) => {}
        }
        change(&mut journal)?;
        take_up_inbox(&mut journal)?;
        journal.commit().inspect_err(|_| journal.roll_back())?;
        let _ = fs::remove_file(entry.dir.file(TaskDir::FIFO));
        held.unlock()?;
        self.publish(entry, journal.into_record());
        Ok(())
    }

    fn close_lost_run(&self, entry: &Entry, journal: &mut Journal) -> io::Result<()> {
        let record = journal.record();
        let grace = self.config.grace.duration().unwrap_or_default();
        let survivors = os::end_strays(record.task_id, recorded_cli(record), grace);
        let outcome = match record.status {
            // Its turn was seen to succeed, and nothing was lost with the keeper.
            Status::Idle if record.pending.is_empty() => Outcome::Success,
            _ => entry.unless_stopping(Reason::Lost, "its keeper died, so nobody saw it end"),
        };
        if !survivors.is_empty() {
            journal.record_mut().warn(os::unkillable(&survivors));
        }
        crate::store::open_for_append(&journal.dir().file(TaskDir::STDOUT))?;
        journal.withdraw_requests();
        // Any of them may have reached the agent, so none is sent again.
        journal.drop_pending();
        if journal.record().in_turn() {
            journal.end_turn(abandoned_turn(journal, &outcome)?)?;
        }
        journal.finish(outcome);
        Ok(())
    }

    /// Ends a queued task, on disk if that can be done. The caller holds [`Entry::change`].
    pub(super) fn finish_unkept(self: &Arc<Self>, entry: &Arc<Entry>, outcome: Outcome) {
        let finished = self.amend(entry, Departure::Unseen, |journal| {
            if journal.record().status == Status::Queued {
                journal.drop_pending();
                journal.finish(outcome.clone());
            }
            Ok(())
        });
        if finished.is_err() {
            self.finish_in_memory(entry, outcome);
        }
    }

    /// The last resort, when the directory is gone or the disk is full.
    fn finish_in_memory(self: &Arc<Self>, entry: &Arc<Entry>, outcome: Outcome) {
        let mut record = Record::clone(&entry.record());
        (record.status, record.reason, record.error) = outcome.into_parts();
        (record.pid, record.keeper_pid, record.finished_at) = (None, None, Some(Time::now()));
        record.requests.clear();
        record.warn("this outcome could not be written to the task's directory".to_owned());
        self.publish(entry, record);
    }

    fn publish(self: &Arc<Self>, entry: &Arc<Entry>, record: Record) {
        let before = entry.record().status;
        match record.status {
            Status::Queued => lock(&self.queue).push(&record),
            _ => lock(&self.queue).remove(entry.id),
        }
        if record.status != before {
            let reason = record.reason.map(tracing::field::display);
            tracing::info!(task = %entry.id, reason, "{}", record.status);
        }
        entry.update(|state| {
            state.keepers_gone += u64::from(state.keeper.take().is_some());
            (state.posted, state.stopping) = (state.posted.max(record.inbox_seen), None);
            state.record = Arc::new(record);
        });
        *lock(&entry.reply) = None;
        self.announce(entry);
        self.dispatch();
    }
}

impl Entry {
    /// A stop is never an error, whatever became of the keeper during it.
    fn unless_stopping(&self, reason: Reason, message: &str) -> Outcome {
        let failed = || Outcome::Failed(Failure::new(reason, message));
        self.peek(|state| state.stopping).map_or_else(failed, Outcome::Stopped)
    }
}

/// The CLI's process, if the recorded pid still is that.
fn recorded_cli(record: &Record) -> Option<Process> {
    let same_boot = record.boot_id.is_some() && record.boot_id == os::boot_id();
    Process::find(record.pid?)
        .filter(|process| same_boot && Some(process.started) == record.pid_started)
}

fn take_up_inbox(journal: &mut Journal) -> io::Result<()> {
    while let Some((_, command)) = journal.take_command()? {
        match (command, journal.record().status == Status::Queued) {
            (Command::Message(_), false) => journal.set_status(Status::Queued),
            (Command::Stop { reason, .. }, true) => {
                journal.drop_pending();
                journal.finish(Outcome::Stopped(reason));
            }
            _ => {}
        }
    }
    // An earlier writer died between accepting a message and saying so.
    if journal.record().status.is_finished() && !journal.record().pending.is_empty() {
        journal.set_status(Status::Queued);
    }
    Ok(())
}

/// What the events tell of the turn that was under way.
fn abandoned_turn(journal: &Journal, outcome: &Outcome) -> io::Result<TurnSummary> {
    let turn = journal.record().turn;
    let (mut pieces, mut message_ids, mut wanted) =
        (Vec::new(), Vec::new(), TurnSummary::ANSWER_BYTES);
    journal.dir().events_backwards(|stored| {
        let skipped = wanted == 0 && stored.kind() == "text";
        let Some(event) = (!skipped).then(|| stored.parse()).flatten() else { return true };
        match event.kind {
            _ if event.turn != turn => return false,
            EventKind::Text { text } => {
                wanted = wanted.saturating_sub(text.len());
                pieces.push(text);
            }
            EventKind::ToolCall { .. } => wanted = 0,
            EventKind::Message { message_id, state: MessageState::Delivered, .. } => {
                message_ids.insert(0, message_id);
            }
            _ => {}
        }
        true
    })?;
    pieces.reverse();
    let answer = text::tail(&pieces.concat(), TurnSummary::ANSWER_BYTES).to_owned();
    let (status, _, error) = outcome.clone().into_parts();
    let outcome = if status == Status::Stopped { TurnOutcome::Stopped } else { TurnOutcome::Error };
    Ok(TurnSummary { outcome, error, answer, message_ids, usage: Default::default() })
}
