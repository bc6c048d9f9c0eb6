//! Which task gets the next slot. Pure: it is told what is queued and what is live.

use std::collections::{BTreeMap, HashMap};

use crate::{
    profile::Profile,
    task::{Record, Status, TaskId, Time},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub agent: String,
    owner: String,
    parent: Option<TaskId>,
}

impl Claim {
    pub fn of(record: &Record) -> Self {
        let spec = record.spec();
        Self { agent: spec.agent.clone(), owner: spec.owner.clone(), parent: spec.parent }
    }
}

#[derive(Debug, Default)]
pub struct Queue {
    queued: BTreeMap<(Time, TaskId), Claim>,
    live: HashMap<TaskId, Claim>,
    /// Places promised to tasks that are still being written.
    pub reserved: Vec<Claim>,
    /// By owner: the number of the last start that it had.
    served: HashMap<String, u64>,
    starts: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits<'a> {
    pub max_running: usize,
    /// How many tasks that wait for a person hold none of the daemon's slots, and of their agent's.
    pub max_waiting: usize,
    pub max_waiting_of_agent: usize,
    pub agents: &'a BTreeMap<String, Profile>,
}

/// Who holds the slots at one moment.
#[derive(Debug)]
pub struct Slots<'a> {
    limits: Limits<'a>,
    live: Vec<Holder>,
    served: HashMap<String, u64>,
}

#[derive(Debug)]
struct Holder {
    id: TaskId,
    claim: Claim,
    status: Status,
    since: Time,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// The place of a claim among those that were offered.
    Start(usize),
    /// This idle task stands in the way.
    Evict(TaskId),
}

impl Queue {
    /// Oldest first.
    pub fn queued(&self) -> Vec<TaskId> {
        self.queued.keys().map(|(_, id)| *id).collect()
    }

    pub fn live(&self) -> Vec<TaskId> {
        self.live.keys().copied().collect()
    }

    pub fn push(&mut self, record: &Record) {
        self.remove(record.id());
        self.queued.insert((record.state().queued_at, record.id()), Claim::of(record));
    }

    pub fn set_live(&mut self, record: &Record) {
        self.remove(record.id());
        self.live.insert(record.id(), Claim::of(record));
        self.starts += 1;
        self.served.insert(record.spec().owner.clone(), self.starts);
    }

    pub fn remove(&mut self, id: TaskId) {
        if self.live.remove(&id).is_none() {
            self.queued.retain(|(_, queued), _| *queued != id);
        }
    }

    /// `standing` gives a live task's status, and when it last changed.
    pub fn slots<'a>(
        &self,
        limits: Limits<'a>,
        standing: impl Fn(TaskId) -> Option<(Status, Time)>,
    ) -> Slots<'a> {
        let holder = |(id, claim): (&TaskId, &Claim)| {
            let (status, since) = standing(*id)?;
            Some(Holder { id: *id, claim: claim.clone(), status, since })
        };
        Slots {
            limits,
            live: self.live.iter().filter_map(holder).collect(),
            served: self.served.clone(),
        }
    }

    /// Whether one more task may be queued. Those that have a slot, and only wait for their keeper
    /// to be started, do not count. A queue that others have filled still has a tenth for each owner.
    pub fn has_room(&self, new: &Claim, slots: &Slots, length: usize) -> bool {
        let (mut free, mut free_of_agent) = (slots.free(), HashMap::new());
        let (mut backlog, mut own) = (0, 0);
        for claim in self.queued.values().chain(&self.reserved).chain([new]) {
            let of_agent =
                free_of_agent.entry(&claim.agent).or_insert_with(|| slots.free_of(&claim.agent));
            if free > 0 && *of_agent > 0 {
                (free, *of_agent) = (free - 1, *of_agent - 1);
            } else {
                (backlog, own) = (backlog + 1, own + usize::from(claim.owner == new.owner));
            }
        }
        backlog <= length || own <= length.div_ceil(10)
    }
}

