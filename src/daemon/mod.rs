//! The daemon: start, status, stop and send, over the task directories.
//!
//! All that it has acknowledged is on disk, so it may be killed at any moment. A task has either
//! a keeper, which the daemon talks to through the inbox, or none; then the daemon takes the lock
//! and writes for it ([`recovery`]). Only the holder of a [`ChangeLock`] may do either.
//!
//! Files are touched only inside [`Daemon::blocking`] and [`Daemon::read`], and by the dispatcher's
//! and the watcher's own threads, so a slow disk never holds up the async runtime.

mod access;
mod accounts;
mod answer;
mod attachments;
mod budget;
mod confinement;
mod conversation;
mod dispatch;
mod elsewhere;
mod entry;
mod fallback;
mod feed;
mod idempotency;
mod inquiries;
mod keyed;
mod list;
mod merge;
mod node;
mod options;
mod order;
mod plan;
mod projects;
mod queue;
mod race;
mod readings;
mod recovery;
mod registry;
mod remove;
mod results;
mod send;
mod sessions;
mod settings;
mod shelf;
mod start;
mod stop;
mod supervise;
mod takeover;
mod tokens;
mod totals;
mod view;
mod watcher;
mod webhook;
mod worktree;

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool, mpsc},
};

pub use access::Caller;
pub use conversation::{check_key as check_conversation_key, check_owned};
pub use elsewhere::{Listed, Remote, Shares, Stage};
use entry::ChangeLock;
pub use entry::Entry;
pub use feed::Feed;
pub use idempotency::{Fingerprint, Key};
pub use keyed::Keyed;
pub use merge::MergeOutcome;
pub use node::Planned;
pub use race::Race;
pub use send::Accepted;
pub use start::Identity;
pub use tokens::{Credential, TokenFile, Tokens};
use tokio::{
    sync::{Semaphore, broadcast},
    task::{JoinHandle, spawn_blocking},
};
pub use totals::{Kind, Sum};
pub use webhook::most_webhooks;

use crate::{
    api::{Code, Refusal},
    config::{Config, Live},
    keeper::Nursery,
    store::{Claim, Home},
    task::Time,
};

/// Threads that read for callers at once. Thousands of streams must not mean thousands of threads.
const READERS: usize = 8;

pub struct Daemon {
    pub config: Arc<Config>,
    /// For all that says how a task runs, which needs no restart.
    live: Live,
    /// A sandbox has been tried, with success.
    sandbox_works: AtomicBool,
    pub home: Home,
    pub tokens: Tokens,
    pub started_at: Time,
    /// Its name in its cluster.
    pub node: Option<String>,
    elsewhere: elsewhere::Elsewhere,
    claim: Claim,
    registry: registry::Registry,
    queue: Mutex<queue::Queue>,
    agenda: Mutex<dispatch::Agenda>,
    marks: fallback::Marks,
    accounts: accounts::Accounts,
    races: race::Races,
    /// Wakes the thread that starts keepers.
    dispatcher: mpsc::SyncSender<()>,
    /// `None` once no keeper may be started. Locked while one is, so that a shutdown misses none.
    nursery: Mutex<Option<Nursery>>,
    watcher: watcher::Watcher,
    webhooks: webhook::Webhooks,
    readers: Arc<Semaphore>,
    readings: readings::Readings,
    /// Tasks that have changed in any way.
    changes: broadcast::Sender<Listed>,
    key_locks: Keyed,
    conversation_locks: Keyed,
    session_locks: Keyed,
    /// By repository.
    merge_locks: Keyed,
    /// By agent. Each one runs a CLI.
    inquiries: Keyed,
}

/// What a daemon does besides answering calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duties {
    /// Also those of a node, if the config has a cluster.
    All,
    /// It stays out of any cluster.
    Alone,
    /// It starts no task, sends no webhook, and deletes nothing unless it is told to.
    None,
}

