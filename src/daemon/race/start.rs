//! Starting a race: all of its tasks, or none.

use std::sync::Arc;

use super::{Race, RaceRecord};
use crate::{
    api::{Code, Refusal, Start, StartRace},
    daemon::{Caller, Daemon, Entry, Identity, Key, lock, to_the_end},
    task::{Delivery, Mode, Record, Spec, Status, TaskId, Time},
};

const MOST_ENTRIES: usize = 16;

impl Daemon {
    pub async fn start_race(
        self: &Arc<Self>,
        caller: Caller,
        asked: StartRace,
        key: Option<Key>,
    ) -> Result<Arc<Race>, Refusal> {
        caller.may_write()?;
        check(&asked)?;
        let daemon = self.clone();
        to_the_end(async move {
            let Some(key) = key else { return daemon.create_race(caller, asked, None).await };
            let (_only, mark) = (daemon.only_under(&key).await, key.mark(Delivery::Started));
            let used = |race: Arc<Race>| {
                Some((race.record().idempotency.filter(|it| it.key == mark.key)?, race))
            };
            match daemon.races.all().into_iter().find_map(used) {
                None => daemon.create_race(caller, asked, Some(key)).await,
                Some((stored, race)) if stored == mark => Ok(race),
                Some(_) => Err(Key::reused()),
            }
        })
        .await
    }

    async fn create_race(
        self: &Arc<Self>,
        caller: Caller,
        asked: StartRace,
        key: Option<Key>,
    ) -> Result<Arc<Race>, Refusal> {
        let id = TaskId::random();
        lock(&self.races.by_id).insert(id, None);
        let write = move |daemon: &Arc<Self>| {
            let (pick, mut entries) = (asked.pick.unwrap_or_default(), Vec::new());
            let written = daemon.write_entries(&caller, (id, asked), &mut entries).and_then(|()| {
                let record = RaceRecord {
                    race_id: id,
                    status: Status::Running,
                    pick,
                    winner: None,
                    tasks: entries.iter().map(|entry| entry.id).collect(),
                    created_at: Time::now(),
                    finished_at: None,
                    idempotency: key.map(|key| key.mark(Delivery::Started)),
                };
                daemon.store_race(&record)?;
                Ok(daemon.open_race(record))
            });
            Ok((written, entries))
        };
        let (written, entries) = self.blocking(write).await?;
        if written.is_err() {
            let main = self.tokens.main_caller();
            for entry in entries {
                self.discard_outbox(entry.id);
                let _ = self.stop(&main, &entry, None).await;
                let _ = self.delete(&main, entry).await;
            }
            lock(&self.races.by_id).remove(&id);
        }
        self.dispatch();
        written
    }

    /// Checks every entry before it writes any. Blocks.
    fn write_entries(
        self: &Arc<Self>,
        caller: &Caller,
        (id, asked): (TaskId, StartRace),
        entries: &mut Vec<Arc<Entry>>,
    ) -> Result<(), Refusal> {
        let (agents, mut common) = (asked.agents.clone(), asked.into_start());
        // The project's would turn one entry into another.
        common.fallback.get_or_insert_default();
        let (mut planned, mut base) = (Vec::new(), None);
        for agent in agents {
            let start = Start { agent: Some(agent), worktree: Some(true), ..common.clone() };
            let (record, contents) = self.prepare(caller, start, Identity::new(None), None)?;
            let mut spec = Spec { race: Some(id), ..record.spec().clone() };
            if spec.check.is_none() {
                let remedy = "is needed to judge a race; give one, or a `project` that has one";
                return Err(Refusal::invalid("check", remedy));
            } else if spec.mode == Mode::ReadOnly {
                return Err(Refusal::invalid("mode", "is read-only, so no entry could win"));
            }
            // The branch may move while we plan.
            spec.worktree
                .iter_mut()
                .for_each(|it| it.base = base.get_or_insert(it.base.clone()).clone());
            let (command, warnings) =
                (record.processes.command.clone(), record.state().warnings.clone());
            planned.push((Record::new(spec, command, warnings), contents));
        }
        for (record, contents) in planned {
            entries.push(self.admit(record, contents)?.entry);
        }
        Ok(())
    }
}

fn check(asked: &StartRace) -> Result<(), Refusal> {
    let is_mixed = asked.agents.iter().any(|agent| Some(agent) != asked.agents.first());
    if !(1..=MOST_ENTRIES).contains(&asked.agents.len()) {
        let remedy = format!("takes 1 to {MOST_ENTRIES} names, such as [\"claude\", \"codex\"]");
        Err(Refusal::invalid("agents", remedy))
    } else if asked.agent.is_some() {
        Err(Refusal::invalid("agent", "is not for a race; name them all in `agents`"))
    } else if asked.worktree == Some(false) {
        Err(Refusal::invalid("worktree", "cannot be false, as each entry needs its own"))
    } else if asked.session.is_some() {
        Err(Code::Unsupported
            .because("a race cannot go on from a `session`, as it runs in worktrees"))
    } else if asked.model.is_some() && is_mixed {
        let remedy =
            "is one CLI's name for a model; to race models, give each a profile of its own";
        Err(Refusal::invalid("model", remedy))
    } else {
        Ok(())
    }
}
