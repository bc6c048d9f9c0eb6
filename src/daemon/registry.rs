//! Every task that the home holds, by id, by age and by conversation.
//!
//! A task that is in use, or among the newest, has an [`Entry`]. The others lie on the [`Shelf`],
//! and get an entry again whenever they are asked for.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    ops::Bound,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, atomic::Ordering, mpsc},
    thread,
};

use super::{
    Entry,
    shelf::{Clues, Label, Shelf},
    totals::Totals,
};
use crate::{
    api::{Code, Damaged, Refusal},
    os,
    store::{Home, RecordError, TaskDir},
    task::{Record, TaskId, Time, text},
};

/// The newest tasks keep their entries, as lists and callers come back to those.
const KEPT_AT_HAND: usize = 500;
/// Others are shelved once there may be so many.
const SHELVED_AT_ONCE: usize = 100;
/// Records go from thread to thread in batches, since each handover may cost a wake-up.
const READ_AT_ONCE: usize = 32;

/// A task's place in the list.
pub type Position = (Time, TaskId);

#[derive(Debug)]
pub struct Registry {
    home: Home,
    indexes: RwLock<Indexes>,
}

#[derive(Debug)]
struct Indexes {
    by_id: BTreeMap<TaskId, Arc<Entry>>,
    /// The id of each entry.
    by_age: BTreeSet<Position>,
    shelf: Shelf,
    /// How many entries there may be before some are shelved.
    most_entries: usize,
    /// By key, then owner.
    conversations: BTreeMap<(String, String), TaskId>,
    /// Each task's place among those, since its record may lag behind a change of key.
    keys: BTreeMap<TaskId, (String, String)>,
    /// Parent, then child.
    families: BTreeSet<(TaskId, TaskId)>,
    /// A task, then another that works in its directory.
    guests: BTreeSet<(TaskId, TaskId)>,
    damaged: BTreeMap<TaskId, String>,
}

fn position(entry: &Entry) -> Position {
    (entry.peek(|state| state.record.spec().created_at), entry.id)
}

impl Indexes {
    fn open_conversation(&mut self, id: TaskId, key: (String, String)) {
        self.close_conversation(id);
        if let Some(former) = self.conversations.insert(key.clone(), id) {
            self.keys.remove(&former);
        }
        self.keys.insert(id, key);
    }

    fn close_conversation(&mut self, id: TaskId) {
        self.keys.remove(&id).inspect(|key| _ = self.conversations.remove(key));
    }

    fn link(&mut self, entry: &Entry) {
        let (id, record) = (entry.id, entry.record());
        self.families.extend(record.spec().parent.map(|parent| (parent, id)));
        self.guests.extend(entry.host.map(|host| (host, id)));
        if let Some(key) =
            record.spec().conversation.clone().filter(|_| !record.state().conversation_closed)
        {
            self.open_conversation(id, (key, record.spec().owner.clone()));
        }
    }

    fn hold(&mut self, entry: &Arc<Entry>) {
        self.by_id.insert(entry.id, entry.clone());
        self.by_age.insert(position(entry));
        if self.by_id.len() > self.most_entries {
            self.shelve_the_unused();
            self.most_entries = self.by_id.len().max(KEPT_AT_HAND) + SHELVED_AT_ONCE;
        }
    }

    fn shelve_the_unused(&mut self) {
        let older: Vec<_> = self.by_age.iter().rev().skip(KEPT_AT_HAND).copied().collect();
        for place @ (_, id) in older {
            // With the indexes locked, nobody can get another reference.
            let entry = self.by_id.get(&id).filter(|entry| Arc::strong_count(entry) == 1);
            if entry.is_some_and(|it| it.is_at_rest() && self.shelf.put(&it.record(), it.label())) {
                self.by_id.remove(&id);
                self.by_age.remove(&place);
            }
        }
    }
}

fn related(pairs: &BTreeSet<(TaskId, TaskId)>, first: TaskId) -> Vec<TaskId> {
    let pairs = pairs.range((first, TaskId::LOWEST)..).take_while(|(of, _)| *of == first);
    pairs.map(|(_, second)| *second).collect()
}

/// Hands every record to `take`. A thread reads ahead, so that reading and shelving overlap.
fn read_records(
    home: &Home,
    mut take: impl FnMut(TaskId, Result<(Record, Option<TaskDir>), RecordError>) -> io::Result<()>,
) -> io::Result<()> {
    let mut ids = Vec::new();
    for found in fs_err::read_dir(home.tasks())? {
        ids.extend(found?.file_name().to_str().and_then(TaskId::parse));
    }
    let read = |&id| (id, home.task(id).read_record_and_origin());
    let mut batches = ids.chunks(READ_AT_ONCE).map(|ids| Vec::from_iter(ids.iter().map(read)));
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(1);
        thread::Builder::new()
            .spawn_scoped(scope, move || batches.try_for_each(|it| sender.send(it)))?;
        receiver.into_iter().flatten().try_for_each(|(id, read)| take(id, read))
    })
}

