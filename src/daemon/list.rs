//! Finding tasks: by id, by filter, and by when they changed.

use std::{cell::LazyCell, cmp::Reverse, sync::Arc};

use serde::{Deserialize, de::IntoDeserializer};
use serde_json::Value;

use super::{
    Caller, Daemon, Entry, Kind, Listed, Remote, Sum,
    entry::EntryState,
    lock,
    registry::Position,
    shelf::{Clues, Tag},
};
use crate::{
    api::{Code, Filter, Refusal, TaskPage, TaskSummary},
    task::{Metadata, Spec, Status, TaskId, Time},
};

const UNANNOUNCED_MICROS: i64 = 1_000_000;
const PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

impl Daemon {
    /// A task that the caller may not see does not exist for it. A race's id stands for its winner.
    pub fn find(&self, caller: &Caller, id: &str) -> Result<Arc<Entry>, Refusal> {
        self.registry.find(id, |entry| caller.sees(entry)).or_else(|refusal| {
            let race = self.find_race(caller, id).ok().filter(|_| refusal.code == Code::NotFound);
            self.winner_of(caller, &*race.ok_or(refusal)?)
        })
    }

    /// `metadata` holds keys and the values that they must have, as text.
    pub async fn list(
        self: &Arc<Self>,
        caller: &Caller,
        filter: &Filter,
        metadata: &[(String, String)],
    ) -> Result<TaskPage, Refusal> {
        let statuses = given(&filter.status).map(parse_statuses).transpose()?;
        let cursor = given(&filter.cursor).map(parse_cursor).transpose()?;
        let parent = given(&filter.parent).map(|id| self.find_anywhere(caller, id)).transpose()?;
        let limit = filter.limit.unwrap_or(PAGE).min(LARGEST_PAGE);
        if limit == 0 {
            return Err(Refusal::invalid("limit", "must be at least 1"));
        }
        let wanted = Wanted { filter, statuses, parent, metadata };
        let mut tasks = self.list_own(caller, &wanted, (cursor, limit)).await;
        let is_wanted =
            |it: &Remote| caller.sees_remote(&it.task) && wanted.matches_remote(&it.task);
        tasks.extend(
            self.select_remotes(cursor, limit + 1, is_wanted).iter().map(|it| it.task.clone()),
        );
        tasks.sort_by_key(|task| Reverse((task.created_at, task.task_id)));
        let more = tasks.len() > limit;
        tasks.truncate(limit);
        let last = tasks.last().filter(|_| more);
        let cursor = last.map(|task| format!("{}_{}", task.created_at.micros(), task.task_id));
        let damaged = if caller.sees_all() { self.registry.damaged() } else { Vec::new() };
        Ok(TaskPage { tasks, cursor, damaged })
    }

    fn find_anywhere(&self, caller: &Caller, id: &str) -> Result<TaskId, Refusal> {
        match &self.find_remotes(caller, id)[..] {
            [remote] => Ok(remote.task.task_id),
            _ => self.find(caller, id).map(|entry| entry.id),
        }
    }

    /// One more than `limit`, if there are so many.
    async fn list_own(
        self: &Arc<Self>,
        caller: &Caller,
        wanted: &Wanted<'_>,
        (mut cursor, limit): (Option<Position>, usize),
    ) -> Vec<TaskSummary> {
        let (mut tasks, clues) = (Vec::new(), wanted.clues(caller));
        while wanted.matches_node(&self.node) && tasks.len() <= limit {
            let count = limit + 1 - tasks.len();
            let is_wanted = |it: &Entry| caller.sees(it) && it.peek(|state| wanted.matches(state));
            let found =
                self.summaries(self.registry.select((cursor, count), &clues, is_wanted)).await;
            let is_last = found.len() < count;
            cursor = found.last().map(|task| (task.created_at, task.task_id));
            tasks.extend(found.into_iter().filter(|task| wanted.is_recent(task.updated_at)));
            if is_last {
                break;
            }
        }
        tasks
    }

    /// The tasks that may have changed since `time`, the longest unchanged first.
    pub fn changed_since(&self, caller: &Caller, time: Time) -> Vec<Listed> {
        // The daemon before us may have died with a change written and not yet announced.
        let slack = if time < self.started_at { UNANNOUNCED_MICROS } else { 0 };
        let since = time.micros() - slack;
        let clues = Clues { seen_since: Time::from_micros(since), ..caller.clues() };
        let own = self.registry.all(&clues, |it| it.peek(|state| state.seen_at.micros() >= since));
        let remote = self.select_remotes(None, usize::MAX, |it| it.seen_at.micros() >= since);
        let all = own.into_iter().map(Listed::Own).chain(remote.into_iter().map(Listed::Remote));
        let mut found: Vec<_> = all.filter(|task| task.is_seen_by(caller)).collect();
        found.sort_by_cached_key(Listed::seen_at);
        found
    }

