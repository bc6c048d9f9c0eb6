//! What a task may spend.

use std::{fmt, str::FromStr};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, Schema, Type},
};

use super::{Failure, Reason, Time, Usage, text};

/// Less could not even hold a shell, so its unit was forgotten.
const LEAST_MEMORY: ByteSize = ByteSize::mib(1);

/// Limits on a task. The tasks that it delegates count against `cost_usd` and `tokens`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table with any of `cost_usd`, `tokens` and `memory`")]
pub struct Budget {
    /// Dollars, over all its turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Input and output tokens, cached ones too, over all its turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "in_bytes")]
    #[schema(schema_with = size_schema)]
    pub memory: Option<ByteSize>,
}

/// As text it would be rounded.
fn in_bytes<S: Serializer>(size: &Option<ByteSize>, serializer: S) -> Result<S::Ok, S::Error> {
    size.map(|size| size.as_u64()).serialize(serializer)
}

fn size_schema() -> Schema {
    let of = |kind| ObjectBuilder::new().schema_type(kind);
    let description = r#"For all its processes together: bytes, or text such as "2GiB"."#;
    let size = OneOfBuilder::new().item(of(Type::Integer)).item(of(Type::String));
    Schema::OneOf(size.item(of(Type::Null)).description(Some(description)).build())
}

impl Budget {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Keeps the limits of `usual` that this one does not name. An empty budget lifts them all.
    pub fn over(self, usual: Self) -> Self {
        let usual = if self.is_empty() { self } else { usual };
        Self {
            cost_usd: self.cost_usd.or(usual.cost_usd),
            tokens: self.tokens.or(usual.tokens),
            memory: self.memory.or(usual.memory),
        }
    }

    /// The field that is wrong, and what to do.
    pub fn mistake(&self) -> Option<(&'static str, &'static str)> {
        if self.cost_usd.is_some_and(|cost| !(cost > 0.0 && cost.is_finite())) {
            Some(("budget.cost_usd", "must be above 0; leave it out for no limit"))
        } else if self.tokens == Some(0) {
            Some(("budget.tokens", "must be above 0; leave it out for no limit"))
        } else if self.memory.is_some_and(|size| size < LEAST_MEMORY) {
            Some((
                "budget.memory",
                "is under 1 MiB; a bare number is bytes, so write as \"512MiB\"",
            ))
        } else {
            None
        }
    }

    pub fn limit(&self, measure: Measure) -> Option<f64> {
        match measure {
            Measure::Cost => self.cost_usd,
            Measure::Tokens => self.tokens.map(|tokens| tokens as f64),
        }
    }

    /// What it holds a task to, if the tasks that it has delegated have spent nothing.
    pub fn ceilings(self) -> impl Iterator<Item = Ceiling> {
        Measure::ALL.into_iter().filter_map(move |measure| {
            let at = self.limit(measure)?;
            let why = format!("its budget of {} is spent", measure.show(at));
            Some(Ceiling { measure, at, why, until: None })
        })
    }
}

/// For the command line: `5`, or `cost_usd=5,tokens=2000000,memory=2GiB`, or `none`.
impl FromStr for Budget {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let remedy = "write dollars as 5, or any of cost_usd=5,tokens=2000000,memory=2GiB, or none";
        let wrong = || format!("{:?} is not a budget; {remedy}", text::head(given, 60));
        let mut budget = Self::default();
        let lowered = given.trim().to_ascii_lowercase();
        for part in lowered.split(',').filter(|_| lowered != "none") {
            let (name, value) = part.split_once('=').unwrap_or(("", part));
            let (name, value) = (name.trim(), value.trim());
            let dollars = value.trim_start_matches('$').parse::<f64>().map_err(|_| wrong());
            let was_given = match name {
                // So many are more likely to be tokens.
                "" if dollars
                    .as_ref()
                    .is_ok_and(|dollars| (1000.0..f64::MAX).contains(dollars)) =>
                {
                    return Err(format!("write cost_usd={value} or tokens={value}"));
                }
                "" | "cost" | "cost_usd" => budget.cost_usd.replace(dollars?).is_some(),
                "tokens" => budget.tokens.replace(value.parse().map_err(|_| wrong())?).is_some(),
                "memory" => budget.memory.replace(value.parse().map_err(|_| wrong())?).is_some(),
                _ => return Err(wrong()),
            };
            // A comma within a number, as in 1,50, must not split it in two.
            if was_given || (name.is_empty() && lowered.contains(',')) {
                return Err(wrong());
            }
        }
        budget.mistake().map_or(Ok(budget), |(field, remedy)| Err(format!("`{field}` {remedy}")))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spending = Measure::ALL.into_iter().filter_map(|it| Some(it.show(self.limit(it)?)));
        let limits: Vec<_> =
            spending.chain(self.memory.map(|it| format!("{it} of memory"))).collect();
        f.write_str(&limits.join(", "))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Cost,
    Tokens,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::Cost, Self::Tokens];

    pub fn of(self, usage: Usage) -> f64 {
        match self {
            Self::Cost => usage.cost_usd.unwrap_or_default(),
            Self::Tokens => usage.tokens() as f64,
        }
    }

    pub fn show(self, amount: f64) -> String {
        match self {
            Self::Cost => format!("${amount}"),
            Self::Tokens => format!("{amount} tokens"),
        }
    }
}

