//! Limits that several tasks share: a parent's budget, and a token's daily cost.
//!
//! A keeper knows only its own task, so it is given [ceilings](Ceiling): what the others have left
//! to it. They hold while the daemon is away, and the daemon posts new ones when that matters.

use std::{collections::HashMap, io, iter, sync::Arc};

use super::{Caller, Daemon, Entry, Shares, dispatch::Obstacle, elsewhere::Share, lock};
use crate::{
    api::{Code, Refusal},
    driver::Capabilities,
    os::Wake,
    profile::Profile,
    task::{Ceiling, Command, Measure, OnLimit, Record, Spec, Status, TaskId, Time, Usage},
};

/// Dollars that one call of a model may well cost. It is paid before we hear of it, however small
/// the task's budget is.
const LEAST_SHARE: f64 = 0.5;

/// Today, for a token with a daily cost.
#[derive(Debug)]
pub(super) struct Day {
    cap: f64,
    left: f64,
    costliest_turn: f64,
    /// Its live tasks, as they were counted.
    live: Vec<Arc<Record>>,
    ends: Time,
    spent_here: f64,
    /// For the tasks that run on other nodes.
    set_aside_elsewhere: f64,
}

/// By owner, each worked out when it is first needed.
pub(super) type Days = HashMap<String, Option<Day>>;

impl Day {
    /// What is set aside for a task's turn. With nothing to go by, that is all there is.
    fn share_of(&self, record: &Record) -> f64 {
        let (state, cost) = (record.state(), |usage| Measure::Cost.of(usage));
        match record.spec().budget.cost_usd {
            Some(budget) => budget - cost(state.spent()),
            None if self.costliest_turn > 0.0 => self.costliest_turn - cost(state.turn_usage),
            None => self.cap,
        }
        .max(LEAST_SHARE - cost(state.turn_usage))
        .max(0.0)
    }
}

