//! Starting keepers, and noticing when they are gone.

use std::{io, sync::Arc, time::Duration};

use super::{
    ChangeLock, Daemon, Entry,
    budget::Days,
    entry::{EntryState, Keeper},
    lock,
};
use crate::{
    keeper::{self, Launch, Nursery},
    life::recovery::Order,
    os::{self, FifoWriter, Process},
    store::{Journal, RecordError, TaskDir},
    task::{Ceiling, Failure, Mode, Outcome, Reason, Spec, Status},
};

pub(super) const SHARED_DIRECTORY: &str =
    "another live task may write in this directory; start with `worktree: true` to keep them apart";
/// How soon to try again what failed for want of descriptors, processes or a lock.
pub(super) const RETRY: Duration = Duration::from_millis(50);
/// How long guard and keeper get to exit after the keeper's last record.
const EXIT_TIME: Duration = Duration::from_millis(500);

impl Daemon {
    /// Reads a live task's record again. Returns when to do so once more, if no notification can
    /// be counted on for that.
    pub(super) fn reload(&self, entry: &Arc<Entry>) -> Option<Duration> {
        let before = entry.state();
        let again = match entry.dir.read_record() {
            Ok(record) => entry.take_record(record).then_some(EXIT_TIME),
            Err(error) => {
                entry.touch();
                let may_pass = |error: &io::Error| error.kind() != io::ErrorKind::NotFound;
                matches!(error, RecordError::Unreadable(error) if may_pass(&error)).then_some(RETRY)
            }
        };
        let now = entry.state();
        self.note_spending(entry, &before.record);
        self.marks.note(&now.record);
        self.announce(entry);
        let funds = |it: &EntryState| (it.record.state().spent(), it.record.spec().budget);
        if now.status().needs_caller() || funds(&now) != funds(&before) {
            self.dispatch();
        }
        again
    }

    /// Reads the record once. If it must be read again, [`Self::follow`] does that.
    pub(super) fn record_changed(&self, entry: &Arc<Entry>) {
        if self.reload(entry).is_some() {
            entry.peek(|state| state.keeper.iter().for_each(|it| it.look_again.notify_one()));
        }
    }

    /// Returns once keeper and guard are gone. With `watched`, it sleeps while all is well.
    async fn follow(self: &Arc<Self>, entry: &Arc<Entry>, keeper: &Keeper, watched: bool) {
        let usual = (!watched).then_some(RETRY);
        let mut pause = usual;
        loop {
            tokio::select! {
                () = keeper.fifo.closed() => return,
                () = keeper.look_again.notified(), if pause.is_none() => pause = Some(RETRY),
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {
                    let (entry, overdue) = (entry.clone(), pause == Some(EXIT_TIME));
                    let look = move |daemon: &Arc<Self>| {
                        // A guard under SIGSTOP would keep the FIFO open for ever.
                        if overdue {
                            keeper::keepers_of(&entry.dir).iter().for_each(Process::resume);
                        }
                        Ok(daemon.reload(&entry))
                    };
                    pause = self.read(look).await.unwrap_or(pause).or(usual);
                }
            }
        }
    }

    /// The other live tasks that may write where this one may.
    pub(super) fn sharing_directory(&self, spec: &Spec) -> Vec<Arc<Entry>> {
        let collides = |other: &Spec| {
            other.task_id != spec.task_id
                && other.cwd == spec.cwd
                && ![spec.mode, other.mode].contains(&Mode::ReadOnly)
        };
        let live = self.live_tasks().into_iter();
        live.filter(|other| other.peek(|state| collides(state.record.spec()))).collect()
    }

    pub(super) fn live_tasks(&self) -> Vec<Arc<Entry>> {
        let live = lock(&self.queue).live();
        live.into_iter().filter_map(|id| self.registry.get(id)).collect()
    }

