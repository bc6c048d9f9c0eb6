//! The dispatcher: one thread that looks at every queued task, says why each still waits, and
//! starts the next. It wakes when a task changes, or at a time that one waits for.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use super::{
    Daemon, Entry,
    budget::Days,
    entry::EntryState,
    fallback::Switch,
    lock,
    queue::{Claim, Limits, Next, Queue, Slots},
    supervise::RETRY,
};
use crate::{
    os::Wake,
    task::{Failure, Record, Status, TaskId, Time},
};

/// Our timers stand still while the machine sleeps, and the times that tasks wait for do not.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// What keeps a queued task from starting, other than the want of a slot.
#[derive(Debug)]
pub(super) enum Obstacle {
    /// It is looked at again by `until`, and whenever a task changes.
    Wait {
        why: String,
        until: Option<Time>,
    },
    Fail(Failure),
    /// The work of this task has yet to be committed.
    NeedsBase(TaskId),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        let until = Some(Time::now().plus(Duration::from_secs(1)));
        Self::Wait { why: format!("its limits cannot be read: {error}"), until }
    }
}

/// What the dispatcher remembers. None of it need survive a restart.
#[derive(Debug, Clone, Default)]
pub(super) struct Agenda {
    /// By agent.
    last_starts: HashMap<String, Time>,
    /// Agents that a queued task has turned out not to be able to fall back to.
    unfit: Vec<(TaskId, String)>,
    pub taking_base: Vec<TaskId>,
}

/// When to look at the queue again, if no task changes first.
type Again = Option<Time>;

impl Daemon {
    pub(super) fn dispatch(&self) {
        let _ = self.dispatcher.try_send(());
    }

    pub(super) fn start_dispatcher(self: &Arc<Self>, wakes: mpsc::Receiver<()>) -> io::Result<()> {
        let (daemon, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let serve = move || {
            let _context = runtime.enter();
            loop {
                let pause = daemon.review().map(|time| time.since(Time::now()).min(LONGEST_SLEEP));
                if wakes.recv_timeout(pause.unwrap_or(Duration::MAX))
                    == Err(RecvTimeoutError::Disconnected)
                {
                    return;
                }
            }
        };
        thread::Builder::new().name("dispatcher".into()).spawn(serve).map(drop)
    }

    pub(super) fn slots(&self, queue: &Queue) -> Slots<'_> {
        let (max_waiting, max_waiting_of_agent) = self.config.max_waiting();
        let max_running = self.config.max_running.get();
        let limits =
            Limits { max_running, max_waiting, max_waiting_of_agent, agents: &self.config.agents };
        let standing = |it: &EntryState| (it.status(), it.record.state().updated_at);
        queue.slots(limits, |id| Some(self.registry.get(id)?.peek(standing)))
    }

    /// Why a task that is about to be queued will wait, so that the reply to its start can say.
    /// Blocks.
    pub(super) fn first_reason(&self, record: &Record) -> Option<String> {
        let agenda = lock(&self.agenda).clone();
        match self.examine(record, &agenda, &mut Days::new()) {
            Ok(switch) => self.slots(&lock(&self.queue)).shortage(&claim(record, switch.as_ref())),
            Err(Obstacle::Wait { why, .. }) => Some(why),
            Err(Obstacle::Fail(_) | Obstacle::NeedsBase(_)) => None,
        }
    }

    /// Whether only a slot is needed now, and for which agent if not the task's own. Blocks.
    fn examine(
        &self,
        record: &Record,
        agenda: &Agenda,
        days: &mut Days,
    ) -> Result<Option<Switch>, Obstacle> {
        self.await_race(record)?;
        self.await_turn(record)?;
        self.await_funds(record, days)?;
        let switch = self.choose_among_agents(record, &agenda.unfit)?;
        let agent = switch.as_ref().map_or(&record.spec().agent, |switch| &switch.to.agent);
        let interval =
            self.config.agents.get(agent).map(|it| it.start_interval()).unwrap_or_default();
        match agenda.last_starts.get(agent).map(|last| last.plus(interval)) {
            until if !interval.is_zero() && until > Some(Time::now()) => {
                let why = format!("{agent} has just been started, and has a `start_interval`");
                Err(Obstacle::Wait { why, until })
            }
            _ => Ok(switch),
        }
    }

