//! Finished tasks that nobody is using, each packed into a few hundred bytes.
//!
//! Lists and metrics must not unpack them all, so the shelf also keeps them indexed by what a list
//! can filter on, and keeps their sums.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    ops::{Bound, RangeInclusive},
    sync::{Arc, atomic::AtomicU64},
};

use serde_json::Value;

use super::{registry::Position, totals::Totals};
use crate::{
    store::Home,
    task::{Record, Spec, Status, TaskId, Time},
};

/// Up to so many recent changes are sorted for a list. With more, a page soon fills without that.
const FEW: usize = 2000;

/// Something that a task has and a filter may ask for, hashed. Two may share a hash, so what the
/// shelf finds is only likely to match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u32);

impl Tag {
    fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish() as u32)
    }

    pub fn status(status: Status) -> Self {
        Self::of(("status", status as u8))
    }

    /// `field` is `agent`, `owner`, `conversation`, `parent` or `session`.
    pub fn field(field: &str, value: &str) -> Self {
        Self::of((field, value))
    }

    /// For text, and for the JSON that it may spell.
    pub fn metadata(key: &str, text: &str) -> Self {
        let json = serde_json::from_str::<Value>(text).ok().map(|mut json| {
            json.sort_all_objects();
            json.to_string()
        });
        Self::of(("metadata", key, json.as_deref().unwrap_or(text)))
    }

    fn all_of(record: &Record) -> Vec<Self> {
        let (spec, state) = (record.spec(), record.state());
        let mut tags = vec![
            Self::status(state.status),
            Self::field("agent", &spec.agent),
            Self::field("owner", &spec.owner),
        ];
        tags.extend(spec.conversation.iter().map(|key| Self::field("conversation", key)));
        tags.extend(spec.parent.map(|id| Self::field("parent", &id.to_string())));
        let sessions = state
            .session_id
            .iter()
            .chain(&state.former_sessions)
            .chain(spec.session.iter().map(|it| &it.id));
        tags.extend(sessions.map(|id| Self::field("session", id)));
        tags.extend(spec.metadata.to_map().iter().map(|(key, value)| match value {
            Value::String(text) => Self::metadata(key, text),
            other => Self::metadata(key, &other.to_string()),
        }));
        tags
    }
}

/// Narrows a search of the shelf.
#[derive(Debug, Clone, Default)]
pub struct Clues {
    /// It has one of these statuses. `None` for any.
    pub statuses: Option<Vec<Status>>,
    /// It has all of these.
    pub tags: Vec<Tag>,
    /// The daemon has seen it change since then.
    pub seen_since: Option<Time>,
}

/// What is known of a task without unpacking it. Times are in microseconds.
#[derive(Debug, Default)]
pub struct Label {
    pub id: TaskId,
    pub created_at: i64,
    /// The latest there is, for a task that has not finished.
    pub finished_at: i64,
    pub seen_at: i64,
    pub version: u64,
    /// These three are for the ledger.
    pub spent_seq: u64,
    pub final_turn: u32,
    pub counted: AtomicU64,
}

#[derive(Debug, Default)]
struct Packed {
    label: Label,
    record: Box<[u8]>,
}

/// Ordered by its place in the list.
#[derive(Debug, Clone)]
struct ByAge(Arc<Packed>);

impl ByAge {
    fn at((created_at, id): (i64, TaskId)) -> Self {
        Self(Arc::new(Packed {
            label: Label { id, created_at, ..Label::default() },
            ..Packed::default()
        }))
    }

    fn place(&self) -> (i64, TaskId) {
        (self.0.label.created_at, self.0.label.id)
    }
}

impl Ord for ByAge {
    fn cmp(&self, other: &Self) -> Ordering {
        self.place().cmp(&other.place())
    }
}

impl PartialOrd for ByAge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByAge {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl Eq for ByAge {}

#[derive(Debug)]
pub struct Shelf {
    /// A blank record. Most of any other is the same text.
    dictionary: Vec<u8>,
    by_id: BTreeMap<TaskId, ByAge>,
    by_tag: BTreeSet<(Tag, ByAge)>,
    by_change: BTreeSet<(i64, ByAge)>,
    pub totals: Totals,
}

impl Shelf {
    pub fn new(home: &Home) -> Self {
        let blank = Spec::bare(TaskId::LOWEST, home.task(TaskId::LOWEST).path());
        let dictionary =
            serde_json::to_vec(&Record::new(blank, Vec::new(), Vec::new())).unwrap_or_default();
        let (by_id, by_tag, by_change, totals) = Default::default();
        Self { dictionary, by_id, by_tag, by_change, totals }
    }

