//! Which agent a queued task is to run on, given those that are limited, logged out or down.

use std::{collections::HashMap, sync::Mutex};

use super::{Caller, ChangeLock, Daemon, dispatch::Obstacle, lock, settings::changing_agent};
use crate::{
    api::Refusal,
    task::{
        Choice, Command, OnLimit, Outage, PrivateOption, Reason, Record, SettingsChange, Spec,
        Status, TaskId, Time,
    },
};

const MOST_AGENTS: usize = 16;

/// The latest news of each agent, and its time. It comes from the tasks' records, so a restart
/// finds it again.
#[derive(Debug, Default)]
pub(super) struct Marks(Mutex<HashMap<String, (Time, Option<Outage>)>>);

impl Marks {
    pub fn note(&self, record: &Record) {
        let (spec, state) = (record.spec(), record.state());
        // It may have a key of its own, or another service.
        if spec.has(PrivateOption::Env) {
            return;
        }
        let works = matches!(state.status, Status::Success | Status::Idle);
        let works =
            works.then(|| (&spec.agent, state.finished_at.unwrap_or(state.updated_at), None));
        let outages = state.outages.iter().map(|it| (&it.agent, it.since, Some(it)));
        let mut marks = lock(&self.0);
        for (agent, time, outage) in works.into_iter().chain(outages) {
            if marks.get(agent).is_none_or(|(known, _)| *known < time) {
                marks.insert(agent.clone(), (time, outage.cloned()));
            }
        }
    }
}

/// Another agent to go on with.
#[derive(Debug)]
pub(super) struct Switch {
    pub to: Choice,
    why: String,
}

impl Daemon {
    /// The outage for which `agent` is marked, if it is.
    pub fn outage_of(&self, agent: &str) -> Option<Outage> {
        lock(&self.marks.0).get(agent)?.1.clone().filter(|outage| outage.lasts(Time::now()))
    }

    /// Gives `spec` its `fallback`. An agent that the project names and that could not do the task
    /// is left out, with the warning that is returned. Blocks.
    pub(super) fn plan_fallback(
        &self,
        caller: &Caller,
        spec: &mut Spec,
        (agents, is_projects): (&[String], bool),
    ) -> Result<Vec<String>, Refusal> {
        if agents.len() > MOST_AGENTS {
            return Err(Refusal::invalid("fallback", format!("takes up to {MOST_AGENTS} agents")));
        }
        let Spec { agent, model, effort, .. } = spec.clone();
        let (mut choices, mut warnings) = (vec![Choice { agent, model, effort }], Vec::new());
        for agent in agents {
            if choices.iter().any(|known| known.agent == *agent) {
                continue;
            }
            let choice = Choice { agent: agent.clone(), model: None, effort: None };
            match caller.may_use_agent(agent).and_then(|()| self.change_to(caller, spec, &choice)) {
                Ok(_) => choices.push(choice),
                Err(_) if is_projects && !self.takes_prose(spec) => {}
                Err(why) if is_projects => {
                    warnings.push(format!("it cannot fall back to {agent}: {why}"))
                }
                Err(why) => return Err(why.code.because(format!("in `fallback`, {why}"))),
            }
        }
        spec.fallback = if choices.len() > 1 { choices } else { Vec::new() };
        Ok(warnings)
    }

    /// Changes nothing of the task's rights, so it is as confined as before. Blocks.
    fn change_to(
        &self,
        caller: &Caller,
        old: &Spec,
        choice: &Choice,
    ) -> Result<SettingsChange, Refusal> {
        let (Choice { agent, model, effort }, mut new) = (choice.clone(), old.clone());
        let profile = self.installed_profile(&agent)?;
        let (model, effort) = (Some(model.unwrap_or_default()), Some(effort.unwrap_or_default()));
        let mut change = SettingsChange { agent: Some(agent), model, effort, ..Default::default() };
        changing_agent(&mut change, (old, self.takes_prose(old)), &profile)?;
        change.apply_to(&mut new);
        self.check_spec(caller, &new, &profile)?;
        self.check_sandbox(caller, &new, &profile).map(|()| change)
    }

    /// For a queued task: `None` if it is to run on the agent that it has. `unfit` are those that
    /// have turned out not to be usable for it.
    pub(super) fn choose_among_agents(
        &self,
        record: &Record,
        unfit: &[(TaskId, String)],
    ) -> Result<Option<Switch>, Obstacle> {
        let (spec, state, now) = (record.spec(), record.state(), Time::now());
        if spec.fallback.is_empty() && spec.on_limit == OnLimit::Fail {
            return Ok(None);
        }
        let met = |agent: &str| state.outage_of(agent).filter(|it| it.lasts(now)).cloned();
        let marked = |agent: &str| self.outage_of(agent).filter(|_| !spec.has(PrivateOption::Env));
        let outage = |agent: &str| met(agent).or_else(|| marked(agent));
        let Some(current) = outage(&spec.agent) else { return Ok(None) };
        let is_fit = |it: &&Choice| !unfit.contains(&(record.id(), it.agent.clone()));
        let others = spec.fallback.iter().filter(|it| it.agent != spec.agent).filter(is_fit);
        let switch =
            |to: &Choice| Ok(Some(Switch { to: to.clone(), why: current.describe_briefly() }));
        if let Some(choice) = others.clone().find(|it| outage(&it.agent).is_none()) {
            return switch(choice);
        }
        let limits = others.clone().filter_map(|it| outage(&it.agent)).chain([current.clone()]);
        let limits = limits.filter(|it| it.reason == Reason::RateLimit);
        if let Some(limit) =
            limits.min_by_key(|it| it.retry_at).filter(|_| spec.on_limit == OnLimit::Wait)
        {
            return Err(Obstacle::Wait { why: limit.describe(), until: Some(limit.retry_at) });
        }
        // A mark is no reason to fail without having tried.
        match others.into_iter().find(|it| met(&it.agent).is_none()) {
            _ if met(&spec.agent).is_none() || state.resumes.is_none() => Ok(None),
            Some(choice) => switch(choice),
            None => Err(Obstacle::Fail(current.failure())),
        }
    }
}

impl ChangeLock {
    /// For a queued task. If it is refused, the task is told why.
    pub(super) fn switch(&self, Switch { to, why }: &Switch) -> Result<(), Refusal> {
        let (daemon, record, agent) = (&self.daemon, self.entry.record(), &to.agent);
        // The owner's rights to each of its agents were checked at the start.
        let change = daemon.change_to(&daemon.tokens.main_caller(), record.spec(), to);
        let mut change =
            change.inspect_err(|it| self.warn(format!("it cannot fall back to {agent}: {it}")))?;
        change.why.clone_from(why);
        self.warn_of_lost_history(record.spec(), &change);
        self.warn(format!("{why}, so the task has gone on with {agent}"));
        self.post(&Command::Settings(Box::new(change))).map(drop)
    }
}
