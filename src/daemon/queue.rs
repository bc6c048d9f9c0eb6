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
        self.remove(record.id());
        self.waiting.insert((record.state().queued_at, record.id()), Claim::of(record));
    }

    pub fn set_live(&mut self, record: &Record) {
        self.remove(record.id());
        self.live.insert(record.id(), Claim::of(record));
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
        Self { agent: record.spec().agent.clone(), parent: record.spec().parent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{Spec, example_record};

    /// Tasks that were queued in this order.
    fn tasks<const N: usize>(agents: [&str; N]) -> [Record; N] {
        let mut micros = 0;
        agents.map(|agent| {
            micros += 1;
            let (agent, created_at) = (agent.to_owned(), Time::from_micros(micros).unwrap());
            let spec = Spec { agent, created_at, ..example_record().spec().clone() };
            Record::new(spec, Vec::new(), Vec::new())
        })
    }

    fn queue(live: &[&Record], waiting: &[&Record]) -> Queue {
        let mut queue = Queue::default();
        live.iter().for_each(|record| queue.set_live(record));
        waiting.iter().for_each(|record| queue.push(record));
        queue
    }

    fn one_of_a(agent: &str) -> usize {
        if agent == "a" { 1 } else { usize::MAX }
    }

    #[test]
    fn the_oldest_task_starts_while_there_is_room() {
        let [live, old, new] = tasks(["b"; 3]);
        let mut queue = queue(&[&live], &[&new, &old]);
        assert_eq!(queue.next(1, one_of_a, |_| None), None);
        assert_eq!(queue.next(2, one_of_a, |_| None), Some(Next::Start(old.id())));
        queue.remove(old.id());
        assert_eq!(queue.next(2, one_of_a, |_| None), Some(Next::Start(new.id())));
    }

    #[test]
    fn an_agents_own_limit_holds_back_no_other() {
        let [live, held, other] = tasks(["a", "a", "b"]);
        let queue = queue(&[&live], &[&held, &other]);
        assert_eq!(queue.next(8, one_of_a, |_| None), Some(Next::Start(other.id())));
        assert_eq!([queue.backlog("a", 8, one_of_a), queue.backlog("b", 8, one_of_a)], [2, 1]);
    }

    #[test]
    fn the_longest_idle_task_that_is_in_the_way_is_evicted() {
        let [long, short, wants_a, wants_b] = tasks(["b", "a", "a", "b"]);
        let since = |id| Time::from_micros(if id == long.id() { 1 } else { 2 });
        let evicted = |waiting| queue(&[&long, &short], &[waiting]).next(2, one_of_a, since);
        assert_eq!(evicted(&wants_b), Some(Next::Evict(long.id())));
        assert_eq!(evicted(&wants_a), Some(Next::Evict(short.id())));
    }

    #[test]
    fn a_parent_lends_its_place_to_one_child_at_a_time() {
        let [parent, first, second] = tasks(["b"; 3]);
        let [first, second] = [first, second].map(|child| {
            let spec = Spec { parent: Some(parent.id()), ..child.spec().clone() };
            Record::new(spec, Vec::new(), Vec::new())
        });
        let mut queue = queue(&[&parent], &[&first, &second]);
        assert_eq!(queue.next(1, one_of_a, |_| None), Some(Next::Start(first.id())));
        queue.set_live(&first);
        assert_eq!(queue.next(1, one_of_a, |_| None), None);
    }

    #[test]
    fn places_that_are_promised_count_towards_the_backlog() {
        let queue = Queue { reserved: 3, ..Queue::default() };
        assert_eq!([1, 3, 4].map(|places| queue.backlog("b", places, one_of_a)), [3, 1, 0]);
    }
}
