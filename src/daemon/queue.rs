//! Which task may start next. Pure: it is told what is queued and what is live.

use std::collections::{BTreeMap, HashMap};

use crate::task::{Record, TaskId, Time};

#[derive(Debug, Clone)]
struct Claim {
    agent: String,
    parent: Option<TaskId>,
}

#[derive(Debug, Default)]
pub struct Queue {
    waiting: BTreeMap<(Time, TaskId), Claim>,
    live: HashMap<TaskId, Claim>,
    /// Places promised to tasks that are still being written.
    pub reserved: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Start(TaskId),
    /// This idle task stands in the way.
    Evict(TaskId),
}

impl Queue {
    /// How many tasks would have to wait if one more came for `agent`. Those that have a place,
    /// and only wait for their keeper to be started, do not count.
    pub fn backlog(
        &self,
        agent: &str,
        max_running: usize,
        max_of_agent: impl Fn(&str) -> usize,
    ) -> usize {
        let mut per_agent = self.live_per_agent();
        let (mut free, mut backlog) = (max_running.saturating_sub(self.live.len()), 0);
        let coming = std::iter::repeat_n(agent, self.reserved + 1);
        for agent in self.waiting.values().map(|claim| claim.agent.as_str()).chain(coming) {
            let live = per_agent.entry(agent).or_default();
            if free > 0 && *live < max_of_agent(agent) {
                (free, *live) = (free - 1, *live + 1);
            } else {
                backlog += 1;
            }
        }
        backlog
    }

    fn live_per_agent(&self) -> HashMap<&str, usize> {
        let mut counts = HashMap::new();
        self.live.values().for_each(|claim| *counts.entry(claim.agent.as_str()).or_default() += 1);
        counts
    }

    pub fn live(&self) -> Vec<TaskId> {
        self.live.keys().copied().collect()
    }

    pub fn push(&mut self, record: &Record) {
        self.remove(record.task_id);
        self.waiting.insert((record.queued_at, record.task_id), Claim::of(record));
    }

    pub fn set_live(&mut self, record: &Record) {
        self.remove(record.task_id);
        self.live.insert(record.task_id, Claim::of(record));
    }

    pub fn remove(&mut self, id: TaskId) {
        if self.live.remove(&id).is_none() {
            self.waiting.retain(|(_, queued), _| *queued != id);
        }
    }

    /// The oldest task that has room. One that only its own agent's limit holds back does not
    /// hold back the others. `idle_since` tells which live tasks are idle.
    pub fn next(
        &self,
        max_running: usize,
        max_of_agent: impl Fn(&str) -> usize,
        idle_since: impl Fn(TaskId) -> Option<Time>,
    ) -> Option<Next> {
        let per_agent = self.live_per_agent();
        let mut hopeless = Vec::new();
        for ((_, id), claim) in &self.waiting {
            let agent = claim.agent.as_str();
            let agent_full = per_agent.get(agent).is_some_and(|live| *live >= max_of_agent(agent));
            if (self.live.len() < max_running && !agent_full) || self.may_borrow(claim) {
                return Some(Next::Start(*id));
            } else if hopeless.contains(&agent) {
                continue;
            }
            let in_the_way =
                self.live.iter().filter(|(_, live)| !agent_full || live.agent == agent);
            match in_the_way.filter_map(|(id, _)| Some((idle_since(*id)?, *id))).min() {
                Some((_, idle)) => return Some(Next::Evict(idle)),
                None => hopeless.push(agent),
            }
        }
        None
    }

    /// A live parent may be waiting for its child, so it lends its place to one child at a time.
    /// Otherwise parents could fill every place and wait for ever.
    fn may_borrow(&self, child: &Claim) -> bool {
        child.parent.is_some_and(|parent| {
            self.live.contains_key(&parent)
                && self.live.values().all(|live| live.parent != Some(parent))
        })
    }
}

impl Claim {
    fn of(record: &Record) -> Self {
        Self { agent: record.agent.clone(), parent: record.parent }
    }
}