impl Daemon {
    /// `former_cap` holds if the token has been revoked.
    fn day<'a>(
        &self,
        (owner, former_cap): (&str, Option<f64>),
        days: &'a mut Days,
    ) -> io::Result<Option<&'a Day>> {
        if owner != Caller::MAIN && !days.contains_key(owner) {
            let cap =
                self.tokens.caller_named(owner)?.map_or(former_cap, |it| it.grant().daily_cost);
            let ends = Time::now().start_of_day().plus(Time::DAY);
            let spent = cap.map(|_| self.spent_today(owner)).transpose()?;
            let day = cap.zip(spent).map(|(cap, (tally, live))| {
                let others = self.remote_shares(owner, ends);
                let costliest = others.iter().map(|it| it.costliest_turn);
                Day {
                    cap,
                    left: cap - tally.cost - others.iter().map(|it| it.spent).sum::<f64>(),
                    costliest_turn: costliest.fold(tally.costliest_turn, f64::max),
                    live,
                    ends,
                    spent_here: tally.cost,
                    set_aside_elsewhere: others.iter().map(|it| it.set_aside).sum(),
                }
            });
            days.insert(owner.to_owned(), day);
        }
        Ok(days.get(owner).and_then(Option::as_ref))
    }

    /// Blocks.
    fn spenders<'a>(&self, day: &'a Day) -> impl Iterator<Item = &'a Arc<Record>> {
        day.live.iter().filter(|it| !self.is_free(it.spec()))
    }

    /// This node's part in each token's daily cost. Blocks.
    pub fn shares(&self) -> io::Result<Shares> {
        let (mut days, mut shares) = (Days::new(), Shares::new());
        for grant in self.tokens.list()?.into_iter().filter(|it| it.daily_cost.is_some()) {
            let share = self.day((&grant.name, None), &mut days)?.map(|day| Share {
                day_ends: day.ends,
                spent: day.spent_here,
                // Another node could not make an idle task give way.
                set_aside: self
                    .spenders(day)
                    .filter(|it| it.status() != Status::Idle)
                    .map(|it| day.share_of(it))
                    .sum(),
                costliest_turn: day.costliest_turn,
            });
            shares.extend(share.map(|share| (grant.name, share)));
        }
        Ok(shares)
    }

    /// Its parent, that one's parent, and so on.
    fn ancestors(&self, spec: &Spec) -> impl Iterator<Item = Arc<Record>> {
        let parent = |spec: &Spec| Some(self.registry.get(spec.parent?)?.record());
        iter::successors(parent(spec), move |record| parent(record.spec()))
    }

    /// What `head` and all that it has delegated have spent, but for the task `except`.
    fn family_spending(&self, head: &Record, except: TaskId) -> Usage {
        let children = self.registry.children(head.id()).into_iter();
        let own = (head.id() != except).then(|| head.state().spent());
        children.map(|child| self.family_spending(&child.record(), except)).chain(own).sum()
    }

    /// A script calls no model. Blocks.
    fn is_free(&self, spec: &Spec) -> bool {
        self.current_config().agents.get(&spec.agent).is_some_and(|profile| profile.script)
    }

    /// The lowest for each measure, besides those that its own budget gives. Blocks.
    pub(super) fn ceilings(&self, record: &Record, days: &mut Days) -> io::Result<Vec<Ceiling>> {
        let (spec, ancestors) = (record.spec(), self.ancestors(record.spec()).collect::<Vec<_>>());
        let mut all = Vec::new();
        for head in iter::once(record).chain(ancestors.iter().map(Arc::as_ref)) {
            for mut ceiling in head.spec().budget.ceilings() {
                let by_others = ceiling.measure.of(self.family_spending(head, record.id()));
                let budget = ceiling.measure.show(ceiling.at);
                ceiling.at -= by_others;
                if head.id() != record.id() {
                    let head = head.id().short();
                    ceiling.why =
                        format!("the budget of {budget} that it shares with task {head} is spent");
                    all.push(ceiling);
                } else if by_others > 0.0 {
                    ceiling.why += ", with what it has delegated";
                    all.push(ceiling);
                }
            }
        }
        if let Some(day) = self.day((&spec.owner, spec.daily_cost), days)? {
            let counted =
                day.live.iter().find(|it| it.id() == record.id()).map_or(record, Arc::as_ref);
            let why =
                format!("the token {:?} has spent its daily cost of ${}", spec.owner, day.cap);
            let at = Measure::Cost.of(counted.state().spent()) + day.left;
            all.push(Ceiling { measure: Measure::Cost, at, why, until: Some(day.ends) });
        }
        all.retain(|_| !self.is_free(spec));
        let lowest = |measure| {
            all.iter().filter(|it| it.measure == measure).min_by(|a, b| a.at.total_cmp(&b.at))
        };
        Ok(Measure::ALL.into_iter().filter_map(lowest).cloned().collect())
    }

    /// The limit that leaves nothing to this task, if one does. Blocks.
    fn spent_limit(&self, record: &Record, days: &mut Days) -> io::Result<Option<Ceiling>> {
        let mut all = record.spec().budget.ceilings().chain(self.ceilings(record, days)?);
        Ok(all.find(|ceiling| ceiling.is_reached(record.state().spent(), Time::now())))
    }

    /// Refuses work that could only fail for want of budget. Blocks.
    pub(super) fn check_funds(&self, record: &Record) -> Result<(), Refusal> {
        let spec = record.spec();
        let can_wait = |end| spec.on_limit == OnLimit::Wait || spec.start_at >= Some(end);
        let Some(limit) = self.spent_limit(record, &mut Days::new())? else { return Ok(()) };
        let remedy = match limit.until {
            Some(end) if can_wait(end) => return Ok(()),
            Some(_) => "it starts afresh at midnight UTC, for which `on_limit: wait` waits",
            None => "raise `budget` with PATCH (`subagentd set ID --budget …`)",
        };
        Err(Code::OverBudget.because(format!("the task cannot run, as {}; {remedy}", limit.why)))
    }

    /// For a queued task. A CLI reports only what it has spent already, so a token's tasks run side
    /// by side only as far as the day's rest would pay for them all. Blocks.
    pub(super) fn await_funds(&self, record: &Record, days: &mut Days) -> Result<(), Obstacle> {
        let spec = record.spec();
        match self.spent_limit(record, days)? {
            Some(Ceiling { why, until: until @ Some(_), .. }) if spec.on_limit == OnLimit::Wait => {
                return Err(Obstacle::Wait {
                    why: format!("{why}; it waits for midnight UTC"),
                    until,
                });
            }
            Some(limit) => return Err(Obstacle::Fail(limit.failure())),
            None => {}
        }
        let Some(day) = self.day((&spec.owner, spec.daily_cost), days)? else { return Ok(()) };
        // Its ancestors may be waiting for it.
        let ancestors: Vec<_> = self.ancestors(spec).map(|it| it.id()).collect();
        let others = self.spenders(day).filter(|it| !ancestors.contains(&it.id()));
        let set_aside = others.map(|it| day.share_of(it)).sum::<f64>() + day.set_aside_elsewhere;
        let fits =
            set_aside == 0.0 || set_aside + day.share_of(record) <= day.left + Ceiling::SLACK;
        if fits || self.is_free(spec) {
            return Ok(());
        }
        // An idle task has a share too, as a message would make it spend at once.
        let idle = self.spenders(day).filter(|it| it.status() == Status::Idle);
        idle.filter_map(|it| self.registry.get(it.id())).for_each(|it| it.wake_keeper(Wake::Yield));
        let why = "the rest of its token's daily cost is set aside for the tasks that are running";
        Err(Obstacle::Wait { why: why.to_owned(), until: Some(day.ends) })
    }

    /// Tells keepers of the ceilings that they have reached, or that have risen. Blocks.
    pub(super) fn review_ceilings(self: &Arc<Self>, days: &mut Days) -> io::Result<()> {
        for entry in self.live_tasks() {
            let (record, Some(keeper)) = entry.peek(|it| (it.record.clone(), it.keeper.clone()))
            else {
                continue;
            };
            let ceilings = self.ceilings(&record, days)?;
            let is_reached = |it: &Ceiling| it.is_reached(record.state().spent(), Time::now());
            // One that has only sunk costs no write. It is posted once it is reached.
            let serves = |(old, new): (&Ceiling, &Ceiling)| {
                (old.measure, old.until, is_reached(old))
                    == (new.measure, new.until, is_reached(new))
                    && new.at <= old.at + 1e-6
            };
            let told = lock(&keeper.ceilings).clone();
            if told.len() == ceilings.len() && told.iter().zip(&ceilings).all(serves) {
                continue;
            }
            let command = Command::Ceilings { ceilings: ceilings.clone() };
            match self.change_blocking(&entry).filter(|_| entry.peek(|it| it.keeper.is_some())) {
                Some(change) if change.post(&command).is_ok() => *lock(&keeper.ceilings) = ceilings,
                // It cannot be told, and must not go on spending.
                Some(_) if ceilings.iter().any(is_reached) => entry.wake_keeper(Wake::Stop),
                _ => {}
            }
        }
        Ok(())
    }

    /// A delegated task has no more memory than its parent.
    pub(super) fn inherit_memory_limit(&self, spec: &mut Spec) {
        let inherited = self.ancestors(spec).filter_map(|it| it.spec().budget.memory);
        spec.budget.memory = inherited.chain(spec.budget.memory).min();
    }

    /// Refuses a task whose spending could not be seen, if there is a limit on that. Blocks.
    pub(super) fn check_measurable(
        &self,
        caller: &Caller,
        spec: &Spec,
        profile: &Profile,
    ) -> Result<(), Refusal> {
        let shared = |measure| {
            let has_limit = |it: Arc<Record>| it.spec().budget.limit(measure).is_some();
            (!profile.script && self.ancestors(spec).any(has_limit))
                .then_some("its parent's `budget`")
        };
        let agent = (&*spec.agent, profile);
        if let Some(what) =
            spec.budget.tokens.map(|_| "`budget.tokens`").or(shared(Measure::Tokens))
        {
            let what = format!("{what}, as it does not report all its tokens");
            self.require(caller, agent, &what, |can| can.token_budget)?;
        }
        let daily = self.tokens.caller_named(&spec.owner)?.and_then(|it| it.grant().daily_cost);
        let daily = daily.filter(|_| !profile.script).map(|_| "the token's daily cost");
        let own = spec.budget.cost_usd.map(|_| "`budget.cost_usd`");
        let Some(what) = own.or(shared(Measure::Cost)).or(daily) else { return Ok(()) };
        let (can, config) = (Capabilities::of(profile), self.current_config());
        let has_price =
            spec.model.iter().chain([&spec.agent]).any(|it| config.prices.contains_key(it));
        if can.token_budget && !can.cost && !has_price {
            let name = spec.model.as_ref().unwrap_or(&spec.agent);
            return Err(Code::Unsupported.because(format!(
                "agent {:?} reports no cost, so {what} cannot be measured; add [prices.{name:?}] to the \
                 config, with `input` and `output` in dollars for a million tokens, or pass a `model` \
                 that has a price",
                spec.agent
            )));
        }
        let what = format!("{what}, as it reports neither a cost nor all its tokens");
        self.require(caller, agent, &what, |can| can.cost || can.token_budget)
    }

    /// The unfinished task against whose budget this one counts. Deleting it would undo that.
    pub(super) fn paying_task(&self, entry: &Entry) -> Option<TaskId> {
        let record = Some(entry.record()).filter(|record| !record.state().spent().is_empty())?;
        let pays = |it: &Arc<Record>| {
            !it.status().is_finished() && it.spec().budget.ceilings().next().is_some()
        };
        self.ancestors(record.spec()).find(pays).map(|it| it.id())
    }
}
