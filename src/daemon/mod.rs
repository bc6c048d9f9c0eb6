//! The daemon: start, status, stop and send, over the task directories.
//!
//! It holds nothing that the disk does not, so it may be killed at any moment. A task has either
//! a keeper, which the daemon talks to through the inbox, or none; then the daemon takes the lock
//! and writes for it ([`recovery`]). Every change runs to its end on a blocking thread under the
//! task's own mutex, so a caller that hangs up cannot leave one half done.

mod access;
mod attachments;
mod conversation;
mod entry;
mod feed;
mod idempotency;
mod list;
mod queue;
mod recovery;
mod registry;
mod remove;
mod send;
mod start;
mod stop;
mod supervise;
mod tokens;
mod view;
mod watcher;
mod webhook;

use std::{
    hash::{BuildHasher, Hash, RandomState},
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
};

pub use access::Caller;
pub use entry::Entry;
pub use feed::Feed;
pub use idempotency::Key;
pub use send::Accepted;
pub use tokens::Tokens;
use tokio::sync::broadcast;

use crate::{
    api::{Code, Refusal},
    config::Config,
    doctor::Doctor,
    store::Home,
    task::Time,
};

pub struct Daemon {
    pub config: Arc<Config>,
    pub home: Home,
    pub doctor: Doctor,
    pub tokens: Tokens,
    pub started_at: Time,
    registry: registry::Registry,
    queue: Mutex<queue::Queue>,
    /// Wakes the thread that starts keepers.
    dispatcher: mpsc::SyncSender<()>,
    watcher: watcher::Watcher,
    webhooks: webhook::Webhooks,
    /// Tasks that have changed in any way.
    changes: broadcast::Sender<Arc<Entry>>,
    key_locks: Stripes,
    conversation_locks: Stripes,
    leaving: AtomicBool,
}

impl Daemon {
    /// Reads the home, which the caller has claimed, and takes over the tasks in it. Blocks.
    pub fn open(
        config: Arc<Config>,
        home: Home,
        tokens: Tokens,
        doctor: Doctor,
    ) -> io::Result<Arc<Self>> {
        let (dispatcher, wakes) = mpsc::sync_channel(1);
        let daemon = Self::load(config, home, tokens, doctor, dispatcher)?;
        daemon.start_dispatcher(wakes)?;
        daemon.resume_webhooks();
        daemon.start_retention();
        Ok(daemon)
    }

    /// As [`Self::open`], but it starts no task, and deletes none unless it is told to.
    pub fn open_dormant(
        config: Arc<Config>,
        home: Home,
        tokens: Tokens,
        doctor: Doctor,
    ) -> io::Result<Arc<Self>> {
        Self::load(config, home, tokens, doctor, mpsc::sync_channel(1).0)
    }

    fn load(
        config: Arc<Config>,
        home: Home,
        tokens: Tokens,
        doctor: Doctor,
        dispatcher: mpsc::SyncSender<()>,
    ) -> io::Result<Arc<Self>> {
        let registry = registry::Registry::load(&home)?;
        let daemon = Arc::new_cyclic(|daemon| Self {
            config,
            home,
            doctor,
            tokens,
            started_at: Time::now(),
            registry,
            queue: Mutex::default(),
            dispatcher,
            watcher: watcher::Watcher::new(daemon.clone()),
            webhooks: webhook::Webhooks::default(),
            changes: broadcast::Sender::new(4096),
            key_locks: Stripes::default(),
            conversation_locks: Stripes::default(),
            leaving: AtomicBool::new(false),
        });
        daemon.take_over();
        Ok(daemon)
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Entry>> {
        self.changes.subscribe()
    }

    fn announce(&self, entry: &Arc<Entry>) {
        let _ = self.changes.send(entry.clone());
    }

    /// Starts no more keepers. What is queued stays so.
    pub fn leave(&self) {
        self.leaving.store(true, Ordering::SeqCst);
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    /// Runs `work` to its end, even if the caller goes away.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let daemon = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&daemon)).await;
        done.map_err(|_| Code::Internal.because("the daemon failed; its log has the cause"))?
    }
}

/// A panic in one call must not take every later one with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One lock per key, in bounded memory: keys that share a stripe wait for each other.
#[derive(Default)]
struct Stripes {
    hasher: RandomState,
    locks: [Mutex<()>; 32],
}

impl Stripes {
    fn lock(&self, key: impl Hash) -> MutexGuard<'_, ()> {
        lock(&self.locks[self.hasher.hash_one(key) as usize % self.locks.len()])
    }
}