    fn warn_of_sharing(self: &Arc<Self>, entry: &Arc<Entry>) {
        let sharers = self.sharing_directory(entry.record().spec());
        let newcomer = (!sharers.is_empty()).then(|| entry.clone());
        for sharer in sharers.into_iter().chain(newcomer) {
            if !sharer.record().state().lacks_warning(SHARED_DIRECTORY) {
                continue;
            }
            let daemon = self.clone();
            tokio::spawn(async move {
                let change = daemon.change(&sharer).await;
                if let Some(change) = change.filter(|_| !sharer.peek(EntryState::is_finished)) {
                    change.warn_and_let_go(SHARED_DIRECTORY.to_owned()).await;
                }
            });
        }
    }
}

impl ChangeLock {
    /// Fails only if trying again soon may help.
    pub(super) fn launch(&self, nursery: &mut Nursery) -> io::Result<()> {
        let failure = match self.spawn_keeper(nursery) {
            Ok(()) => return Ok(()),
            Err(error) if os::is_shortage(&error) => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::Other => {
                Failure::new(Reason::Spawn, format!("cannot start the task: {error}"))
            }
            Err(error) => Failure::storage(&error),
        };
        self.fail(failure)
    }

    /// Ends a queued task. Fails only if trying again soon may help.
    pub(super) fn fail(&self, failure: Failure) -> io::Result<()> {
        if self.entry.peek(|state| state.keeper.is_some()) {
            return Ok(());
        }
        let (outcome, unsent) = (Outcome::Failed(failure), self.takes_prose());
        self.settle(None, Some(Order::Finish { outcome, unsent }))
    }

    fn spawn_keeper(&self, nursery: &mut Nursery) -> io::Result<()> {
        let Self { daemon, entry, .. } = self;
        let held = self.lock_directory()?;
        let (_, record) = Journal::open(&entry.dir)?;
        if record.status() != Status::Queued {
            // A keeper began and died before it wrote a record. It must not be run twice.
            held.unlock()?;
            return self.settle(None, None);
        }
        // Without them the keeper could only fail, and with less to say.
        entry.dir.options(record.spec())?;
        let config = daemon.current_config();
        let profile = config.agents.get(&record.spec().agent);
        let profile =
            profile.ok_or_else(|| io::Error::other("its agent is no longer configured"))?;
        let found = profile.locate().ok_or_else(|| {
            io::Error::other(format!("`{}` is no longer installed", profile.program()))
        })?;
        let ceilings = daemon.ceilings(&record, &mut Days::new())?;
        let (fifo, keepers_end) = FifoWriter::create(&entry.dir.file(TaskDir::FIFO))?;
        let configs = [&*daemon.config, &config];
        let launch = Launch::new(configs, record.spec(), (profile, found), ceilings.clone());
        nursery.start_keeper(&entry.dir, &launch, [held, keepers_end])?;
        tracing::info!(task = %entry.id, agent = %record.spec().agent, "started");
        self.supervise(fifo, Some(record.seq()), ceilings);
        daemon.warn_of_sharing(entry);
        Ok(())
    }

    /// Follows a live keeper until it and its guard are gone, and then settles the task.
    pub(super) fn supervise(
        &self,
        fifo: FifoWriter,
        launched_at: Option<u64>,
        ceilings: Vec<Ceiling>,
    ) {
        let (daemon, entry) = (self.daemon.clone(), self.entry.clone());
        let (look_again, reply) = Default::default();
        let keeper = Arc::new(Keeper {
            fifo,
            is_own: launched_at.is_some(),
            look_again,
            reply,
            ceilings: ceilings.into(),
        });
        self.update(|state| {
            (state.keeper, state.unstored, state.queued_reason) = (Some(keeper.clone()), None, None)
        });
        lock(&daemon.queue).set_live(&entry.record());
        let watched = daemon.watcher.watch(&entry.dir);
        daemon.record_changed(&entry);
        tokio::spawn(async move {
            daemon.follow(&entry, &keeper, watched).await;
            drop(keeper);
            daemon.settle(entry, launched_at, None).await;
        });
    }
}
