//! Holding a task to its budget, and to its share of a limit that others count against too.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use super::{ending::Cause, machine::Life, recorder::Spender, run::Run};
use crate::task::{Ceiling, Failure, Measure, Outcome, Reason};

/// A CLI reports the last call of a turn just before it ends that turn. An answer that is paid for
/// should not fail by so little.
const TIME_TO_FINISH: Duration = Duration::from_secs(1);

impl Life {
    /// Notes who is to be charged from now on. `model` is the CLI's own name for it.
    pub(super) fn charge(&mut self, agent: String, model: Option<String>) {
        let asked = self.recorder.spec().model.clone().filter(|_| model.is_none());
        let earlier = self.recorder.spender.asked_model.clone().filter(|_| model.is_some());
        let asked_model = asked.or(earlier);
        let names = asked_model.iter().chain(&model).chain([&agent]);
        let price = names.into_iter().find_map(|name| self.settings.prices.get(name)).copied();
        self.recorder.spender = Spender { agent, asked_model, model, price };
    }

    fn ceilings(&self) -> impl Iterator<Item = Ceiling> {
        self.recorder.spec().budget.ceilings().chain(self.settings.ceilings.iter().cloned())
    }

    pub(super) fn limits_cost(&self) -> bool {
        self.ceilings().any(|ceiling| ceiling.measure == Measure::Cost)
    }

    /// The failure, if the task may spend no more.
    pub(super) fn overspent(&self) -> Option<Failure> {
        let spent = self.recorder.state().usage + self.turn.spent(&self.recorder);
        self.ceilings().find(|it| it.is_reached(spent, self.recorder.now)).map(|it| it.failure())
    }

    /// Breaks if the run has work and may spend no more on it.
    pub(super) fn hold_to_budget(&mut self, run: &mut Run) -> ControlFlow<Cause> {
        self.turn.report_spending(&mut self.recorder);
        if self.limits_cost() && !std::mem::replace(&mut run.watches_cost, true) {
            run.drive(|driver, out| driver.watch_cost(out));
        }
        let Some(failure) = self.overspent().filter(|_| self.has_work(run)) else {
            run.finish_by = None;
            return Continue(());
        };
        let by = *run.finish_by.get_or_insert(self.now + TIME_TO_FINISH);
        let may_be_done = self.recorder.in_turn() && self.turn.ends_in_text();
        if may_be_done && run.actions.is_empty() && self.now < by {
            return Continue(());
        }
        Break(Cause::Failed(failure))
    }

    /// For a turn that is about to end well.
    pub(super) fn warn_of_spending(&mut self) {
        let spent = self.turn.spent(&self.recorder);
        if let Some(failure) = self.overspent() {
            self.recorder.warn(failure.problem.message);
        } else if self.limits_cost() && spent.tokens() > 0 && Measure::Cost.of(spent) == 0.0 {
            let warning = "the CLI says that its model costs nothing, so no limit on cost is ever \
                           reached; if it does cost, add it to `[prices]`";
            self.recorder.warn(warning.to_owned());
        }
    }

    pub(super) fn is_out_of_memory(&self) -> bool {
        matches!(&self.outcome, Outcome::Failed(failure) if failure.reason == Reason::Memory)
    }
}
