//! Token counts and costs, in our terms.

use agent_client_protocol_schema::v1 as acp;
use serde::Deserialize;
use serde_json::Value;

use crate::task::Usage;

/// CLIs disagree on whether input includes cached tokens, and output thoughts. The total tells.
pub fn tokens(report: &Value) -> Option<Usage> {
    let report = acp::Usage::deserialize(report).ok()?;
    let (input, output) = (report.input_tokens, report.output_tokens);
    let mut uncounted = report.total_tokens.saturating_sub(input).saturating_sub(output);
    let mut with = |count: u64, part: u64| match uncounted.checked_sub(part) {
        Some(rest) => {
            uncounted = rest;
            Some(count + part)
        }
        None => Some(count),
    };
    let (read, written) = (report.cached_read_tokens, report.cached_write_tokens);
    Some(Usage {
        output_tokens: with(output, report.thought_tokens.unwrap_or(0)),
        input_tokens: with(input, read.unwrap_or(0).saturating_add(written.unwrap_or(0))),
        cached_input_tokens: read,
        ..Usage::default()
    })
}

/// All that an update tells of the session's totals.
pub fn totals(update: acp::UsageUpdate) -> Usage {
    let count = |key| update.meta.as_ref()?.get(key)?.as_u64();
    let (input_tokens, output_tokens) = (count("promptTokens"), count("completionTokens"));
    Usage { input_tokens, output_tokens, ..cost(update).unwrap_or_default() }
}

/// The session's cost so far, if it is in dollars.
pub fn cost(update: acp::UsageUpdate) -> Option<Usage> {
    let cost = update.cost.filter(|cost| cost.currency == "USD")?;
    Some(Usage::costing(cost.amount))
}
