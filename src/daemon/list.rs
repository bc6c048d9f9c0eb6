//! Finding tasks: by id, by filter, and by when they changed.

use std::{cell::LazyCell, sync::Arc};

use serde::{Deserialize, de::IntoDeserializer};
use serde_json::Value;

use super::{Caller, Daemon, Entry, entry::EntryState, registry::Position};
use crate::{
    api::{Code, Filter, Refusal, TaskPage, TaskSummary},
    task::{Record, Spec, Status, TaskId, Time},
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
        let parent = given(&filter.parent).map(|id| self.find(caller, id)).transpose()?;
        let limit = filter.limit.unwrap_or(PAGE).min(LARGEST_PAGE);
        if limit == 0 {
            return Err(Refusal::invalid("limit", "must be at least 1"));
        }
        let matches = |state: &EntryState| {
            let spec = state.record.spec();
            statuses.as_ref().is_none_or(|statuses| statuses.contains(&state.status()))
                && given(&filter.agent).is_none_or(|agent| agent == spec.agent)
                && given(&filter.conversation)
                    .is_none_or(|key| spec.conversation.as_deref() == Some(key))
                && parent.as_ref().is_none_or(|parent| spec.parent == Some(parent.id))
                && has_metadata(spec, metadata)
                // A live task's output may be newer than its record, so it is judged below.
                && filter.updated_after.is_none_or(|time| {
                    state.status().is_live() || state.record.state().updated_at > time
                })
        };
        let (mut tasks, mut cursor) = (Vec::new(), cursor);
        loop {
            let wanted = limit + 1 - tasks.len();
            let found =
                self.registry.select(cursor, wanted, |it| caller.sees(it) && it.peek(matches));
            let is_last = found.len() < wanted;
            let found = self.summaries(found).await;
            cursor = found.last().map(|task| (task.created_at, task.task_id));
            let is_recent =
                |task: &TaskSummary| filter.updated_after.is_none_or(|it| task.updated_at > it);
            tasks.extend(found.into_iter().filter(is_recent));
            if is_last || tasks.len() > limit {
                break;
            }
        }
        let more = tasks.len() > limit;
        tasks.truncate(limit);
        let last = tasks.last().filter(|_| more);
        let cursor = last.map(|task| format!("{}_{}", task.created_at.micros(), task.task_id));
        let damaged = if caller.sees_all() { self.registry.damaged() } else { Vec::new() };
        Ok(TaskPage { tasks, cursor, damaged })
    }

    /// The tasks that may have changed since `time`, the longest unchanged first.
    pub fn changed_since(&self, caller: &Caller, time: Time) -> Vec<Arc<Entry>> {
        // The daemon before us may have died with a change written and not yet announced.
        let slack = if time < self.started_at { UNANNOUNCED_MICROS } else { 0 };
        let seen_at = |entry: &Entry| entry.peek(|state| state.seen_at.micros());
        let mut found = self
            .registry
            .all(|entry| caller.sees(entry) && seen_at(entry) >= time.micros() - slack);
        found.sort_by_cached_key(|entry| seen_at(entry));
        found
    }

    pub fn records(&self, caller: &Caller) -> Vec<Arc<Record>> {
        self.registry.all(|entry| caller.sees(entry)).iter().map(|entry| entry.record()).collect()
    }

    pub fn damaged_count(&self) -> usize {
        self.registry.damaged().len()
    }
}

fn has_metadata(spec: &Spec, wanted: &[(String, String)]) -> bool {
    let metadata = LazyCell::new(|| spec.metadata.to_map());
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