/// The total of its own at which a task must end. Of a limit that several tasks share, it is what
/// the others have left, so a keeper can hold to it without knowing of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub measure: Measure,
    pub at: f64,
    /// The message of the task's error.
    pub why: String,
    /// When the limit starts afresh, if it ever does.
    pub until: Option<Time>,
}

impl Ceiling {
    /// Sums of dollars are not exact.
    pub const SLACK: f64 = 1e-9;

    pub fn is_reached(&self, spent: Usage, now: Time) -> bool {
        self.measure.of(spent) + Self::SLACK >= self.at && self.until.is_none_or(|end| now < end)
    }

    pub fn failure(&self) -> Failure {
        let mut failure = Failure::new(Reason::Budget, &self.why);
        failure.problem.retry_at = self.until;
        match self.until {
            Some(_) => failure.with_hint("its work is kept; send a message after midnight UTC"),
            None => failure,
        }
    }
}

/// Dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Default: as `input`.
    pub cached_input: Option<f64>,
}

impl Price {
    pub fn is_valid(&self) -> bool {
        let all = [self.input, self.output].into_iter().chain(self.cached_input);
        all.into_iter().all(|price| price >= 0.0 && price.is_finite())
    }

    /// Gives `usage` a cost, unless the CLI has. One that does not know the model says 0.
    pub fn apply(&self, usage: Usage) -> Usage {
        if usage.tokens() == 0 || Measure::Cost.of(usage) > 0.0 {
            return usage;
        }
        let input = usage.input_tokens.unwrap_or(0);
        let cached = usage.cached_input_tokens.unwrap_or(0).min(input);
        let millionths = (input - cached) as f64 * self.input
            + cached as f64 * self.cached_input.unwrap_or(self.input)
            + usage.output_tokens.unwrap_or(0) as f64 * self.output;
        usage + Usage { cost_estimated: true, ..Usage::costing(millionths / 1e6) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_read_as_people_type_it_or_refused() {
        let read = |text: &str| text.parse::<Budget>().map(|budget| budget.to_string());
        for (text, expected) in [
            ("5", "$5"),
            (" $0.50", "$0.5"),
            ("Cost=2, tokens=1000 ,memory=2 GiB", "$2, 1000 tokens, 2.0 GiB of memory"),
            ("none", ""),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected));
        }
        for text in ["", "1,50", "tokens=1,000", "500000", "-1", "nan", "memory=512", "ram=2G"] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_price_counts_cached_input_once_and_yields_to_the_clis_own_cost() {
        let price = Price { input: 2.0, output: 10.0, cached_input: Some(0.5) };
        let (input_tokens, output_tokens) = (Some(3_000_000), Some(100_000));
        let cached_input_tokens = Some(2_000_000);
        let usage = Usage { input_tokens, output_tokens, cached_input_tokens, ..Usage::default() };
        assert_eq!(
            price.apply(usage),
            Usage { cost_usd: Some(4.0), cost_estimated: true, ..usage }
        );
        let reported = usage + Usage::costing(1.0);
        assert_eq!(price.apply(reported), reported);
    }
}
