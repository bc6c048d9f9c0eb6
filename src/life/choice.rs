//! Which agent a queued task is to run on, given those that are limited, logged out or down.

use crate::task::{Choice, OnLimit, Outage, Reason, Record, Time};

#[derive(Debug)]
pub enum Way {
    /// On the agent that it has.
    Stay,
    /// On another, because of this outage.
    Switch(Choice, Outage),
    /// On none, until this limit resets.
    Wait(Outage),
    /// Each of its agents has failed it.
    Fail(Outage),
}

/// `marked` tells of outages that other tasks have met.
pub fn choose(
    record: &Record,
    now: Time,
    marked: impl Fn(&str) -> Option<Outage>,
    is_usable: impl Fn(&str) -> bool,
) -> Way {
    let (spec, state) = (record.spec(), record.state());
    if spec.fallback.is_empty() && spec.on_limit == OnLimit::Fail {
        return Way::Stay;
    }
    let met = |agent: &str| state.outage_of(agent).filter(|it| it.lasts(now)).cloned();
    let outage = |agent: &str| met(agent).or_else(|| marked(agent));
    let Some(current) = outage(&spec.agent) else { return Way::Stay };
    let others = spec.fallback.iter().filter(|it| it.agent != spec.agent && is_usable(&it.agent));
    if let Some(choice) = others.clone().find(|it| outage(&it.agent).is_none()) {
        return Way::Switch(choice.clone(), current);
    }
    let outages = others.clone().filter_map(|it| outage(&it.agent)).chain([current.clone()]);
    let limit = outages.filter(|it| it.reason == Reason::RateLimit).min_by_key(|it| it.retry_at);
    if let (Some(limit), OnLimit::Wait) = (limit, spec.on_limit) {
        return Way::Wait(limit);
    }
    // A mark is no reason to fail without having tried.
    match others.into_iter().find(|it| met(&it.agent).is_none()) {
        _ if met(&spec.agent).is_none() || state.resumes.is_none() => Way::Stay,
        Some(choice) => Way::Switch(choice.clone(), current),
        None => Way::Fail(current),
    }
}
