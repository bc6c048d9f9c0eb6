//! What the daemon holds of one task, and the right to change it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, watch};

use super::{Daemon, shelf::Label, view::SharedReply};
use crate::{
    api::{Code, Refusal},
    os::{FifoWriter, Wake},
    store::{Home, TaskDir},
    task::{Ceiling, Outcome, Reason, Record, Status, TaskId, Time},
};

/// How long a call waits for another to let go of its task, as a deletion may take minutes.
const BUSY_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Entry {
    pub id: TaskId,
    pub dir: TaskDir,
    /// The other task in whose directory this one works.
    pub(super) host: Option<TaskId>,
    state: watch::Sender<EntryState>,
    changing: Arc<Mutex<()>>,
    /// The newest event that any caller has been told of. A reader may get to one before its
    /// notification has raised `version`.
    newest_read: AtomicU64,
    /// The event up to which the ledger has it. Only the holder of the book uses it.
    pub(super) counted: AtomicU64,
}

#[derive(Debug, Clone)]
pub struct EntryState {
    pub record: Arc<Record>,
    pub(super) keeper: Option<Arc<Keeper>>,
    /// The number of the last command in the inbox.
    pub(super) posted: u64,
    /// Counts the keepers that have exited. It is the generation of the next or current one.
    pub(super) keepers_gone: u64,
    /// Why the keeper was told to stop, in case it cannot say so itself.
    pub(super) stopping: Option<Reason>,
    /// Set while the directory lags behind `record`.
    pub(super) unstored: Option<Arc<Unstored>>,
    /// Changes with anything that a reply shows.
    pub(super) version: u64,
    /// When this daemon last saw it change, which is a little after its keeper changed it.
    pub(super) seen_at: Time,
    /// Why the webhook is failing, while it is.
    pub(super) webhook_trouble: Option<Arc<str>>,
    /// Why the dispatcher last passed it over.
    pub(super) queued_reason: Option<Arc<str>>,
    pub deleted: bool,
}

/// What the daemon has of a task only while a keeper runs it.
#[derive(Debug)]
pub(super) struct Keeper {
    pub fifo: FifoWriter,
    /// This daemon started it, so it is of this release even before its record says so.
    pub is_own: bool,
    /// Asks for the record to be read again in a while.
    pub look_again: Notify,
    pub reply: SharedReply,
    /// As it was last told them.
    pub ceilings: std::sync::Mutex<Vec<Ceiling>>,
}

#[derive(Debug)]
pub(super) struct Unstored {
    /// How a lost run was reported to have ended, which is what must be stored in the end.
    pub outcome: Option<Outcome>,
    /// `None` if the events are stored, and only the record lags.
    pub warning: Option<String>,
}

impl EntryState {
    /// A task is finished only once keeper and guard are gone and the inbox is read. Nor is it
    /// shown as needing the caller while a command may be about to change that, or while its CLI
    /// is being ended with a message or a withdrawn request outstanding.
    pub fn status(&self) -> Status {
        let (state, unread) = (self.record.state(), self.posted > self.record.inbox_seen);
        match state.status {
            status if status.is_finished() && self.keeper.is_some() => Status::Running,
            status if status.is_finished() && unread => Status::Queued,
            Status::Waiting | Status::Idle if unread => Status::Running,
            Status::Waiting if state.requests.is_empty() => Status::Running,
            Status::Idle if !state.pending.is_empty() => Status::Running,
            status => status,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.status().is_finished()
    }
}

impl Entry {
    pub(super) fn new(home: &Home, record: Record) -> Arc<Self> {
        let (id, host) = (record.id(), home.host_of(record.spec()));
        let state = watch::Sender::new(EntryState {
            posted: record.inbox_seen,
            seen_at: record.state().updated_at,
            record: Arc::new(record),
            keeper: None,
            keepers_gone: 0,
            stopping: None,
            unstored: None,
            version: 0,
            webhook_trouble: None,
            queued_reason: None,
            deleted: false,
        });
        let (changing, newest_read, counted) = Default::default();
        Arc::new(Self { id, dir: home.task(id), host, state, changing, newest_read, counted })
    }

    pub(super) fn from_shelf(home: &Home, record: Record, label: &Label) -> Arc<Self> {
        let entry = Self::new(home, record);
        entry.counted.store(label.counted.load(Ordering::Relaxed), Ordering::Relaxed);
        entry.state.send_modify(|state| {
            state.version = label.version;
            state.seen_at = Time::from_micros(label.seen_at).unwrap_or(state.seen_at);
        });
        entry
    }

    /// Whether its record and its [label](Self::label) are all there is to know of it.
    pub(super) fn is_at_rest(&self) -> bool {
        self.state.receiver_count() == 0
            && self.peek(|state| {
                // A later release's names would not come out as they went in.
                let is_known = !state.record.spec().is_from_later_release()
                    && state.record.state().reason != Some(Reason::Unknown);
                let is_settled = state.unstored.is_none() && state.webhook_trouble.is_none();
                state.is_finished() && is_settled && is_known && !state.deleted
            })
    }

    pub(super) fn label(&self) -> Label {
        self.peek(|entry| {
            let state = entry.record.state();
            Label {
                id: self.id,
                created_at: entry.record.spec().created_at.micros(),
                finished_at: state
                    .finished_at
                    .filter(|_| entry.is_finished())
                    .map_or(i64::MAX, Time::micros),
                seen_at: entry.seen_at.max(state.updated_at).micros(),
                version: entry.version,
                spent_seq: state.spent_seq,
                final_turn: state.final_turn.unwrap_or(0),
                counted: self.counted.load(Ordering::Relaxed).into(),
            }
        })
    }