impl Daemon {
    /// Reads the home, which the caller has claimed, and takes over the tasks in it.
    pub async fn open(
        config: Arc<Config>,
        (home, claim): (Home, Claim),
        tokens: Tokens,
        duties: Duties,
    ) -> io::Result<Arc<Self>> {
        let open = move || {
            let marks = fallback::Marks::default();
            let (registry, copies) = registry::Registry::load(&home, |record| marks.note(record))?;
            let (dispatcher, wakes) = mpsc::sync_channel(1);
            let daemon = Arc::new_cyclic(|daemon| Self {
                live: Live::new(config.clone()),
                sandbox_works: AtomicBool::new(false),
                node: config.cluster.as_ref().filter(|_| duties == Duties::All).map(|it| it.node()),
                elsewhere: elsewhere::Elsewhere::default(),
                config,
                home,
                tokens,
                started_at: Time::now(),
                claim,
                registry,
                queue: Mutex::default(),
                agenda: Mutex::default(),
                marks,
                accounts: accounts::Accounts::default(),
                races: race::Races::default(),
                dispatcher,
                nursery: Mutex::new(Some(Nursery::default())),
                watcher: watcher::Watcher::new(daemon.clone()),
                webhooks: webhook::Webhooks::new(),
                readers: Arc::new(Semaphore::new(READERS)),
                readings: readings::Readings::default(),
                changes: broadcast::Sender::new(4096),
                key_locks: Keyed::new(1),
                conversation_locks: Keyed::new(1),
                session_locks: Keyed::new(1),
                merge_locks: Keyed::new(1),
                inquiries: Keyed::new(2),
            });
            daemon.take_over(&copies, duties)?;
            daemon.load_races()?;
            // A copy of the home must not touch a landing of the original's.
            if copies.is_empty() {
                daemon.recover_landings();
            }
            if duties != Duties::None {
                daemon.start_dispatcher(wakes)?;
                daemon.resume_webhooks();
                daemon.start_accounts();
                daemon.start_retention();
            }
            Ok(daemon)
        };
        spawn_blocking(open).await?
    }

    /// The last valid version of the config file. Blocks.
    fn current_config(&self) -> Arc<Config> {
        self.live.current().0
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Listed> {
        self.changes.subscribe()
    }

    fn announce(&self, entry: &Arc<Entry>) {
        let _ = self.changes.send(Listed::Own(entry.clone()));
    }

    /// Starts no more keepers. What is queued stays so.
    pub async fn stop_launching(self: &Arc<Self>) {
        let _ = self
            .blocking(|daemon| {
                *lock(&daemon.nursery) = None;
                Ok(())
            })
            .await;
    }

    /// Fails if the home is gone, and makes its missing directories again. Blocks.
    pub fn check_home(&self) -> Result<(), Refusal> {
        if !self.claim.holds() {
            return Err(Code::Unavailable.because(format!(
                "the daemon's home, {}, or its daemon.lock was deleted or moved; restart the daemon",
                self.home.path().display()
            )));
        }
        Ok(self.home.create_directories()?)
    }

    /// A file in the home that is gone once it is closed. Blocks.
    pub fn temporary_file(&self) -> Result<std::fs::File, Refusal> {
        self.check_home()?;
        Ok(tempfile::tempfile_in(self.home.staging())?)
    }

    /// Runs `work` on a thread that may block, to its end even if the caller goes away.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let daemon = self.clone();
        outcome_of(spawn_blocking(move || work(&daemon))).await
    }

    /// The same for a short read, which waits its turn among the others.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.readers.clone().acquire_owned().await;
        self.blocking(move |daemon| (work(daemon), drop(turn)).0).await
    }
}

/// Runs a change of several steps to its end, so that a caller who hangs up cannot leave it half
/// done, or let go of its locks early.
pub async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    outcome_of(tokio::spawn(work)).await
}

async fn outcome_of<T>(work: JoinHandle<Result<T, Refusal>>) -> Result<T, Refusal> {
    work.await.map_err(|error| match error.is_cancelled() {
        true => Code::Unavailable.because(
            "the daemon is shutting down, and the call may have taken effect; once it is back, \
             repeat the call with the same `Idempotency-Key`",
        ),
        false => Code::Internal.because("the daemon failed; its log has the cause"),
    })?
}

/// A panic in one call must not take every later one with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