    /// Returns whether it could be packed.
    pub fn put(&mut self, record: &Record, label: Label) -> bool {
        let Ok(json) = serde_json::to_vec(record) else { return false };
        // Copied, since the compressor's own block has room to spare.
        let packed =
            lz4_flex::block::compress_prepend_size_with_dict(&json, &self.dictionary)[..].into();
        let task = ByAge(Arc::new(Packed { label, record: packed }));
        self.by_tag.extend(Tag::all_of(record).into_iter().map(|tag| (tag, task.clone())));
        self.by_change.insert((task.0.label.seen_at, task.clone()));
        self.by_id.insert(record.id(), task);
        self.totals.add(record);
        true
    }

    /// Takes it off the shelf.
    pub fn take<T>(&mut self, id: TaskId, unpacked: impl FnOnce(Record, &Label) -> T) -> Option<T> {
        let task = self.by_id.get(&id)?.clone();
        let json =
            lz4_flex::block::decompress_size_prepended_with_dict(&task.0.record, &self.dictionary)
                .ok()?;
        let record: Record = serde_json::from_slice(&json).ok()?;
        Tag::all_of(&record)
            .into_iter()
            .for_each(|tag| _ = self.by_tag.remove(&(tag, task.clone())));
        self.by_change.remove(&(task.0.label.seen_at, task.clone()));
        self.by_id.remove(&id);
        self.totals.subtract(&record);
        Some(unpacked(record, &task.0.label))
    }

    pub fn label(&self, id: TaskId) -> Option<&Label> {
        self.by_id.get(&id).map(|task| &task.0.label)
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.by_id.values().map(|task| &task.0.label)
    }

    pub fn ids_in(&self, range: RangeInclusive<TaskId>) -> impl Iterator<Item = TaskId> {
        self.by_id.range(range).map(|(id, _)| *id)
    }

    /// Up to `limit` that may match, newest first, from just after `cursor`. Those that are older
    /// than `floor` may be left out.
    pub fn search(
        &self,
        clues: &Clues,
        (cursor, floor): (Option<Position>, Option<Position>),
        limit: usize,
    ) -> Vec<&Label> {
        let floor = floor.map(|(time, id)| (time.micros(), id));
        let before =
            ByAge::at(cursor.map_or((i64::MAX, TaskId::LOWEST), |(time, id)| (time.micros(), id)));
        let since = clues.seen_since.map_or(i64::MIN, Time::micros);
        let is_wanted =
            |it: &&Status| clues.statuses.as_ref().is_none_or(|wanted| wanted.contains(it));
        let statuses = [Status::Success, Status::Error, Status::Stopped];
        let tag_sets = statuses
            .iter()
            .filter(is_wanted)
            .map(|it| [&clues.tags[..], &[Tag::status(*it)]].concat());
        let recent = self
            .by_change
            .range((since, ByAge::at((i64::MIN, TaskId::LOWEST)))..)
            .map(|(_, task)| task);
        let are_few = clues.seen_since.is_some() && recent.clone().nth(FEW).is_none();
        let mut found = Vec::new();
        for tags in tag_sets {
            if are_few {
                let has_all = |task: &ByAge| {
                    tags.iter().all(|tag| self.by_tag.contains(&(*tag, task.clone())))
                };
                found.extend(recent.clone().filter(|task| **task < before && has_all(task)));
            } else {
                let all = std::iter::successors(self.next_with(&tags, &before), |last| {
                    self.next_with(&tags, last)
                });
                let all = all.take_while(|task| Some(task.place()) > floor);
                found.extend(all.filter(|task| task.0.label.seen_at >= since).take(limit));
            }
        }
        found.sort_by(|a, b| b.cmp(a));
        found.into_iter().take(limit).map(|task| &task.0.label).collect()
    }

    /// The newest task before that one which has all the tags. Each tag in turn skips ahead to its
    /// next task, so the rarest sets the pace.
    fn next_with(&self, tags: &[Tag], before: &ByAge) -> Option<&ByAge> {
        let newest = |tag: Tag, bound: Bound<&ByAge>| {
            let bound = bound.map(|task| (tag, task.clone()));
            let (found, task) = self.by_tag.range((Bound::Unbounded, bound)).next_back()?;
            (*found == tag).then_some(task)
        };
        let (mut task, mut agreeing) = (newest(*tags.first()?, Bound::Excluded(before))?, 1);
        for tag in tags.iter().cycle().skip(1) {
            if agreeing == tags.len() {
                break;
            }
            let next = newest(*tag, Bound::Included(task))?;
            (agreeing, task) = (if next == task { agreeing + 1 } else { 1 }, next);
        }
        Some(task)
    }
}
