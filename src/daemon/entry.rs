//! What the daemon holds of one task, and waiting for that to change.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::watch;

use super::{lock, view::Basis};
use crate::{
    api::{Until, Wait},
    os::Lifeline,
    store::{Progress, TaskDir},
    task::{Reason, Record, Span, Status, TaskId, Time},
};

#[derive(Debug)]
pub struct Entry {
    pub id: TaskId,
    pub dir: TaskDir,
    state: watch::Sender<State>,
    /// Held by whoever changes the task. It covers both "add a command" and "the keeper is gone:
    /// take up the inbox and publish the end", so no message falls between the two.
    changing: Mutex<()>,
    /// The usual status reply of a live task, and what it was made from.
    pub(super) reply: Mutex<Option<(Basis, Bytes)>>,
}

#[derive(Debug, Clone)]
pub struct State {
    /// Finished only once keeper and guard are gone and the inbox is empty.
    pub record: Arc<Record>,
    pub(super) keeper: Option<Arc<Lifeline>>,
    /// The number of the last command in the inbox.
    pub(super) posted: u64,
    /// Counts the keepers that have come and gone.
    pub(super) keepers_gone: u64,
    /// Why the keeper was told to stop, in case it cannot say so itself.
    pub(super) stopping: Option<Reason>,
    /// Changes with anything that a reply shows.
    pub(super) version: u64,
    /// When this daemon last saw it change, which is a little after its keeper changed it.
    pub(super) seen_at: Time,
    /// Why the webhook is failing, while it is.
    pub(super) webhook_trouble: Option<Arc<str>>,
    pub deleted: bool,
}

impl State {
    /// The task is not shown as needing the caller while a command may be about to change that,
    /// nor while its CLI is being ended with a message or a withdrawn request outstanding.
    pub fn status(&self) -> Status {
        let Record { status, inbox_seen, pending, requests, .. } = &*self.record;
        match status {
            Status::Waiting | Status::Idle if self.posted > *inbox_seen => Status::Running,
            Status::Waiting if requests.is_empty() => Status::Running,
            Status::Idle if !pending.is_empty() => Status::Running,
            status => *status,
        }
    }
}

impl Entry {
    pub(super) fn new(dir: TaskDir, record: Record) -> Arc<Self> {
        let id = record.task_id;
        let state = State {
            posted: record.inbox_seen,
            seen_at: record.updated_at,
            record: Arc::new(record),
            keeper: None,
            keepers_gone: 0,
            stopping: None,
            version: 0,
            webhook_trouble: None,
            deleted: false,
        };
        let (changing, reply) = Default::default();
        Arc::new(Self { id, dir, state: watch::Sender::new(state), changing, reply })
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Looks at the state without copying it. `look` must not block.
    pub fn peek<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    pub fn record(&self) -> Arc<Record> {
        self.peek(|state| state.record.clone())
    }

    pub fn watch(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub(super) fn change(&self) -> MutexGuard<'_, ()> {
        lock(&self.changing)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            change(state);
            (state.version, state.seen_at) = (state.version + 1, Time::now());
        });
    }

    /// Takes a live keeper's newer record. Its last one waits until the keeper is gone.
    pub(super) fn reload(&self) {
        let Ok(record) = self.dir.read_record() else { return self.update(|_| {}) };
        self.update(|state| {
            let order = |record: &Record| (record.seq, record.inbox_seen);
            let live = !record.status.is_finished() && record.status != Status::Queued;
            if live && state.keeper.is_some() && order(&record) >= order(&state.record) {
                state.record = Arc::new(record);
            }
        });
    }

    /// Returns whether `condition` came true in time. It counts as true for a deleted task.
    pub(super) async fn until(
        &self,
        limit: Option<Duration>,
        condition: impl Fn(&State) -> bool,
    ) -> bool {
        let mut changes = self.watch();
        let met = changes.wait_for(|state| state.deleted || condition(state));
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), met).await.is_ok()
    }

    /// Holds on as the caller's `wait` asks. A wait that runs out is no error.
    pub async fn wait(&self, wait: &Wait) {
        let Some(limit) = wait.wait.filter(|wait| *wait != Span::ZERO) else { return };
        let condition = |state: &State| match (wait.after, wait.until) {
            (Some(after), _) => {
                state.record.seq > after
                    || Progress::read(&self.dir, &state.record, None).is_ok_and(|p| p.seq > after)
            }
            (None, Some(Until::Done)) => state.status().is_done(),
            (None, None) => state.status().needs_caller(),
        };
        self.until(limit.duration(), condition).await;
    }
}
