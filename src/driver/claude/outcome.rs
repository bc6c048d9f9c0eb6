//! What Claude Code's `result` and `api_retry` lines mean.

use serde_json::Value;

use crate::{
    driver::{Action, Ending, json::Lenient},
    task::{Failure, Reason},
};

/// `model_error` is the `error` of the turn's last assistant message, if any.
pub fn ending(result: &Value, model_error: &str, interrupting: bool) -> Ending {
    // Older versions give no `terminal_reason`.
    if result["terminal_reason"].text().starts_with("aborted")
        || interrupting && result["subtype"] == "error_during_execution"
    {
        return Ending::Interrupted;
    }
    // Neither alone will do: after an API error, the subtype is still "success".
    if result["subtype"] == "success" && result["is_error"] != true {
        return Ending::Success;
    }
    let reason = match (model_error, status(result)) {
        ("authentication_failed", _) => Reason::Auth,
        ("rate_limit", _) => Reason::RateLimit,
        (_, Some(status)) => Reason::from_http(status),
        (_, None) => Reason::Provider,
    };
    Ending::Failed(Failure::new(reason, complaint(result)))
}

/// Older versions have the HTTP status only in the text.
fn status(result: &Value) -> Option<u64> {
    let in_text = || result["result"].text().split_once("API Error: ")?.1.get(..3)?.parse().ok();
    result["api_error_status"].as_u64().or_else(in_text)
}

pub fn complaint(result: &Value) -> String {
    match (result["result"].filled(), result["errors"].joined()) {
        (Some(text), _) => text.to_owned(),
        (None, errors) if !errors.is_empty() => errors,
        (None, _) => format!("Claude Code ended the turn with {}", result["subtype"]),
    }
}

pub fn is_forgotten(result: &Value) -> bool {
    result["startup_failure_reason"] == "resume_target_not_found"
        || result["errors"].joined().starts_with("No conversation found")
}

/// Claude retries a rejected key for three minutes. A login that it can refresh needs one retry.
pub fn retry(line: &Value) -> Action {
    let number = |key: &str| line[key].as_f64().unwrap_or_default() as u64;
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