impl Registry {
    /// Shows each record to `note`. Also returns the directories that unfinished tasks were copied
    /// or moved from.
    pub fn load(
        home: &Home,
        note: impl Fn(&Record),
    ) -> io::Result<(Self, HashMap<TaskId, TaskDir>)> {
        let (by_id, by_age, conversations, keys, families, guests, damaged) = Default::default();
        let (shelf, most_entries, mut origins) = (Shelf::new(home), KEPT_AT_HAND, HashMap::new());
        let mut indexes = Indexes {
            by_id,
            by_age,
            shelf,
            most_entries,
            conversations,
            keys,
            families,
            guests,
            damaged,
        };
        read_records(home, |id, read| {
            let problem = match read {
                Ok((record, origin)) if record.id() == id => {
                    note(&record);
                    let entry = Entry::new(home, record);
                    let record = entry.record();
                    let may_run = !record.status().is_finished()
                        || entry.dir.has_command(record.inbox_seen + 1);
                    origins.extend(origin.filter(|_| may_run).map(|origin| (id, origin)));
                    indexes.link(&entry);
                    if may_run || !entry.is_at_rest() || !indexes.shelf.put(&record, entry.label())
                    {
                        // Not with `hold`: nothing shows yet that its inbox is unread.
                        indexes.by_age.insert(position(&entry));
                        indexes.by_id.insert(id, entry);
                    }
                    return Ok(());
                }
                Ok((record, _)) => format!("session.json is that of task {}", record.id()),
                Err(RecordError::Unreadable(error)) if os::is_shortage(&error) => {
                    return Err(error);
                }
                Err(error) => error.to_string(),
            };
            tracing::warn!(task = %id, "left alone: {problem}");
            indexes.damaged.insert(id, problem);
            Ok(())
        })?;
        Ok((Self { home: home.clone(), indexes: RwLock::new(indexes) }, origins))
    }

    fn read(&self) -> RwLockReadGuard<'_, Indexes> {
        self.indexes.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Indexes> {
        self.indexes.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, entry: &Arc<Entry>) {
        let mut indexes = self.write();
        indexes.link(entry);
        indexes.hold(entry);
    }

    pub fn remove(&self, entry: &Entry) {
        let (record, mut indexes) = (entry.record(), self.write());
        indexes.close_conversation(entry.id);
        indexes.by_id.remove(&entry.id);
        record.spec().parent.inspect(|parent| _ = indexes.families.remove(&(*parent, entry.id)));
        entry.host.inspect(|host| _ = indexes.guests.remove(&(*host, entry.id)));
        indexes.by_age.remove(&(record.spec().created_at, entry.id));
    }

    pub fn open_conversation(&self, entry: &Entry, key: String, owner: &str) {
        self.write().open_conversation(entry.id, (key, owner.to_owned()));
    }

    pub fn close_conversation(&self, entry: &Entry) {
        self.write().close_conversation(entry.id);
    }

    pub fn contains(&self, id: TaskId) -> bool {
        let indexes = self.read();
        indexes.by_id.contains_key(&id) || indexes.shelf.label(id).is_some()
    }

    pub fn get(&self, id: TaskId) -> Option<Arc<Entry>> {
        let held = self.read().by_id.get(&id).cloned();
        held.or_else(|| {
            let mut indexes = self.write();
            let unpack = |record, label: &Label| Entry::from_shelf(&self.home, record, label);
            let unpacked = indexes.shelf.take(id, unpack).inspect(|entry| indexes.hold(entry));
            unpacked.or_else(|| indexes.by_id.get(&id).cloned())
        })
    }

    fn get_all(&self, ids: Vec<TaskId>) -> Vec<Arc<Entry>> {
        ids.into_iter().filter_map(|id| self.get(id)).collect()
    }

    /// Looks up an id or a prefix among the tasks that are `visible`.
    pub fn find(&self, id: &str, visible: impl Fn(&Entry) -> bool) -> Result<Arc<Entry>, Refusal> {
        let missing = |remedy: &str| {
            Code::NotFound.because(format!("there is no task {:?}; {remedy}", text::head(id, 60)))
        };
        let range = TaskId::starting_with(id).ok_or_else(|| {
            missing("an `id` is a task's UUID, or its first six or more characters")
        })?;
        let ids: Vec<_> = {
            let indexes = self.read();
            indexes
                .by_id
                .range(range.clone())
                .map(|(id, _)| *id)
                .chain(indexes.shelf.ids_in(range.clone()))
                .collect()
        };
        let mut found =
            ids.into_iter().filter_map(|id| self.get(id)).filter(|entry| visible(entry));
        match (found.next(), found.next()) {
            (Some(entry), None) => Ok(entry),
            (Some(_), Some(_)) => Err(Code::AmbiguousId
                .because(format!("several tasks begin with {id:?}; give more of the id"))),
            (None, _) => Err(match self.read().damaged.range(range).next() {
                Some((id, problem)) => Code::Damaged.because(format!(
                    "task {id} cannot be read: {problem}; its directory is left as it is"
                )),
                None => missing("GET /v1/tasks lists them"),
            }),
        }
    }

