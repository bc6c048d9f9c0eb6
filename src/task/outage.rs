//! An agent that cannot work for now, and what a task does about that.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CatchAll, Failure, Problem, Reason, Time};

/// How long an agent is left alone if its CLI names no time. It doubles with each outage in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// An agent is limited, logged out, unpaid or down.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Outage {
    pub agent: String,
    /// `rate_limit`, `auth`, `billing` or `provider`.
    pub reason: Reason,
    pub error: Problem,
    pub since: Time,
    /// When it is worth trying again: the reset that the CLI names, or else our own guess.
    pub retry_at: Time,
    /// How many the task has met in a row with this agent.
    pub count: u32,
}

impl Outage {
    /// `earlier` is the task's last one with this agent.
    pub fn new(agent: &str, failure: Failure, earlier: Option<&Self>, now: Time) -> Self {
        let Failure { reason, problem: error } = failure;
        let count = earlier.map_or(0, |earlier| earlier.count);
        let pause = |count: u32| now.plus(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << count.min(8))));
        let retry_at = match (error.retry_at.filter(|reset| *reset > now), count) {
            (Some(reset), 0) => reset,
            // The CLI's word has been wrong before.
            (Some(reset), _) => reset.max(pause(count - 1)),
            (None, _) => pause(count),
        };
        Self { agent: agent.to_owned(), reason, error, since: now, retry_at, count: count + 1 }
    }

    pub fn lasts(&self, now: Time) -> bool {
        now < self.retry_at
    }

    pub fn failure(&self) -> Failure {
        Failure { reason: self.reason, problem: self.error.clone() }
    }

    /// Such as "claude is logged out".
    pub fn describe_briefly(&self) -> String {
        let state = match self.reason {
            Reason::RateLimit => "is limited",
            Reason::Auth => "is logged out",
            Reason::Billing => "is out of credit",
            _ => "cannot reach its model",
        };
        format!("{} {state}", self.agent)
    }

    /// With the time, if it is a limit.
    pub fn describe(&self) -> String {
        match self.reason {
            Reason::RateLimit => format!("{} until {:.0}", self.describe_briefly(), self.retry_at),
            _ => self.describe_briefly(),
        }
    }
}

/// One of the agents that a task may run on, with the options that mean nothing to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub agent: String,
    pub model: Option<String>,
    pub effort: Option<String>,
}

/// What a task does when a limit is reached and it has no other agent to go on with.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum OnLimit {
    /// End with the reason `rate_limit`.
    #[default]
    Fail,
    /// Queue again until the limit resets.
    Wait,
}

impl OnLimit {
    pub fn fails(&self) -> bool {
        *self == Self::Fail
    }
}

impl CatchAll for OnLimit {
    const UNKNOWN: Self = Self::Fail;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_reset_is_trusted_once_and_pauses_double_up_to_an_hour() {
        let at = |seconds| Time::from_seconds(seconds).unwrap();
        let waits = |reset: Option<Time>| {
            let failure = Failure::new(Reason::RateLimit, "").resetting_at(reset);
            let next = |last: Option<&Outage>| Outage::new("a", failure.clone(), last, at(0));
            let all = std::iter::successors(Some(next(None)), |last| Some(next(Some(last))));
            all.take(8).map(|outage| outage.retry_at).collect::<Vec<_>>()
        };
        assert_eq!(waits(None), [60, 120, 240, 480, 960, 1920, 3600, 3600].map(at));
        assert_eq!(waits(Some(at(5))), [5, 60, 120, 240, 480, 960, 1920, 3600].map(at));
        assert_eq!(waits(Some(at(9000))), [at(9000); 8]);
    }
}
