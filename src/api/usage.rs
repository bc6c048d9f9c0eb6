//! Sums from the ledger.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Refusal;
use crate::task::{Span, Time, Usage};

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
#[group(skip)]
pub struct UsageQuery {
    /// From how long ago, such as 7d; or from `today`, a day such as 2026-12-01, or a time. Days
    /// are those of UTC. Default: from the beginning.
    #[param(example = "7d")]
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// What each row is for. Default: `agent`.
    #[param(inline)]
    #[arg(long)]
    pub by: Option<Grouping>,
}

impl UsageQuery {
    pub fn start(&self, now: Time) -> Result<Option<Time>, Refusal> {
        let text = self.since.as_deref().unwrap_or_default().trim();
        let midnight = |day: Date| TimeZone::UTC.to_timestamp(day.into());
        if text.is_empty() {
            Ok(None)
        } else if text.eq_ignore_ascii_case("today") {
            Ok(Some(now.start_of_day()))
        } else if let Ok(time) = text.parse::<Timestamp>() {
            Ok(Some(time.into()))
        } else if let Ok(time) = Date::strptime("%F", text).and_then(midnight) {
            Ok(Some(time.into()))
        } else {
            let remedy = "must be a duration such as 7d, `today`, a day such as 2026-12-01, or a \
                          time such as 2026-12-01T08:00:00Z";
            let span: Span = text.parse().map_err(|_| Refusal::invalid("since", remedy))?;
            Ok(span.duration().map(|ago| now.minus(ago)))
        }
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Agent,
    Model,
    Owner,
    Project,
    Day,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// The costliest first; days in their order.
    pub rows: Vec<UsageRow>,
    pub total: UsageTotal,
    /// In a cluster, the machines that could not be asked. What they have spent is missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes_away: Vec<String>,
}

impl UsageReport {
    /// Puts the rows in their order.
    pub fn new(mut rows: Vec<UsageRow>, total: UsageTotal, by: Grouping) -> Self {
        rows.sort_by(|a, b| a.key.cmp(&b.key));
        if by != Grouping::Day {
            let tokens =
                |row: &UsageRow| row.sum.input_tokens.saturating_add(row.sum.output_tokens);
            rows.sort_by(|a, b| {
                b.sum.cost_usd.total_cmp(&a.sum.cost_usd).then(tokens(b).cmp(&tokens(a)))
            });
        }
        Self { rows, total, nodes_away: Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// Null for the turns with no project, or whose model is not known.
    pub key: Option<String>,
    #[serde(flatten)]
    pub sum: UsageTotal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageTotal {
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
    /// Some of the cost comes from the config's `[prices]`.
    pub cost_estimated: bool,
    /// Turns that used tokens, and whose cost is not known.
    pub unpriced_turns: u64,
}

impl UsageTotal {
    pub fn include(&mut self, other: Self) {
        let (input_tokens, output_tokens) = (Some(other.input_tokens), Some(other.output_tokens));
        let (cost, cost_estimated) = (Usage::costing(other.cost_usd), other.cost_estimated);
        self.add(false, Usage { input_tokens, output_tokens, cost_estimated, ..cost });
        self.turns += other.turns;
        self.unpriced_turns += other.unpriced_turns;
    }

    pub fn add(&mut self, is_turn: bool, usage: Usage) {
        self.turns += u64::from(is_turn);
        self.input_tokens = self.input_tokens.saturating_add(usage.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(usage.output_tokens.unwrap_or(0));
        self.cost_usd = (Usage::costing(self.cost_usd) + usage).cost_usd.unwrap_or_default();
        self.cost_estimated |= usage.cost_estimated;
        self.unpriced_turns += u64::from(is_turn && usage.tokens() > 0 && usage.cost_usd.is_none());
    }
}