    pub fn children(&self, parent: TaskId) -> Vec<Arc<Entry>> {
        let ids = related(&self.read().families, parent);
        self.get_all(ids)
    }

    /// The tasks that work in the directory of `host`.
    pub fn guests(&self, host: TaskId) -> Vec<Arc<Entry>> {
        let ids = related(&self.read().guests, host);
        self.get_all(ids)
    }

    pub fn conversation(&self, key: &str, owner: &str) -> Option<Arc<Entry>> {
        let id = *self.read().conversations.get(&(key.to_owned(), owner.to_owned()))?;
        self.get(id)
    }

    /// The open conversations with this key, one per owner.
    pub fn conversations(&self, key: &str) -> Vec<Arc<Entry>> {
        let ids = {
            let indexes = self.read();
            let from = indexes.conversations.range((key.to_owned(), String::new())..);
            from.take_while(|((found, _), _)| found == key).map(|(_, id)| *id).collect()
        };
        self.get_all(ids)
    }

    pub fn conversation_keys(&self) -> Vec<(String, String)> {
        self.read().conversations.keys().cloned().collect()
    }

    /// Up to `limit` tasks that are `wanted`, newest first, from just after `cursor`. All that are
    /// wanted must fit the `clues`. `wanted` runs under the lock, so it must not block.
    pub fn select(
        &self,
        (mut cursor, limit): (Option<Position>, usize),
        clues: &Clues,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<Arc<Entry>> {
        let mut found = Vec::new();
        loop {
            let count = limit - found.len();
            let likely = self.likely((cursor, count), clues, &wanted);
            found.extend(likely.iter().filter_map(|(_, id)| self.get(*id)).filter(|it| wanted(it)));
            if likely.len() < count || found.len() == limit {
                return found;
            }
            cursor = likely.last().copied();
        }
    }

    /// As [`Self::select`], but it unpacks none, so some may not be wanted after all.
    pub fn likely(
        &self,
        (cursor, limit): (Option<Position>, usize),
        clues: &Clues,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<Position> {
        let (indexes, before) = (self.read(), cursor.map_or(Bound::Unbounded, Bound::Excluded));
        let held = indexes.by_age.range((Bound::Unbounded, before)).rev().copied();
        let held = held.filter(|(_, id)| indexes.by_id.get(id).is_some_and(|entry| wanted(entry)));
        let mut places: Vec<_> = held.take(limit).collect();
        // If those fill the page, as they do most first pages, nothing older can get on it.
        let floor = places.last().copied().filter(|_| places.len() == limit);
        let shelved = indexes.shelf.search(clues, (cursor, floor), limit).into_iter();
        places.extend(shelved.filter_map(|it| Some((Time::from_micros(it.created_at)?, it.id))));
        places.sort_by_key(|place| Reverse(*place));
        places.truncate(limit);
        places
    }

    pub fn all(&self, clues: &Clues, wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        self.select((None, usize::MAX), clues, wanted)
    }

    /// The tasks that are not on the shelf, oldest first. All unfinished ones are among them.
    pub fn held(&self) -> Vec<Arc<Entry>> {
        let indexes = self.read();
        indexes.by_age.iter().filter_map(|(_, id)| indexes.by_id.get(id).cloned()).collect()
    }

    /// Looks at every task, and unpacks none. `look` must not block.
    pub fn survey<T>(&self, mut look: impl FnMut(&Label) -> Option<T>) -> Vec<T> {
        let indexes = self.read();
        let mut found: Vec<_> = indexes.by_id.values().filter_map(|it| look(&it.label())).collect();
        found.extend(indexes.shelf.labels().filter_map(look));
        found
    }

    /// Notes up to which event the ledger has a task.
    pub fn set_counted(&self, id: TaskId, seq: u64) {
        let indexes = self.read();
        let held = indexes.by_id.get(&id).map(|entry| &entry.counted);
        let counted = held.or(indexes.shelf.label(id).map(|label| &label.counted));
        counted.inspect(|counted| counted.store(seq, Ordering::Relaxed));
    }

    pub fn totals(&self) -> Totals {
        let indexes = self.read();
        let mut totals = indexes.shelf.totals.clone();
        indexes.by_id.values().for_each(|entry| entry.peek(|state| totals.add(&state.record)));
        totals
    }

    pub fn damaged(&self) -> Vec<Damaged> {
        let indexes = self.read();
        let damaged = indexes.damaged.iter();
        damaged.map(|(id, problem)| Damaged { task_id: *id, problem: problem.clone() }).collect()
    }
}
