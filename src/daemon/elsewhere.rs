//! What the other nodes of a cluster have last told: their tasks, and what those have spent.
//! Without a cluster it stays empty.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use super::{Caller, Daemon, Entry, lock, registry::Position};
use crate::{
    api::TaskSummary,
    task::{Status, TaskId, Time},
};

/// A task of any node.
#[derive(Debug, Clone)]
pub enum Listed {
    Own(Arc<Entry>),
    Remote(Arc<Remote>),
}

/// What a follower must not miss: the status, the turn and the newest request.
pub type Stage = (Status, u32, u64);

#[derive(Debug)]
pub struct Remote {
    pub task: TaskSummary,
    /// When this daemon heard of it.
    pub(super) seen_at: Time,
    deleted: bool,
}

/// One node's part in a token's daily cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub(super) day_ends: Time,
    pub(super) spent: f64,
    pub(super) set_aside: f64,
    pub(super) costliest_turn: f64,
}

/// By owner.
pub type Shares = BTreeMap<String, Share>;

#[derive(Debug, Default)]
pub(super) struct Elsewhere(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    by_id: BTreeMap<TaskId, Arc<Remote>>,
    by_age: BTreeMap<Position, Arc<Remote>>,
    /// With when each was last seen.
    away: HashMap<String, Time>,
    /// By node.
    shares: HashMap<String, Shares>,
    is_loaded: bool,
}

impl Known {
    fn remove(&mut self, id: TaskId) -> Option<Arc<Remote>> {
        self.by_id.remove(&id).and_then(|old| self.by_age.remove(&(old.task.created_at, id)))
    }

    fn insert(&mut self, task: TaskSummary) -> Arc<Remote> {
        let (id, created_at) = (task.task_id, task.created_at);
        let last_seen = task.node.as_ref().and_then(|node| self.away.get(node)).copied();
        let task = TaskSummary { last_seen, ..task };
        let remote = Arc::new(Remote { task, seen_at: Time::now(), deleted: false });
        self.remove(id);
        self.by_id.insert(id, remote.clone());
        self.by_age.insert((created_at, id), remote.clone());
        remote
    }
}

impl Listed {
    pub fn id(&self) -> TaskId {
        match self {
            Self::Own(entry) => entry.id,
            Self::Remote(remote) => remote.task.task_id,
        }
    }

    /// `None` once it is deleted.
    pub fn stage(&self) -> Option<Stage> {
        match self {
            Self::Own(entry) => entry.peek(|state| {
                let task = state.record.state();
                (!state.deleted).then(|| (state.status(), task.turn, task.last_request_id))
            }),
            Self::Remote(remote) => {
                let TaskSummary { status, turn, requests, .. } = &remote.task;
                let request = requests.last().map_or(0, |request| request.request_id);
                (!remote.deleted).then_some((*status, *turn, request))
            }
        }
    }

    pub fn is_seen_by(&self, caller: &Caller) -> bool {
        match self {
            Self::Own(entry) => caller.sees(entry),
            Self::Remote(remote) => caller.sees_remote(&remote.task),
        }
    }

    pub(super) fn seen_at(&self) -> Time {
        match self {
            Self::Own(entry) => entry.peek(|state| state.seen_at),
            Self::Remote(remote) => remote.seen_at,
        }
    }
}

impl Daemon {
    pub async fn summary_of(self: &Arc<Self>, task: &Listed) -> TaskSummary {
        match task {
            Listed::Own(entry) => self.summary(entry).await,
            Listed::Remote(remote) => remote.task.clone(),
        }
    }

    fn announce_remote(&self, remote: Arc<Remote>) {
        if !self.has_task(remote.task.task_id) {
            let _ = self.changes.send(Listed::Remote(remote));
        }
    }

    pub fn note_remote(&self, task: TaskSummary) {
        let remote = lock(&self.elsewhere.0).insert(task);
        self.announce_remote(remote);
    }

    /// It has been deleted, or has become our own.
    pub fn forget_remote(&self, id: TaskId) {
        let old = lock(&self.elsewhere.0).remove(id);
        if let Some(task) = old.map(|old| old.task.clone()) {
            self.announce_remote(Arc::new(Remote { task, seen_at: Time::now(), deleted: true }));
        }
    }

    /// `away` has when each was last seen.
    pub fn note_away(&self, away: HashMap<String, Time>) {
        let mut known = lock(&self.elsewhere.0);
        if known.away == away {
            return;
        }
        let was_away = std::mem::replace(&mut known.away, away);
        let has_moved = |node: &String| was_away.get(node) != known.away.get(node);
        let tasks = known.by_id.values().map(|remote| &remote.task);
        let moved: Vec<_> = tasks.filter(|it| it.node.iter().any(has_moved)).cloned().collect();
        let moved: Vec<_> = moved.into_iter().map(|task| known.insert(task)).collect();
        drop(known);
        // A follower has nothing to doubt of one that has finished.
        let unfinished = moved.into_iter().filter(|remote| !remote.task.status.is_finished());
        unfinished.for_each(|remote| self.announce_remote(remote));
    }

    pub fn note_shares(&self, node: String, shares: Shares) {
        lock(&self.elsewhere.0).shares.insert(node, shares);
        self.dispatch();
    }

    /// Says that all has been heard that there was to hear, or forgets the tasks to start anew.
    pub fn set_remotes_loaded(&self, is_loaded: bool) {
        let mut known = lock(&self.elsewhere.0);
        known.is_loaded = is_loaded;
        if !is_loaded {
            (known.by_id, known.by_age) = Default::default();
        }
    }

    /// Whether the cluster is sure to know that this task is ours, and no longer on offer.
    pub(super) fn is_known_as_ours(&self, id: TaskId) -> bool {
        let known = lock(&self.elsewhere.0);
        known.is_loaded && !known.by_id.contains_key(&id)
    }

    /// Those whose id begins with `prefix`.
    pub fn find_remotes(&self, caller: &Caller, prefix: &str) -> Vec<Arc<Remote>> {
        let known = lock(&self.elsewhere.0);
        let found = TaskId::starting_with(prefix).into_iter().flat_map(|it| known.by_id.range(it));
        let found = found.filter(|(id, it)| caller.sees_remote(&it.task) && !self.has_task(**id));
        found.map(|(_, remote)| remote.clone()).collect()
    }

    /// Up to `limit` that are `wanted`, newest first, from just after `cursor`.
    pub fn select_remotes(
        &self,
        cursor: Option<Position>,
        limit: usize,
        wanted: impl Fn(&Remote) -> bool,
    ) -> Vec<Arc<Remote>> {
        let before = (Bound::Unbounded, cursor.map_or(Bound::Unbounded, Bound::Excluded));
        let known = lock(&self.elsewhere.0);
        let all = known.by_age.range(before).rev().map(|(_, remote)| remote);
        all.filter(|it| wanted(it) && !self.has_task(it.task.task_id))
            .take(limit)
            .cloned()
            .collect()
    }

    /// The other nodes' parts in the day that ends then.
    pub(super) fn remote_shares(&self, owner: &str, day_ends: Time) -> Vec<Share> {
        let known = lock(&self.elsewhere.0);
        let shares = known.shares.values().filter_map(|shares| shares.get(owner).copied());
        shares.filter(|share| share.day_ends == day_ends).collect()
    }
}
