//! Marking the agents that are limited, logged out or down, and moving a task to another.

use std::{collections::HashMap, sync::Mutex};

use super::{Caller, ChangeLock, Daemon, dispatch::Obstacle, lock, settings::changing_agent};
use crate::{
    api::Refusal,
    life::choice::{self, Way},
    task::{
        Choice, Command, Outage, PrivateOption, Reason, Record, SettingsChange, Spec, Status,
        TaskId, Time,
    },
};

const MOST_AGENTS: usize = 16;

/// The latest news of each agent, and its time. It comes from the tasks' records, so a restart
/// finds it again.
#[derive(Debug, Default)]
pub(super) struct Marks(Mutex<HashMap<Subject, (Time, Option<Outage>)>>);

/// An agent, and a model if the news is only of that: models have limits of their own.
type Subject = (String, Option<String>);

/// The model that the task asks for on this agent.
fn model_on(spec: &Spec, agent: &str) -> Option<String> {
    match spec.agent == agent {
        true => spec.model.clone(),
        false => spec.fallback.iter().find(|it| it.agent == agent)?.model.clone(),
    }
}

impl Marks {
    pub fn note(&self, record: &Record) {
        let (spec, state) = (record.spec(), record.state());
        // It may have a key of its own, or another service.
        if spec.has(PrivateOption::Env) {
            return;
        }
        let works = matches!(state.status, Status::Success | Status::Idle);
        let time = state.finished_at.unwrap_or(state.updated_at);
        let working =
            [None, spec.model.clone()].map(|model| ((spec.agent.clone(), model), time, None));
        let outages = state.outages.iter().map(|it| {
            let is_of_model = matches!(it.reason, Reason::RateLimit | Reason::Provider);
            let model = model_on(spec, &it.agent).filter(|_| is_of_model);
            ((it.agent.clone(), model), it.since, Some(it))
        });
        let mut marks = lock(&self.0);
        for (subject, time, outage) in working.into_iter().filter(|_| works).chain(outages) {
            if marks.get(&subject).is_none_or(|(known, _)| *known < time) {
                marks.insert(subject, (time, outage.cloned()));
            }
        }
    }

    /// The longest that lasts, of the agent's own and those of the models that `counts`.
    fn outage(&self, agent: &str, counts: impl Fn(&String) -> bool) -> Option<Outage> {
        let marks = lock(&self.0);
        let own =
            marks.iter().filter(|((name, model), _)| name == agent && model.iter().all(&counts));
        let lasting =
            own.filter_map(|(_, (_, outage))| outage.as_ref()).filter(|it| it.lasts(Time::now()));
        lasting.max_by_key(|outage| outage.retry_at).cloned()
    }
}

/// Another agent to go on with.
#[derive(Debug)]
pub(super) struct Switch {
    pub to: Choice,
    why: String,
}

impl Daemon {
    /// The outage for which `agent` is marked, with any model.
    pub fn outage_of(&self, agent: &str) -> Option<Outage> {
        self.marks.outage(agent, |_| true)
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
        let shares_login = !record.spec().has(PrivateOption::Env);
        let marked = |agent: &str| {
            let model = model_on(record.spec(), agent);
            self.marks.outage(agent, |it| model.as_ref() == Some(it)).filter(|_| shares_login)
        };
        let is_usable = |agent: &str| !unfit.contains(&(record.id(), agent.to_owned()));
        match choice::choose(record, Time::now(), marked, is_usable) {
            Way::Stay => Ok(None),
            Way::Switch(to, outage) => Ok(Some(Switch { to, why: outage.describe_briefly() })),
            Way::Wait(limit) => {
                Err(Obstacle::Wait { why: limit.describe(), until: Some(limit.retry_at) })
            }
            Way::Fail(outage) => Err(Obstacle::Fail(outage.failure())),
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
