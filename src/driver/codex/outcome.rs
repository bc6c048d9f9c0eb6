//! What Codex's errors and token counts mean.

use serde_json::Value;

use crate::{
    driver::{Ending, json::Lenient},
    task::{Failure, Reason, Usage},
};

pub fn ending(turn: &Value) -> Ending {
    match turn["status"].text() {
        "completed" => Ending::Success,
        "interrupted" => Ending::Interrupted,
        _ => Ending::Failed(failure(&turn["error"])),
    }
}

pub fn failure(error: &Value) -> Failure {
    let message = error["message"].filled().unwrap_or("Codex failed and gave no reason");
    // Either a name, or an object whose one key is the name.
    let info = &error["codexErrorInfo"];
    let status = info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64());
    // Older versions have it only in the text.
    let status =
        status.or_else(|| message.strip_prefix("unexpected status ")?.get(..3)?.parse().ok());
    let reason = match (info.text(), status) {
        (_, Some(status)) => Reason::from_http(status),
        ("unauthorized", _) => Reason::Auth,
        ("tooManyDenials", _) => Reason::Denied,
        (name, _) if name.ends_with("LimitExceeded") => Reason::RateLimit,
        _ if message.starts_with("Missing environment variable") => Reason::Auth,
        _ => Reason::Provider,
    };
    match error["additionalDetails"].filled() {
        Some(details) => Failure::new(reason, format!("{details} ({message})")),
        None => Failure::new(reason, message),
    }
}

pub fn usage(tokens: &Value) -> Usage {
    Usage {
        input_tokens: tokens["inputTokens"].as_u64(),
        output_tokens: tokens["outputTokens"].as_u64(),
        cost_usd: None,
    }
}