impl Slots<'_> {
    fn taken<'a>(holders: impl Iterator<Item = &'a Holder>, max_waiting: usize) -> usize {
        let (all, waiting) = holders.fold((0, 0), |(all, waiting), holder| {
            (all + 1, waiting + usize::from(holder.status == Status::Waiting))
        });
        all - waiting.min(max_waiting)
    }

    fn free(&self) -> usize {
        self.limits
            .max_running
            .saturating_sub(Self::taken(self.live.iter(), self.limits.max_waiting))
    }

    fn free_of(&self, agent: &str) -> usize {
        let Some(limit) = self.limits.agents.get(agent).and_then(|profile| profile.max_running)
        else {
            return usize::MAX;
        };
        let own = self.live.iter().filter(|holder| holder.claim.agent == agent);
        limit.get().saturating_sub(Self::taken(own, self.limits.max_waiting_of_agent))
    }

    fn has_one_for(&self, claim: &Claim) -> bool {
        (self.free() > 0 && self.free_of(&claim.agent) > 0) || self.may_borrow(claim)
    }

    /// A live parent may be waiting for its child, so it lends its slot to one child at a time.
    /// Otherwise parents could fill every slot and wait for ever.
    fn may_borrow(&self, child: &Claim) -> bool {
        child.parent.is_some_and(|parent| {
            self.live.iter().any(|holder| holder.id == parent)
                && self.live.iter().all(|holder| holder.claim.parent != Some(parent))
        })
    }

    /// Why there is no slot for it, if there is none.
    pub fn shortage(&self, claim: &Claim) -> Option<String> {
        (!self.has_one_for(claim)).then(|| match self.free_of(&claim.agent) {
            0 => format!("it waits for a free slot of {}'s `max_running`", claim.agent),
            _ => self.all_taken(),
        })
    }

    pub fn all_taken(&self) -> String {
        format!("it waits for a free slot; `max_running` is {}", self.limits.max_running)
    }

    /// How many tasks of this agent could start, once the idle ones have given way.
    pub fn spare(&self, agent: Option<&str>) -> usize {
        let idle = self.live.iter().filter(|holder| holder.status == Status::Idle);
        let own = idle.clone().filter(|holder| Some(&*holder.claim.agent) == agent).count();
        let of_agent = agent.map_or(usize::MAX, |agent| self.free_of(agent).saturating_add(own));
        (self.free() + idle.count()).min(of_agent)
    }

    /// Of the `ready` claims, which come oldest first, the oldest that has room of the owner who
    /// has the fewest live tasks, and then has waited longest for a start.
    pub fn next<'a>(&self, ready: impl Iterator<Item = &'a Claim> + Clone) -> Option<Next> {
        let rank = |claim: &Claim| {
            let live = self.live.iter().filter(|holder| holder.claim.owner == claim.owner);
            (live.count(), self.served.get(&claim.owner))
        };
        let with_room = ready.clone().enumerate().filter(|(_, claim)| self.has_one_for(claim));
        let start =
            with_room.min_by_key(|(_, claim)| rank(claim)).map(|(index, _)| Next::Start(index));
        start.or_else(|| {
            ready.into_iter().find_map(|claim| self.longest_idle_before(claim)).map(Next::Evict)
        })
    }

    fn longest_idle_before(&self, claim: &Claim) -> Option<TaskId> {
        let any_will_do = self.free_of(&claim.agent) > 0;
        let idle = self.live.iter().filter(|holder| holder.status == Status::Idle);
        let in_the_way = idle.filter(|holder| any_will_do || holder.claim.agent == claim.agent);
        in_the_way.min_by_key(|holder| holder.since).map(|holder| holder.id)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::task::{Spec, example_record};

    /// The agent "one" has a single slot.
    static AGENTS: LazyLock<BTreeMap<String, Profile>> = LazyLock::new(|| {
        [("one".to_owned(), Profile { max_running: 1.try_into().ok(), ..Profile::default() })]
            .into()
    });

    fn task(agent: &str, owner: &str, parent: Option<&Record>) -> Record {
        let (agent, owner, parent) = (agent.to_owned(), owner.to_owned(), parent.map(Record::id));
        let spec = Spec { agent, owner, parent, ..example_record().spec().clone() };
        Record::new(spec, Vec::new(), Vec::new())
    }

    fn any() -> Record {
        task("any", "main", None)
    }

    /// The live tasks have had their status since their place in the list.
    fn slots(max_running: usize, max_waiting: usize, live: &[(&Record, Status)]) -> Slots<'static> {
        let mut queue = Queue::default();
        live.iter().for_each(|(record, _)| queue.set_live(record));
        let limits = Limits { max_running, max_waiting, max_waiting_of_agent: 0, agents: &AGENTS };
        queue.slots(limits, |id| {
            let place = live.iter().position(|(record, _)| record.id() == id)?;
            Some((live[place].1, Time::from_micros(place as i64)?))
        })
    }

    fn next(slots: &Slots, ready: &[&Record]) -> Option<Next> {
        slots.next(ready.iter().map(|record| Claim::of(record)).collect::<Vec<_>>().iter())
    }

    #[test]
    fn the_oldest_task_starts_while_there_is_room() {
        let live = [(&any(), Status::Running)];
        assert_eq!(next(&slots(1, 0, &live), &[&any(), &any()]), None);
        assert_eq!(next(&slots(2, 0, &live), &[&any(), &any()]), Some(Next::Start(0)));
    }

    #[test]
    fn an_agents_own_limit_holds_back_no_other_and_counts_its_waiting_tasks() {
        let one = || task("one", "main", None);
        let slots = slots(8, 16, &[(&one(), Status::Waiting)]);
        assert_eq!(next(&slots, &[&one(), &any()]), Some(Next::Start(1)));
    }

    #[test]
    fn only_so_many_waiting_tasks_hold_no_slot() {
        let (first, second) = (any(), any());
        let live = [(&first, Status::Waiting), (&second, Status::Waiting)];
        assert_eq!(
            [0, 1, 2, 3].map(|max_waiting| slots(2, max_waiting, &live).free()),
            [0, 1, 2, 2]
        );
    }

    #[test]
    fn owners_take_turns() {
        let [a, b, c] = ["a", "b", "c"].map(|owner| task("any", owner, None));
        assert_eq!(
            next(&slots(8, 0, &[(&a, Status::Running)]), &[&a, &a, &b]),
            Some(Next::Start(2))
        );
        let live = [(&b, Status::Running), (&a, Status::Running)];
        assert_eq!(next(&slots(8, 0, &live), &[&a, &b]), Some(Next::Start(1)));
        assert_eq!(next(&slots(8, 0, &live), &[&a, &b, &c]), Some(Next::Start(2)));
    }

    #[test]
    fn the_longest_idle_task_that_is_in_the_way_is_evicted() {
        let (long, short) = (any(), task("one", "main", None));
        let slots = slots(2, 0, &[(&long, Status::Idle), (&short, Status::Idle)]);
        assert_eq!(next(&slots, &[&any()]), Some(Next::Evict(long.id())));
        assert_eq!(next(&slots, &[&task("one", "main", None)]), Some(Next::Evict(short.id())));
    }

    #[test]
    fn a_parent_lends_its_slot_to_one_child_at_a_time() {
        let parent = any();
        let [first, second] = [(); 2].map(|()| task("any", "main", Some(&parent)));
        let live = [(&parent, Status::Running), (&first, Status::Running)];
        assert_eq!(next(&slots(1, 0, &live[..1]), &[&first, &second]), Some(Next::Start(0)));
        assert_eq!(next(&slots(1, 0, &live), &[&second]), None);
    }

    #[test]
    fn promised_places_fill_the_queue_but_not_for_another_owner() {
        let queue = Queue { reserved: vec![Claim::of(&any()); 4], ..Queue::default() };
        let has_room = |owner, free| {
            queue.has_room(&Claim::of(&task("any", owner, None)), &slots(free, 0, &[]), 3)
        };
        assert_eq!(
            [has_room("main", 1), has_room("main", 2), has_room("other", 1)],
            [false, true, true]
        );
    }
}
