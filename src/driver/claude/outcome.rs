//! What Claude Code's `result` and `api_retry` lines mean.

use serde_json::Value;

use crate::{
    driver::{Action, Ending, json::Lenient},
    task::{Failure, Reason, Usage},
};

/// `model_error` is the `error` of the turn's last assistant message, if any.
pub fn ending(result: &Value, model_error: &str) -> Ending {
    if result["terminal_reason"].text().starts_with("aborted") {
        return Ending::Interrupted;
    }
    // Neither alone will do: after an API error, the subtype is still "success".
    if result["subtype"] == "success" && result["is_error"] != true {
        return Ending::Success;
    }
    let reason = match (model_error, result["api_error_status"].as_u64()) {
        ("authentication_failed", _) => Reason::Auth,
        ("rate_limit", _) => Reason::RateLimit,
        (_, Some(status)) => Reason::from_http(status),
        (_, None) => Reason::Provider,
    };
    Ending::Failed(Failure::new(reason, complaint(result)))
}

pub fn complaint(result: &Value) -> String {
    match (result["result"].filled(), result["errors"].joined()) {
        (Some(text), _) => text.to_owned(),
        (None, errors) if !errors.is_empty() => errors,
        (None, _) => format!("Claude Code ended the turn with {}", result["subtype"]),
    }
}

/// What was spent since the last result, sub-agents included.
///
/// `total_cost_usd` is of no use: it spans resumes, but forgets what a killed process spent.
pub fn spent(result: &Value) -> Usage {
    let models = result["model_usage_since_last_result"].as_object().into_iter().flatten();
    let usages = models.map(|(_, model)| Usage {
        input_tokens: ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]
            .iter()
            .filter_map(|kind| model[kind].as_u64())
            .reduce(u64::saturating_add),
        output_tokens: model["outputTokens"].as_u64(),
        cost_usd: model["costUSD"].as_f64(),
    });
    usages.fold(Usage::default(), |sum, usage| sum + usage)
}

/// Claude retries a rejected key for three minutes. A login that it can refresh needs one retry.
pub fn retry(line: &Value) -> Action {
    let number = |key: &str| line[key].as_u64().unwrap_or_default();
    let (attempt, status) = (number("attempt"), line["error_status"].as_u64());
    if status == Some(401) && (attempt >= 3 || number("retry_delay_ms") > 5000) {
        let message = "the model's service rejected Claude Code's credentials (HTTP 401)";
        return Action::Fatal(Failure::new(Reason::Auth, message));
    }
    let cause = match status {
        Some(status) => format!("HTTP {status} ({})", line["error"].text()),
        None => "no connection".to_owned(),
    };
    Action::Retrying(format!("{cause}; retry {attempt} of {}", number("max_retries")))
}