    /// The tasks that the caller sees, added up; and since when the oldest of them has been queued.
    pub fn totals(&self, caller: &Caller) -> (Vec<(Kind, Sum)>, Option<Time>) {
        let sums = self.registry.totals().0.into_iter();
        let sums = sums.filter(|(kind, _)| caller.sees_all() || kind.owner == caller.name());
        let queued = lock(&self.queue).queued().into_iter().filter_map(|id| self.registry.get(id));
        let mut own = queued.filter(|entry| caller.sees(entry));
        (sums.collect(), own.next().map(|entry| entry.record().state().queued_at))
    }

    pub fn damaged_count(&self) -> usize {
        self.registry.damaged().len()
    }
}

/// A list's filter, parsed.
struct Wanted<'a> {
    filter: &'a Filter,
    statuses: Option<Vec<Status>>,
    parent: Option<TaskId>,
    metadata: &'a [(String, String)],
}

impl Wanted<'_> {
    fn clues(&self, caller: &Caller) -> Clues {
        let (Clues { mut tags, .. }, parent) =
            (caller.clues(), self.parent.map(|id| id.to_string()));
        let fields = [
            ("agent", &self.filter.agent),
            ("conversation", &self.filter.conversation),
            ("parent", &parent),
        ];
        tags.extend(
            fields.into_iter().filter_map(|(field, value)| Some(Tag::field(field, given(value)?))),
        );
        tags.extend(self.metadata.iter().map(|(key, value)| Tag::metadata(key, value)));
        Clues { statuses: self.statuses.clone(), tags, seen_since: self.filter.updated_after }
    }

    fn matches(&self, state: &EntryState) -> bool {
        let Spec { agent, conversation, parent, metadata, .. } = state.record.spec();
        self.matches_fields(state.status(), agent, conversation, (*parent, metadata))
            // A live task's output may be newer than its record, so its summary is judged instead.
            && (state.status().is_live() || self.is_recent(state.record.state().updated_at))
    }

    fn matches_remote(&self, task: &TaskSummary) -> bool {
        let TaskSummary { status, agent, conversation, parent, metadata, .. } = task;
        self.matches_fields(*status, agent, conversation, (*parent, metadata))
            && self.is_recent(task.updated_at)
            && self.matches_node(&task.node)
    }

    fn matches_fields(
        &self,
        status: Status,
        agent: &str,
        conversation: &Option<String>,
        (parent, metadata): (Option<TaskId>, &Metadata),
    ) -> bool {
        self.statuses.as_ref().is_none_or(|statuses| statuses.contains(&status))
            && given(&self.filter.agent).is_none_or(|wanted| wanted == agent)
            && given(&self.filter.conversation).is_none_or(|it| conversation.as_deref() == Some(it))
            && self.parent.is_none_or(|wanted| parent == Some(wanted))
            && has_metadata(metadata, self.metadata)
    }

    fn matches_node(&self, node: &Option<String>) -> bool {
        given(&self.filter.node).is_none_or(|wanted| node.as_deref() == Some(wanted))
    }

    fn is_recent(&self, updated_at: Time) -> bool {
        self.filter.updated_after.is_none_or(|time| updated_at > time)
    }
}

fn has_metadata(metadata: &Metadata, wanted: &[(String, String)]) -> bool {
    let metadata = LazyCell::new(|| metadata.to_map());
    wanted.iter().all(|(key, wanted)| match metadata.get(key) {
        Some(Value::String(text)) => text == wanted,
        Some(other) => serde_json::from_str(wanted).is_ok_and(|wanted: Value| *other == wanted),
        None => false,
    })
}

/// A form sends the fields that were left empty, too.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn parse_statuses(list: &str) -> Result<Vec<Status>, Refusal> {
    let parse = |name: &str| Status::deserialize(name.trim().into_deserializer());
    let parsed: Result<_, serde::de::value::Error> = list.split(',').map(parse).collect();
    parsed.map_err(|error| Refusal::invalid("status", format_args!("has an {error}")))
}

fn parse_cursor(cursor: &str) -> Result<Position, Refusal> {
    let parse = |(time, id): (&str, &str)| {
        Some((Time::from_micros(time.parse().ok()?)?, TaskId::parse(id)?))
    };
    let remedy = "is not one of ours; pass the previous page's `cursor` as it is";
    cursor.split_once('_').and_then(parse).ok_or_else(|| Refusal::invalid("cursor", remedy))
}
