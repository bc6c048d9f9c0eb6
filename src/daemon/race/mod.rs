//! Races: ordinary tasks from one commit, and a small record that names them.
//!
//! The tasks are written first, and held in the queue until the record is there. So a crash leaves
//! either a whole race, or tasks that fail without having run.

mod referee;
mod start;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use fs_err as fs;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Caller, Daemon, Entry, dispatch::Obstacle, lock};
use crate::{
    api::{self, Code, Pick, RaceEntry, RaceWait, Refusal, Until},
    os, store,
    task::{Failure, Idempotency, Reason, Record, Spec, Status, TaskId, Time, text},
};

const MOST_LISTED: usize = 50;

/// `races/ID.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct RaceRecord {
    race_id: TaskId,
    status: Status,
    pick: Pick,
    winner: Option<TaskId>,
    tasks: Vec<TaskId>,
    created_at: Time,
    finished_at: Option<Time>,
    idempotency: Option<Idempotency>,
}

#[derive(Debug)]
pub struct Race {
    pub id: TaskId,
    record: watch::Sender<RaceRecord>,
    stop: tokio::sync::Notify,
}

#[derive(Debug, Default)]
pub(super) struct Races {
    /// `None` for one whose tasks are being written.
    by_id: Mutex<BTreeMap<TaskId, Option<Arc<Race>>>>,
}

impl Races {
    fn all(&self) -> Vec<Arc<Race>> {
        lock(&self.by_id).values().flatten().cloned().collect()
    }
}

impl Race {
    fn record(&self) -> RaceRecord {
        self.record.borrow().clone()
    }

    /// Holds on as the caller's `wait` asks.
    pub async fn wait(&self, RaceWait { wait, until }: RaceWait) {
        let is_due = |it: &RaceRecord| match until {
            Some(Until::Done) => it.status.is_finished(),
            None => it.status.needs_caller(),
        };
        let limit = wait.map_or(Duration::ZERO, |wait| wait.duration().unwrap_or(Duration::MAX));
        let _ = tokio::time::timeout(limit, self.record.subscribe().wait_for(is_due)).await;
    }
}

