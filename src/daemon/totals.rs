//! Tasks, added up for the metrics.

use std::collections::HashMap;

use crate::task::{Reason, Record, Status};

/// What the tasks of one sum have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    pub owner: String,
    pub agent: String,
    pub status: Status,
    pub reason: Option<Reason>,
    /// Whether they know their input tokens, their output tokens and their cost.
    pub knows: [bool; 3],
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    pub tasks: f64,
    pub denials: f64,
    /// In the order of [`Kind::knows`].
    pub spent: [f64; 3],
}

#[derive(Debug, Clone, Default)]
pub struct Totals(pub HashMap<Kind, Sum>);

impl Totals {
    pub fn add(&mut self, record: &Record) {
        self.count(record, 1.0);
    }

    pub fn subtract(&mut self, record: &Record) {
        self.count(record, -1.0);
        self.0.retain(|_, sum| sum.tasks > 0.0);
    }

    fn count(&mut self, record: &Record, sign: f64) {
        let (spec, state) = (record.spec(), record.state());
        let [input, output] =
            [state.usage.input_tokens, state.usage.output_tokens].map(|it| Some(it? as f64));
        let (spent, owner, agent) =
            ([input, output, state.usage.cost_usd], spec.owner.clone(), spec.agent.clone());
        let kind = Kind {
            owner,
            agent,
            status: state.status,
            reason: state.reason,
            knows: spent.map(|it| it.is_some()),
        };
        let sum = self.0.entry(kind).or_default();
        (sum.tasks, sum.denials) =
            (sum.tasks + sign, sum.denials + sign * f64::from(state.denied_count));
        for (total, figure) in sum.spent.iter_mut().zip(spent) {
            *total += sign * figure.unwrap_or_default();
        }
    }
}
