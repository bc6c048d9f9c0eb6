//! Every task that the home holds, by id, by age and by conversation.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    ops::Bound,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use super::Entry;
use crate::{
    api::{Code, Damaged, Refusal},
    os,
    store::{Home, RecordError},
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
    /// Parent, then child.
    families: BTreeSet<(TaskId, TaskId)>,
    damaged: BTreeMap<TaskId, String>,
}

impl Registry {
    pub fn load(home: &Home) -> io::Result<Self> {
        let registry = Self::default();
        for found in fs::read_dir(home.tasks())? {
            let name = found?.file_name();
            let Some(id) = name.to_str().and_then(TaskId::parse) else { continue };
            let dir = home.task(id);
            let problem = match dir.read_record() {
                Ok(record) if record.task_id == id => {
                    registry.insert(&Entry::new(dir, record));
                    continue;
                }
                Ok(record) => format!("session.json is that of task {}", record.task_id),
                Err(RecordError::Unreadable(error)) if os::is_shortage(&error) => {
                    return Err(error);
                }
                Err(error) => error.to_string(),
            };
            tracing::warn!(task = %id, "left alone: {problem}");
            registry.write().damaged.insert(id, problem);
        }
        Ok(registry)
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
        indexes.by_age.insert((record.created_at, entry.id), entry.clone());
        indexes.families.extend(record.parent.map(|parent| (parent, entry.id)));
        if let Some(key) = record.conversation.clone().filter(|_| !record.conversation_closed) {
            indexes.conversations.insert((key, record.owner.clone()), entry.clone());
        }
    }

    pub fn remove(&self, entry: &Entry) {
        self.close_conversation(entry);
        let (record, mut indexes) = (entry.record(), self.write());
        indexes.by_id.remove(&entry.id);
        record.parent.inspect(|parent| _ = indexes.families.remove(&(*parent, entry.id)));
        indexes.by_age.remove(&(record.created_at, entry.id));
    }

    pub fn close_conversation(&self, entry: &Entry) {
        let record = entry.record();
        let Some(key) = record.conversation.clone() else { return };
        let (key, mut indexes) = ((key, record.owner.clone()), self.write());
        if indexes.conversations.get(&key).is_some_and(|current| current.id == entry.id) {
            indexes.conversations.remove(&key);
        }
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
        let family =
            indexes.families.range((parent, TaskId::LOWEST)..).take_while(|(of, _)| *of == parent);
        family.filter_map(|(_, child)| indexes.by_id.get(child).cloned()).collect()
    }

    /// The open conversations with this key, one per owner.
    pub fn conversations(&self, key: &str) -> Vec<Arc<Entry>> {
        let indexes = self.read();
        let from = indexes.conversations.range((key.to_owned(), String::new())..);
        from.take_while(|((found, _), _)| found == key).map(|(_, entry)| entry.clone()).collect()
    }

    /// Up to `limit` tasks that are `wanted`, newest first, from just after `cursor`.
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