    pub fn state(&self) -> EntryState {
        self.state.borrow().clone()
    }

    /// Looks at the state without copying it. `look` must not block.
    pub fn peek<T>(&self, look: impl FnOnce(&EntryState) -> T) -> T {
        look(&self.state.borrow())
    }

    pub fn record(&self) -> Arc<Record> {
        self.peek(|state| state.record.clone())
    }

    pub fn watch(&self) -> watch::Receiver<EntryState> {
        self.state.subscribe()
    }

    fn update(&self, change: impl FnOnce(&mut EntryState)) {
        self.state.send_modify(|state| {
            change(state);
            (state.version, state.seen_at) = (state.version + 1, Time::now());
        });
    }

    /// Notes that its output has grown.
    pub(super) fn touch(&self) {
        self.update(|_| {});
    }

    pub(super) fn set_webhook_trouble(&self, trouble: Option<String>) {
        self.update(|state| state.webhook_trouble = trouble.map(Into::into));
    }

    /// Returns whether that is news.
    pub(super) fn set_queued_reason(&self, why: Option<String>) -> bool {
        let is_news = self.peek(|state| state.queued_reason.as_deref() != why.as_deref());
        if is_news {
            self.update(|state| state.queued_reason = why.map(Into::into));
        }
        is_news
    }

    /// Takes a live keeper's newer record. The record that ends the task is published only once
    /// the keeper has exited. Returns whether `record` may be that last one.
    pub(super) fn take_record(&self, record: Record) -> bool {
        let mut may_be_last = false;
        self.update(|state| {
            let progress = |record: &Record| (record.seq(), record.inbox_seen);
            let (status, shown) = (record.status(), state.record.status());
            may_be_last =
                !status.is_live() && (record.seq() > state.record.seq() || shown.is_finished());
            let goes_on = status.is_live() || (status, shown) == (Status::Queued, Status::Queued);
            if goes_on && state.keeper.is_some() && progress(&record) >= progress(&state.record) {
                state.record = Arc::new(record);
            }
        });
        may_be_last
    }

    pub(super) fn note_read(&self, seq: u64) {
        self.newest_read.fetch_max(seq, Ordering::SeqCst);
    }

    /// Whether what was made at `version`, with the events up to `seq`, may still be shown.
    pub(super) fn is_current(&self, version: u64, seq: u64) -> bool {
        self.peek(|state| state.version == version)
            && seq >= self.newest_read.load(Ordering::SeqCst)
    }

    pub(super) fn wake_keeper(&self, wake: Wake) {
        self.peek(|state| state.keeper.iter().for_each(|keeper| keeper.fifo.wake(wake)));
    }

    /// Returns whether `condition` came true in time. It counts as true for a deleted task.
    pub(super) async fn until(
        &self,
        limit: Option<Duration>,
        condition: impl Fn(&EntryState) -> bool,
    ) -> bool {
        let mut changes = self.watch();
        let met = changes.wait_for(|state| state.deleted || condition(state));
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), met).await.is_ok()
    }
}

/// The right to change a task that has not been deleted. It covers both "add a command" and "the
/// keeper is gone: take up the inbox and publish the end", so no message falls between the two.
///
/// Its methods block.
pub(super) struct ChangeLock {
    pub daemon: Arc<Daemon>,
    pub entry: Arc<Entry>,
    _held: OwnedMutexGuard<()>,
}

impl ChangeLock {
    fn new(daemon: &Arc<Daemon>, entry: &Arc<Entry>, held: OwnedMutexGuard<()>) -> Option<Self> {
        let change = || Self { daemon: daemon.clone(), entry: entry.clone(), _held: held };
        entry.peek(|state| !state.deleted).then(change)
    }

    pub fn update(&self, change: impl FnOnce(&mut EntryState)) {
        self.entry.update(change);
    }

    /// Does `work` on a thread that may block, and then lets go.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.daemon.clone().blocking(move |_| work(&self)).await
    }
}

impl Daemon {
    /// `None` if the task is deleted.
    pub(super) async fn change(self: &Arc<Self>, entry: &Arc<Entry>) -> Option<ChangeLock> {
        ChangeLock::new(self, entry, entry.changing.clone().lock_owned().await)
    }

    pub(super) fn change_blocking(self: &Arc<Self>, entry: &Arc<Entry>) -> Option<ChangeLock> {
        ChangeLock::new(self, entry, entry.changing.clone().blocking_lock_owned())
    }

    /// For a call, which must be answered whatever the task is held for.
    pub(super) async fn change_soon(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
    ) -> Result<ChangeLock, Refusal> {
        let id = entry.id;
        let busy = |_| {
            Code::Unavailable.because(format!("task {id} is being ended or deleted; try again"))
        };
        let change = tokio::time::timeout(BUSY_PATIENCE, self.change(entry)).await.map_err(busy)?;
        change.ok_or_else(|| {
            Code::NotFound.because(format!("task {id} has been deleted; start a new one"))
        })
    }
}

impl Entry {
    pub(super) fn is_gone_from_disk(&self) -> bool {
        self.dir
            .path()
            .symlink_metadata()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }
}
