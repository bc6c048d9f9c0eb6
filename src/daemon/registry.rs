//! Every task that the home holds, by id, by age and by conversation.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    ops::Bound,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use super::Entry;
use crate::{
    api::{Code, Damaged, Refusal},
    os,
    store::{Home, RecordError, TaskDir},
    task::{TaskId, Time, text},
};

/// A task's place in the list.
pub type Position = (Time, TaskId);

#[derive(Debug, Default)]
pub struct Registry(RwLock<Indexes>);

#[derive(Debug, Default)]
struct Indexes {
    by_id: BTreeMap<TaskId, Arc<Entry>>,
    by_age: BTreeMap<Position, Arc<Entry>>,
    /// By key, then owner.
    conversations: BTreeMap<(String, String), Arc<Entry>>,
    /// Each task's place among those, since its record may lag behind a change of key.
    keys: BTreeMap<TaskId, (String, String)>,
    /// Parent, then child.
    families: BTreeSet<(TaskId, TaskId)>,
    /// A task, then another that works in its directory.
    guests: BTreeSet<(TaskId, TaskId)>,
    damaged: BTreeMap<TaskId, String>,
}

impl Indexes {
    fn open_conversation(&mut self, entry: &Arc<Entry>, key: (String, String)) {
        self.close_conversation(entry.id);
        if let Some(former) = self.conversations.insert(key.clone(), entry.clone()) {
            self.keys.remove(&former.id);
        }
        self.keys.insert(entry.id, key);
    }

    fn close_conversation(&mut self, id: TaskId) {
        self.keys.remove(&id).inspect(|key| _ = self.conversations.remove(key));
    }

    fn related(&self, pairs: &BTreeSet<(TaskId, TaskId)>, first: TaskId) -> Vec<Arc<Entry>> {
        let pairs = pairs.range((first, TaskId::LOWEST)..).take_while(|(of, _)| *of == first);
        pairs.filter_map(|(_, second)| self.by_id.get(second).cloned()).collect()
    }
}

impl Registry {
    /// Also returns the directories that unfinished tasks were copied or moved from.
    pub fn load(home: &Home) -> io::Result<(Self, HashMap<TaskId, TaskDir>)> {
        let (registry, mut origins) = (Self::default(), HashMap::new());
        for found in fs_err::read_dir(home.tasks())? {
            let name = found?.file_name();
            let Some(id) = name.to_str().and_then(TaskId::parse) else { continue };
            let problem = match home.task(id).read_record_and_origin() {
                Ok((record, origin)) if record.id() == id => {
                    let entry = Entry::new(home, record);
                    let may_run = |_: &TaskDir| {
                        let record = entry.record();
                        !record.status().is_finished()
                            || entry.dir.has_command(record.inbox_seen + 1)
                    };
                    origins.extend(origin.filter(may_run).map(|origin| (id, origin)));
                    registry.insert(&entry);
                    continue;
                }
                Ok((record, _)) => format!("session.json is that of task {}", record.id()),
                Err(RecordError::Unreadable(error)) if os::is_shortage(&error) => {
                    return Err(error);
                }
                Err(error) => error.to_string(),
            };
            tracing::warn!(task = %id, "left alone: {problem}");
            registry.write().damaged.insert(id, problem);
        }
        Ok((registry, origins))
    }

