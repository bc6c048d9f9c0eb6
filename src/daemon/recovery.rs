//! Writing for a task: through its keeper's inbox, or else in the keeper's place.
//!
//! [`life::recovery`](crate::life::recovery) decides what becomes of a task with no keeper. This
//! file reads what that needs, ends stray processes, stores the result and publishes it.

use std::{io, sync::Arc, thread, time::Duration};

use fs_err::{self as fs, File};

use super::{ChangeLock, Daemon, Entry, entry::Unstored, lock, supervise::RETRY};
use crate::{
    api::{Code, Refusal},
    driver,
    life::recovery::{self, LostRun, Order, Stored},
    os::{self, Process, Wake, environment::Mark},
    store::{self, Journal, TaskDir},
    task::{Command, Failure, Outcome, Reason, Record, Spec, Status, Time, text},
};

/// How soon to try again to store what the disk had no room for.
const STORE_AGAIN: Duration = Duration::from_secs(1);

/// A task's directory, locked, with what [`recovery::settle`] needs to know.
struct Opened {
    lock: File,
    journal: Journal,
    stored: Stored,
    lost: Option<LostRun>,
}

impl Daemon {
    /// Publishes what became of a task whose keeper and guard are gone. `launched_at` is the `seq`
    /// at which this daemon started that keeper, if it did.
    pub(super) async fn settle(
        self: Arc<Self>,
        entry: Arc<Entry>,
        launched_at: Option<u64>,
        order: Option<Order>,
    ) {
        while let Some(change) = self.change(&entry).await {
            let order = order.clone();
            let settle = move |change: &ChangeLock| Ok(change.settle(launched_at, order).is_ok());
            if change.run(settle).await.unwrap_or(true) {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Blocks.
    pub(super) fn takes_prose(&self, spec: &Spec) -> bool {
        self.current_config().agents.get(&spec.agent).is_some_and(driver::takes_prose)
    }

    fn store_later(self: &Arc<Self>, entry: &Arc<Entry>) {
        let (daemon, entry) = (self.clone(), entry.clone());
        tokio::spawn(async move {
            let store = |change: &ChangeLock| {
                let is_due =
                    || change.entry.peek(|it| it.unstored.is_some() && it.keeper.is_none());
                if is_due() && !change.entry.is_gone_from_disk() {
                    let _ = change.settle(None, None);
                    return Ok(is_due());
                }
                Ok(false)
            };
            loop {
                tokio::time::sleep(STORE_AGAIN).await;
                let Some(change) = daemon.change(&entry).await else { return };
                if change.run(store).await != Ok(true) {
                    return;
                }
            }
        });
    }
}

impl ChangeLock {
    /// Stores a command, and has it taken up: by the keeper, or else here. Returns its number.
    /// A command that is refused never takes effect.
    pub(super) fn post(&self, command: &Command) -> Result<u64, Refusal> {
        let (entry, state) = (&self.entry, self.entry.state());
        let number = state.posted + 1;
        let version = state.record.processes.keeper_version.unwrap_or(1);
        if state.keeper.as_ref().is_some_and(|it| !it.is_own) && version < command.keeper_version()
        {
            return Err(Code::Unsupported.because(
                "the task's keeper is of an earlier release, which cannot do this; stop the task \
                 or wait for it to finish, then try again",
            ));
        }
        let synced = entry.dir.post(number, command)?;
        if state.keeper.is_some() {
            if let Err(error) = synced {
                tracing::warn!(task = %entry.id, "a command may not survive a power cut: {error}");
            }
            self.update(|state| state.posted = number);
            entry.wake_keeper(Wake::Inbox);
        } else if let Err(error) = synced.and_then(|()| self.write_without_keeper(None)) {
            if entry.dir.retract(number).is_ok() {
                return Err(error.into());
            }
            // It cannot be taken back, so it stands.
            self.update(|state| state.posted = number);
            tokio::spawn(self.daemon.clone().settle(entry.clone(), None, None));
        }
        Ok(number)
    }

    /// Adds a warning to the task, whoever is writing it.
    pub(super) fn warn(&self, text: String) {
        let stored = match self.entry.state() {
            state if !state.record.state().lacks_warning(&text) => Ok(()),
            state if state.keeper.is_some() => self.post(&Command::Warning { text }).map(drop),
            _ => self.write_without_keeper(Some(Order::Warn(text))).map_err(Refusal::from),
        };
        if let Err(error) = stored {
            tracing::warn!(task = %self.entry.id, "cannot record a warning: {error}");
        }
    }

    pub(super) async fn warn_and_let_go(self, text: String) {
        let warn = |change: &Self| {
            change.warn(text);
            Ok(())
        };
        let _ = self.run(warn).await;
    }

    /// Takes up the inbox and carries out `order`. On an error, nothing has changed.
    pub(super) fn write_without_keeper(&self, order: Option<Order>) -> io::Result<()> {
        let Opened { lock, mut journal, stored, lost } = self.open(None)?;
        let (record, writes) = recovery::settle(stored, lost, order, Time::now());
        let written = writes.into_iter().try_for_each(|write| journal.perform(write));
        if let Err(error) = written.and_then(|()| journal.commit(&record)) {
            journal.roll_back();
            return Err(error);
        }
        self.publish(Some(lock), record, None);
        Ok(())
    }

    /// Publishes what has become of the task, even if that cannot be stored. It is then shown as far
    /// as is safe, and stored later. Fails only if trying again soon may help.
    pub(super) fn settle(&self, launched_at: Option<u64>, order: Option<Order>) -> io::Result<()> {
        let Opened { lock, mut journal, stored, lost } = match self.open(launched_at) {
            Ok(opened) => opened,
            Err(error) if os::is_shortage(&error) => return Err(error),
            Err(error) => {
                self.settle_unopened(&error, order);
                return Ok(());
            }
        };
        let is_durable = journal.sync_events().is_ok();
        let (record, writes) =
            recovery::settle(stored.clone(), lost.clone(), order.clone(), Time::now());
        let written = writes.into_iter().try_for_each(|write| journal.perform(write));
        match written.and_then(|()| journal.sync_events()) {
            Ok(()) => {
                let lags = journal.commit(&record).is_err();
                self.publish(
                    Some(lock),
                    record,
                    lags.then_some(Unstored { outcome: None, warning: None }),
                );
            }
            Err(error) => {
                journal.roll_back();
                if os::is_shortage(&error) {
                    return Err(error);
                }
                let lost =
                    lost.map(|lost| LostRun { outcome: self.outcome_unstored(&error), ..lost });
                let unstored = unstored(&error, lost.as_ref());
                let checkpoint = (!is_durable).then(|| self.entry.dir.read_record().ok()).flatten();
                let checkpoint = checkpoint.map(|record| self.stored(record)).transpose()?;
                let shown = recovery::show_unstored(stored, checkpoint, (lost, order), Time::now());
                self.publish(Some(lock), shown, Some(unstored));
            }
        }
        Ok(())
    }

    /// The directory is deleted or cannot be read, so all that is known is what was last seen.
    fn settle_unopened(&self, error: &io::Error, order: Option<Order>) {
        let (state, gone) = (self.entry.state(), self.entry.is_gone_from_disk());
        let mut record = Record::clone(&state.record);
        let was_live = record.status().is_live() || (gone && state.keeper.is_some());
        let lost = was_live.then(|| LostRun {
            outcome: self.outcome_unstored(error),
            ..self.end_lost_run(&record)
        });
        let (mut unstored, seq, now) = (unstored(error, lost.as_ref()), record.seq(), Time::now());
        unstored.outcome = unstored.outcome.or_else(|| state.unstored.as_ref()?.outcome.clone());
        let unread = self.entry.dir.unread(record.inbox_seen).unwrap_or_default();
        if gone {
            record.inbox_seen = state.posted;
        }
        let stored = Stored { record, pending: Vec::new(), unread };
        // With the directory gone, nothing is left that could run.
        let shown = match gone {
            true => recovery::settle(stored, lost, order, now).0.shown_at(seq),
            false => recovery::show_unstored(stored, None, (lost, order), now),
        };
        self.publish(None, shown, Some(unstored));
    }

    fn open(&self, launched_at: Option<u64>) -> io::Result<Opened> {
        let dir = &self.entry.dir;
        let lock = self.lock_directory()?;
        let (journal, record) = Journal::open(dir)?;
        // A keeper that wrote nothing would do no better if it were started again.
        let is_lost = record.status().is_live()
            || (record.status() == Status::Queued && launched_at == Some(record.seq()));
        let mut lost = is_lost.then(|| self.end_lost_run(&record));
        if let Some(lost) = lost.as_mut().filter(|_| record.state().in_turn()) {
            (lost.answer, lost.message_ids) = store::open_turn(dir, record.state().turn)?;
        }
        if is_lost && dir.file(TaskDir::STDOUT).exists() {
            // Cuts off a torn line.
            store::open_for_append(&dir.file(TaskDir::STDOUT))?;
        }
        Ok(Opened { lock, journal, stored: self.stored(record)?, lost })
    }

    fn stored(&self, record: Record) -> io::Result<Stored> {
        let dir = &self.entry.dir;
        Ok(Stored {
            pending: dir.pending(&record)?,
            unread: dir.unread(record.inbox_seen)?,
            record,
        })
    }

    pub(super) fn lock_directory(&self) -> io::Result<File> {
        // A process that we are just starting has a copy of every lock until it calls exec.
        for _ in 0..500 {
            if let Some(lock) = self.entry.dir.try_lock()? {
                return Ok(lock);
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(os::try_again())
    }

    /// Ends whatever guard and keeper have left.
    fn end_lost_run(&self, record: &Record) -> LostRun {
        let (Self { daemon, entry, .. }, state) = (self, self.entry.state());
        let mut mark = Mark::new(entry.id, entry.dir.path());
        let processes = &record.processes;
        mark.id_suffices = processes.keeper_pid.is_some() && processes.keeper_version.is_none();
        let reported = state.unstored.and_then(|unstored| unstored.outcome.clone());
        let survivors = match reported {
            Some(_) => Vec::new(),
            None => os::end_strays(&mark, recorded_cli(record), daemon.config.grace()),
        };
        LostRun {
            outcome: reported
                .unwrap_or_else(|| LostRun::outcome(state.stopping, &self.last_words())),
            unkillable: (!survivors.is_empty()).then(|| os::unkillable(&survivors)),
            prose: self.takes_prose(),
            ..LostRun::default()
        }
    }

    pub(super) fn takes_prose(&self) -> bool {
        self.daemon.takes_prose(self.entry.record().spec())
    }

    /// What the keeper said as it failed.
    fn last_words(&self) -> String {
        let log =
            store::file_tail(&self.entry.dir.file(TaskDir::KEEPER_LOG), 2000).unwrap_or_default();
        // After a panic's own words comes a note about backtraces.
        let line = log.text.lines().rfind(|line| !line.is_empty() && !line.starts_with("note: "));
        text::one_line(line.unwrap_or_default().trim_start_matches("subagentd: "), 500)
    }

    /// If we cannot write, the keeper most likely failed for the same reason.
    fn outcome_unstored(&self, error: &io::Error) -> Outcome {
        let state = self.entry.state();
        let reported = state.unstored.and_then(|unstored| unstored.outcome.clone());
        let stopped = state.stopping.map(|reason: Reason| Outcome::Stopped { reason });
        reported.or(stopped).unwrap_or_else(|| Outcome::Failed(Failure::storage(error)))
    }

    fn publish(&self, lock_held: Option<File>, record: Record, unstored: Option<Unstored>) {
        let (Self { daemon, entry, .. }, before) = (self, self.entry.state());
        if let Some(held) = lock_held {
            let _ = fs::remove_file(entry.dir.file(TaskDir::FIFO));
            // Closing would not do while a process that we are starting has a copy.
            let _ = held.unlock();
        }
        let is_stored = unstored.as_ref().is_none_or(|unstored| unstored.warning.is_none());
        if record.status() != before.record.status() {
            let reason = record.state().reason.map(tracing::field::display);
            tracing::info!(task = %entry.id, reason, "{}", record.status());
        }
        if unstored.is_some() && before.unstored.is_none() {
            daemon.store_later(entry);
        }
        daemon.marks.note(&record);
        // Held throughout, so that what it has spent is always either live or due to be counted.
        let (mut queue, is_queued) = (lock(&daemon.queue), record.status() == Status::Queued);
        if is_queued && is_stored {
            queue.push(&record)
        } else {
            queue.remove(entry.id)
        }
        self.update(|state| {
            state.queued_reason.take_if(|_| !is_queued);
            state.keepers_gone += u64::from(state.keeper.take().is_some());
            (state.posted, state.stopping) = (state.posted.max(record.inbox_seen), None);
            (state.record, state.unstored) = (Arc::new(record), unstored.map(Arc::new));
        });
        match before.unstored {
            Some(_) => daemon.count_soon(entry),
            None => daemon.note_spending(entry, &before.record),
        }
        drop(queue);
        daemon.announce(entry);
        daemon.dispatch();
        if before.keeper.is_some() {
            daemon.watcher.unwatch(&entry.dir);
        }
    }
}

fn unstored(error: &io::Error, lost: Option<&LostRun>) -> Unstored {
    Unstored {
        outcome: lost.map(|lost| lost.outcome.clone()),
        warning: Some(format!("this status could not be written to the task's directory: {error}")),
    }
}

/// The CLI's process, if the recorded pid still is that.
fn recorded_cli(record: &Record) -> Option<Process> {
    let recorded = &record.processes;
    let same_boot = recorded.boot_id.is_some() && recorded.boot_id == os::boot_id();
    Process::find(recorded.pid?)
        .filter(|process| same_boot && Some(process.started) == recorded.pid_started)
}