    /// Does the next thing that is due.
    fn review(self: &Arc<Self>) -> Again {
        lock(&self.nursery).as_ref()?;
        let (mut days, agenda) = (Days::new(), lock(&self.agenda).clone());
        let mut again = self.review_ceilings(&mut days).err().map(|_| Time::now().plus(RETRY));
        let (queued, mut ready) = (lock(&self.queue).queued(), Vec::new());
        for entry in queued.into_iter().filter_map(|id| self.registry.get(id)) {
            let record = entry.record();
            match self.examine(&record, &agenda, &mut days) {
                Ok(switch) => ready.push((claim(&record, switch.as_ref()), entry, switch)),
                Err(Obstacle::Wait { why, until }) => {
                    again = again.into_iter().chain(until).min();
                    self.explain(&entry, Some(why));
                }
                Err(Obstacle::Fail(failure)) => {
                    let change = self.change_blocking(&entry).filter(|_| entry.record() == record);
                    let failed = change.map_or(Ok(()), |change| change.fail(failure));
                    return Some(Time::now().plus(if failed.is_ok() {
                        Duration::ZERO
                    } else {
                        RETRY
                    }));
                }
                Err(Obstacle::NeedsBase(_)) if agenda.taking_base.contains(&entry.id) => {}
                Err(Obstacle::NeedsBase(base)) => {
                    lock(&self.agenda).taking_base.push(entry.id);
                    self.explain(
                        &entry,
                        Some(format!("the work of task {} is being committed", base.short())),
                    );
                    tokio::spawn(self.clone().take_base(entry, base));
                }
            }
        }
        let slots = self.slots(&lock(&self.queue));
        match slots.next(ready.iter().map(|(claim, ..)| claim)) {
            Some(Next::Start(index)) => {
                let (claim, entry, switch) = ready.swap_remove(index);
                let started = self.start_queued(&entry, claim, switch);
                return Some(Time::now().plus(if started.is_ok() {
                    Duration::ZERO
                } else {
                    RETRY
                }));
            }
            Some(Next::Evict(id)) => {
                _ = self.registry.get(id).inspect(|it| it.wake_keeper(Wake::Yield))
            }
            None => {}
        }
        ready.iter().for_each(|(claim, entry, _)| self.explain(entry, slots.shortage(claim)));
        again
    }

    fn explain(&self, entry: &Arc<Entry>, why: Option<String>) {
        if entry.set_queued_reason(why) {
            self.announce(entry);
        }
    }

    /// Fails only if trying again soon may help.
    fn start_queued(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        claim: Claim,
        switch: Option<Switch>,
    ) -> io::Result<()> {
        let Some(change) = self.change_blocking(entry) else {
            lock(&self.queue).remove(entry.id);
            return Ok(());
        };
        // It may have been stopped since it was examined.
        if entry.peek(|it| it.keeper.is_some() || it.record.status() != Status::Queued) {
            return Ok(());
        } else if switch.is_some_and(|switch| change.switch(&switch).is_err()) {
            lock(&self.agenda).unfit.push((entry.id, claim.agent));
            return Ok(());
        }
        if let Some(nursery) = &mut *lock(&self.nursery) {
            change.launch(nursery)?;
            let mut agenda = lock(&self.agenda);
            agenda.unfit.retain(|(id, _)| *id != entry.id);
            agenda.last_starts.insert(claim.agent, Time::now());
        }
        Ok(())
    }
}

fn claim(record: &Record, switch: Option<&Switch>) -> Claim {
    let mut claim = Claim::of(record);
    switch.inspect(|switch| claim.agent.clone_from(&switch.to.agent));
    claim
}