    fn read(&self) -> RwLockReadGuard<'_, Indexes> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Indexes> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, entry: &Arc<Entry>) {
        let (record, mut indexes) = (entry.record(), self.write());
        indexes.by_id.insert(entry.id, entry.clone());
        indexes.by_age.insert((record.spec().created_at, entry.id), entry.clone());
        indexes.families.extend(record.spec().parent.map(|parent| (parent, entry.id)));
        indexes.guests.extend(entry.host.map(|host| (host, entry.id)));
        if let Some(key) =
            record.spec().conversation.clone().filter(|_| !record.state().conversation_closed)
        {
            indexes.open_conversation(entry, (key, record.spec().owner.clone()));
        }
    }

    pub fn remove(&self, entry: &Entry) {
        self.close_conversation(entry);
        let (record, mut indexes) = (entry.record(), self.write());
        indexes.by_id.remove(&entry.id);
        record.spec().parent.inspect(|parent| _ = indexes.families.remove(&(*parent, entry.id)));
        entry.host.inspect(|host| _ = indexes.guests.remove(&(*host, entry.id)));
        indexes.by_age.remove(&(record.spec().created_at, entry.id));
    }

    pub fn open_conversation(&self, entry: &Arc<Entry>, key: String, owner: &str) {
        self.write().open_conversation(entry, (key, owner.to_owned()));
    }

    pub fn close_conversation(&self, entry: &Entry) {
        self.write().close_conversation(entry.id);
    }

    pub fn get(&self, id: TaskId) -> Option<Arc<Entry>> {
        self.read().by_id.get(&id).cloned()
    }

    /// Looks up an id or a prefix among the tasks that are `visible`.
    pub fn find(&self, id: &str, visible: impl Fn(&Entry) -> bool) -> Result<Arc<Entry>, Refusal> {
        let missing = |remedy: &str| {
            Code::NotFound.because(format!("there is no task {:?}; {remedy}", text::head(id, 60)))
        };
        let range = TaskId::starting_with(id).ok_or_else(|| {
            missing("an `id` is a task's UUID, or its first six or more characters")
        })?;
        let indexes = self.read();
        let mut found = indexes.by_id.range(range.clone()).filter(|(_, entry)| visible(entry));
        match (found.next(), found.next()) {
            (Some((_, entry)), None) => Ok(entry.clone()),
            (Some(_), Some(_)) => Err(Code::AmbiguousId
                .because(format!("several tasks begin with {id:?}; give more of the id"))),
            (None, _) => Err(match indexes.damaged.range(range).next() {
                Some((id, problem)) => Code::Damaged.because(format!(
                    "task {id} cannot be read: {problem}; its directory is left as it is"
                )),
                None => missing("GET /v1/tasks lists them"),
            }),
        }
    }

    pub fn children(&self, parent: TaskId) -> Vec<Arc<Entry>> {
        let indexes = self.read();
        indexes.related(&indexes.families, parent)
    }

    /// The tasks that work in the directory of `host`.
    pub fn guests(&self, host: TaskId) -> Vec<Arc<Entry>> {
        let indexes = self.read();
        indexes.related(&indexes.guests, host)
    }

    pub fn conversation(&self, key: &str, owner: &str) -> Option<Arc<Entry>> {
        self.read().conversations.get(&(key.to_owned(), owner.to_owned())).cloned()
    }

    /// The open conversations with this key, one per owner.
    pub fn conversations(&self, key: &str) -> Vec<Arc<Entry>> {
        let indexes = self.read();
        let from = indexes.conversations.range((key.to_owned(), String::new())..);
        from.take_while(|((found, _), _)| found == key).map(|(_, entry)| entry.clone()).collect()
    }

    pub fn conversation_keys(&self) -> Vec<(String, String)> {
        self.read().conversations.keys().cloned().collect()
    }

    /// Up to `limit` tasks that are `wanted`, newest first, from just after `cursor`. `wanted`
    /// runs under the lock, so it must not block.
    pub fn select(
        &self,
        cursor: Option<Position>,
        limit: usize,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<Arc<Entry>> {
        let before = (Bound::Unbounded, cursor.map_or(Bound::Unbounded, Bound::Excluded));
        let indexes = self.read();
        let entries = indexes.by_age.range(before).rev().map(|(_, entry)| entry);
        entries.filter(|entry| wanted(entry)).take(limit).cloned().collect()
    }

    pub fn all(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        self.select(None, usize::MAX, wanted)
    }

    pub fn damaged(&self) -> Vec<Damaged> {
        let indexes = self.read();
        let damaged = indexes.damaged.iter();
        damaged.map(|(id, problem)| Damaged { task_id: *id, problem: problem.clone() }).collect()
    }
}