impl Daemon {
    /// Blocks.
    pub(super) fn load_races(self: &Arc<Self>) -> io::Result<()> {
        let files = fs::read_dir(self.home.races()).into_iter().flatten().flatten();
        for path in
            files.map(|file| file.path()).filter(|it| it.extension() == Some("json".as_ref()))
        {
            match fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
                Ok(record) => drop(self.open_race(record)),
                Err(error) if os::is_shortage(&error) => return Err(error),
                Err(error) => tracing::warn!("{} is left alone: {error}", path.display()),
            }
        }
        Ok(())
    }

    fn open_race(self: &Arc<Self>, record: RaceRecord) -> Arc<Race> {
        let (id, is_over) = (record.race_id, record.status.is_finished());
        let race =
            Arc::new(Race { id, record: watch::Sender::new(record), stop: Default::default() });
        lock(&self.races.by_id).insert(id, Some(race.clone()));
        if !is_over {
            tokio::spawn(self.clone().referee(race.clone()));
        }
        race
    }

    /// Blocks.
    fn store_race(&self, record: &RaceRecord) -> io::Result<()> {
        let dir = self.home.races();
        if !dir.exists() {
            store::create_private_dir(&dir).and_then(|()| store::sync_dir(self.home.path()))?;
        }
        store::replace(
            &dir.join(format!("{}.json", record.race_id)),
            &serde_json::to_vec_pretty(record)?,
        )
    }

    /// The digests of the races' idempotency keys.
    pub(super) fn race_keys(&self) -> impl Iterator<Item = String> {
        self.races.all().into_iter().filter_map(|race| Some(race.record().idempotency?.key))
    }

    fn entries_of(&self, race: &Race) -> Vec<Arc<Entry>> {
        race.record().tasks.into_iter().filter_map(|id| self.registry.get(id)).collect()
    }

    /// A race goes with the last of its tasks. Blocks.
    pub(super) fn forget_race_if_empty(&self, id: TaskId) {
        let race = lock(&self.races.by_id).get(&id).cloned().flatten();
        if race.is_some_and(|race| self.entries_of(&race).is_empty()) {
            lock(&self.races.by_id).remove(&id);
            let _ = fs::remove_file(self.home.races().join(format!("{id}.json")));
        }
    }

    /// For a queued task.
    pub(super) fn await_race(&self, record: &Record) -> Result<(), Obstacle> {
        let is_new =
            record.state().pending.first() == Some(&1) && record.state().started_at.is_none();
        let Some(id) = record.spec().race.filter(|_| is_new) else { return Ok(()) };
        match lock(&self.races.by_id).get(&id) {
            Some(Some(_)) => Ok(()),
            Some(None) => {
                Err(Obstacle::Wait { why: "its race is being started".to_owned(), until: None })
            }
            None => {
                let failure =
                    Failure::new(Reason::Lost, "its race was cut off while it was being started");
                Err(Obstacle::Fail(failure.with_hint("start the race again, and delete this task")))
            }
        }
    }

    pub(super) fn is_racing(&self, spec: &Spec) -> bool {
        let race = spec.race.and_then(|id| lock(&self.races.by_id).get(&id).cloned());
        race.is_some_and(|race| race.is_none_or(|it| !it.record().status.is_finished()))
    }

    fn sees_race(&self, caller: &Caller, race: &Race) -> bool {
        self.entries_of(race).iter().any(|entry| caller.sees(entry))
    }

    /// Looks up an id or a prefix.
    pub fn find_race(&self, caller: &Caller, id: &str) -> Result<Arc<Race>, Refusal> {
        let within =
            |range| lock(&self.races.by_id).range(range).filter_map(|(_, it)| it.clone()).collect();
        let mut found: Vec<Arc<Race>> = TaskId::starting_with(id).map(within).unwrap_or_default();
        found.retain(|race| self.sees_race(caller, race));
        match &found[..] {
            [race] => Ok(race.clone()),
            [] => Err(Code::NotFound.because(format!(
                "there is no race {:?}; GET /v1/races lists them",
                text::head(id, 60)
            ))),
            _ => Err(Code::AmbiguousId
                .because(format!("several races begin with {id:?}; give more of the id"))),
        }
    }

    /// The task that a race's id stands for.
    pub(super) fn winner_of(&self, caller: &Caller, race: &Race) -> Result<Arc<Entry>, Refusal> {
        let (RaceRecord { winner, status, .. }, id) = (race.record(), race.id.short());
        let yet = if status.is_finished() { "" } else { " yet" };
        let winner = winner.ok_or_else(|| {
            Code::WrongState.because(format!(
                "{id} is a race, which has no winner{yet}; name one of its tasks, which \
                 `subagentd race --watch {id}` shows, or end it with `subagentd race --stop {id}`"
            ))
        })?;
        self.registry.find(&winner.to_string(), |entry| caller.sees(entry))
    }

    pub async fn view_race(self: &Arc<Self>, caller: &Caller, race: &Race) -> api::Race {
        let RaceRecord { race_id, status, pick, winner, tasks, created_at, finished_at, .. } =
            race.record();
        let mut entries = Vec::new();
        for entry in self.entries_of(race).into_iter().filter(|entry| caller.sees(entry)) {
            let (task, state) = (self.summary(&entry).await, entry.record());
            entries.push(RaceEntry { diff: state.state().checked_changes.or(task.changes), task });
        }
        api::Race { race_id, status, pick, winner, tasks, entries, created_at, finished_at }
    }

    pub async fn list_races(self: &Arc<Self>, caller: &Caller) -> api::Races {
        let mut all = self.races.all();
        all.sort_by_cached_key(|race| Reverse(race.record.borrow().created_at));
        let mut races = Vec::new();
        for race in all.iter().filter(|race| self.sees_race(caller, race)).take(MOST_LISTED) {
            races.push(self.view_race(caller, race).await);
        }
        api::Races { races }
    }

    /// Returns once no process of any entry is left. A race that is over stays as it is.
    pub async fn stop_race(&self, caller: &Caller, race: &Race) -> Result<(), Refusal> {
        caller.may_write()?;
        race.stop.notify_one();
        let _ = race.record.subscribe().wait_for(|it| it.status.is_finished()).await;
        Ok(())
    }
}
