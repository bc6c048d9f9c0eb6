//! Starting keepers in the queue's order, and noticing when they are gone.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use super::{Daemon, Entry, lock, queue::Next, recovery::Departure};
use crate::{
    keeper::Launch,
    os::{self, Lifeline, Ring},
    store::{Journal, TaskDir},
    task::{Command, Failure, Mode, Outcome, Reason, Record, Status},
};

pub(super) const SHARED_DIRECTORY: &str =
    "another live task may write in this directory; start with `worktree: true` to keep them apart";
/// How soon to try again what failed for want of descriptors, processes or a lock.
pub(super) const RETRY: Duration = Duration::from_millis(50);

impl Daemon {
    pub(super) fn dispatch(&self) {
        let _ = self.dispatcher.try_send(());
    }

    /// One thread starts all keepers, so they start in order.
    pub(super) fn start_dispatcher(self: &Arc<Self>, wakes: mpsc::Receiver<()>) -> io::Result<()> {
        let (daemon, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let serve = move || {
            let _context = runtime.enter();
            while wakes.recv().is_ok() {
                while daemon.launch_next() {}
            }
        };
        thread::Builder::new().name("dispatcher".into()).spawn(serve)?;
        self.dispatch();
        Ok(())
    }

    pub(super) fn max_of_agent(&self, agent: &str) -> usize {
        let limit = self.config.agents.get(agent).and_then(|profile| profile.max_running);
        limit.map_or(usize::MAX, usize::from)
    }

    fn launch_next(self: &Arc<Self>) -> bool {
        let max_of = |agent: &str| self.max_of_agent(agent);
        let idle_since = |id| {
            let idle = |state: &super::entry::State| state.status() == Status::Idle;
            self.registry.get(id)?.peek(|state| idle(state).then_some(state.record.updated_at))
        };
        let next = lock(&self.queue).next(self.config.max_running.get(), max_of, idle_since);
        match next.filter(|_| !self.is_leaving()) {
            Some(Next::Start(id)) => {
                match self.registry.get(id) {
                    Some(entry) => self.launch(&entry),
                    None => lock(&self.queue).remove(id),
                }
                true
            }
            Some(Next::Evict(id)) => {
                self.registry.get(id).inspect(|entry| entry.ring(Ring::Yield));
                false
            }
            None => false,
        }
    }

    fn launch(self: &Arc<Self>, entry: &Arc<Entry>) {
        let changing = entry.change();
        // It may have been stopped since the queue named it.
        if entry.peek(|state| state.keeper.is_some() || state.record.status != Status::Queued) {
            return;
        }
        let launched = self.spawn_keeper(entry);
        match &launched {
            Err(error) if os::is_shortage(error) => {
                drop(changing);
                return thread::sleep(RETRY);
            }
            Err(error) => {
                let reason =
                    if os::is_storage_full(error) { Reason::Storage } else { Reason::Spawn };
                let failure = Failure::new(reason, format!("cannot start the task: {error}"));
                return self.finish_unkept(entry, Outcome::Failed(failure));
            }
            Ok(()) => drop(changing),
        }
        let sharers = self.sharing_directory(&entry.record());
        for sharer in sharers.iter().chain(sharers.first().map(|_| entry)) {
            if !sharer.record().warnings.iter().any(|warning| warning == SHARED_DIRECTORY) {
                self.warn(sharer, SHARED_DIRECTORY.to_owned());
            }
        }
    }

    fn spawn_keeper(self: &Arc<Self>, entry: &Arc<Entry>) -> io::Result<()> {
        let held = entry.dir.try_lock()?.ok_or_else(os::try_again)?;
        let journal = Journal::open(&entry.dir)?;
        let record = journal.record();
        if record.status != Status::Queued {
            // A keeper began and died before it wrote a record. It must not be run twice.
            drop((journal, held));
            return self.amend(entry, Departure::Unseen, |_| Ok(()));
        }
        let profile = self.config.agents.get(&record.agent);
        let profile =
            profile.ok_or_else(|| io::Error::other("its agent is no longer configured"))?;
        let found = profile.locate().ok_or_else(|| {
            io::Error::other(format!("`{}` is no longer installed", profile.program()))
        })?;
        let (lifeline, bell) = Lifeline::create(&entry.dir.file(TaskDir::FIFO))?;
        let command =
            Launch::new(&self.config, profile, found).keeper_command(&entry.dir, held, bell)?;
        // The runtime reaps the guard once this handle is dropped.
        tokio::process::Command::from(command).spawn()?;
        tracing::info!(task = %entry.id, agent = %record.agent, "started");
        self.supervise(entry, lifeline, Departure::Launched { seq: record.seq });
        Ok(())
    }

    /// Follows a live keeper until it and its guard are gone.
    pub(super) fn supervise(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        lifeline: Lifeline,
        how: Departure,
    ) {
        let lifeline = Arc::new(lifeline);
        entry.update(|state| state.keeper = Some(lifeline.clone()));
        lock(&self.queue).set_live(&entry.record());
        let watched = self.watcher.watch(&entry.dir);
        self.record_changed(entry);

        let (daemon, entry) = (self.clone(), entry.clone());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = lifeline.closed() => break,
                    () = tokio::time::sleep(RETRY), if !watched => daemon.record_changed(&entry),
                }
            }
            tokio::task::spawn_blocking(move || daemon.settle(&entry, how));
        });
    }

    pub(super) fn record_changed(&self, entry: &Arc<Entry>) {
        entry.reload();
        self.announce(entry);
        if entry.peek(|state| state.status() == Status::Idle) {
            self.dispatch();
        }
    }

    /// The other live tasks that may write where this one may.
    pub(super) fn sharing_directory(&self, record: &Record) -> Vec<Arc<Entry>> {
        let collides = |other: &Record| {
            other.task_id != record.task_id
                && other.cwd == record.cwd
                && ![record.mode, other.mode].contains(&Mode::ReadOnly)
        };
        let live = lock(&self.queue).live();
        let live = live.into_iter().filter_map(|id| self.registry.get(id));
        live.filter(|other| other.peek(|state| collides(&state.record))).collect()
    }

    /// Adds a warning to a task, whoever is writing it.
    pub(super) fn warn(self: &Arc<Self>, entry: &Arc<Entry>, text: String) {
        let _changing = entry.change();
        if let Err(error) = self.post(entry, &Command::Warning { text }) {
            tracing::warn!(task = %entry.id, "cannot record a warning: {error}");
        }
    }
}

impl Entry {
    pub(super) fn ring(&self, ring: Ring) {
        self.peek(|state| state.keeper.iter().for_each(|keeper| keeper.ring(ring)));
    }
}
