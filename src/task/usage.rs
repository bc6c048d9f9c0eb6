//! Tokens and money spent.

use std::{iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A figure that the CLI does not report is null, not 0. Input includes cached tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// The part of the input that was read from the model's cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input_tokens: Option<u64>,
    /// Some of the cost comes from the config's `[prices]`, not from the CLI.
    #[serde(default)]
    pub cost_estimated: bool,
}

impl Usage {
    pub fn costing(dollars: f64) -> Self {
        Self { cost_usd: Some(dollars), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.unwrap_or(0).saturating_add(self.output_tokens.unwrap_or(0))
    }

    /// Takes a newer running total and returns what was spent since this one.
    ///
    /// A total that went down has started again from zero.
    pub fn advance_to(&mut self, total: Self) -> Self {
        fn step<T>(seen: &mut Option<T>, total: Option<T>) -> Option<T>
        where
            T: Copy + PartialOrd + std::ops::Sub<Output = T>,
        {
            let total = total?;
            match seen.replace(total) {
                Some(before) if before <= total => Some(total - before),
                _ => Some(total),
            }
        }
        Self {
            input_tokens: step(&mut self.input_tokens, total.input_tokens),
            output_tokens: step(&mut self.output_tokens, total.output_tokens),
            cost_usd: step(&mut self.cost_usd, total.cost_usd),
            cached_input_tokens: step(&mut self.cached_input_tokens, total.cached_input_tokens),
            cost_estimated: false,
        }
    }
}

/// To a billionth of a dollar, or sums of cents would show binary noise.
fn rounded(dollars: f64) -> f64 {
    (dollars * 1e9).round() / 1e9
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        fn sum<T: Copy>(a: Option<T>, b: Option<T>, add: fn(T, T) -> T) -> Option<T> {
            a.zip(b).map(|(a, b)| add(a, b)).or(a).or(b)
        }
        Self {
            input_tokens: sum(self.input_tokens, other.input_tokens, u64::saturating_add),
            output_tokens: sum(self.output_tokens, other.output_tokens, u64::saturating_add),
            cost_usd: sum(self.cost_usd, other.cost_usd, |a, b| a + b).map(rounded),
            cached_input_tokens: sum(
                self.cached_input_tokens,
                other.cached_input_tokens,
                u64::saturating_add,
            ),
            cost_estimated: self.cost_estimated || other.cost_estimated,
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input(tokens: u64) -> Usage {
        Usage { input_tokens: Some(tokens), ..Usage::default() }
    }

    #[test]
    fn running_totals_are_counted_once_and_unreported_figures_stay_null() {
        let mut seen = Usage::default();
        let spent = [100, 300, 300, 50].map(|total| seen.advance_to(input(total)));
        assert_eq!(spent, [100, 200, 0, 50].map(input));
        assert_eq!(spent.into_iter().sum::<Usage>(), input(350));
    }
}
