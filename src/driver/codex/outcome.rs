//! What Codex's errors and token counts mean.

use serde_json::Value;

use crate::{
    driver::{Action, Ending, json::Lenient, service, unknown},
    task::{Failure, Reason, Time, Usage},
};

pub fn ending(turn: &Value, out: &mut Vec<Action>) -> Ending {
    match turn["status"].text() {
        "completed" => Ending::Success,
        "interrupted" => Ending::Interrupted,
        "failed" => Ending::Failed(failure(&turn["error"], out)),
        other => unknown::ending(other, out),
    }
}

pub fn failure(error: &Value, out: &mut Vec<Action>) -> Failure {
    let message = error["message"].filled().unwrap_or("Codex failed and gave no reason");
    let whole = match error["additionalDetails"].filled() {
        Some(details) => format!("{details} ({message})"),
        None => message.to_owned(),
    };
    // Either a name, or an object whose one key is the name.
    let info = &error["codexErrorInfo"];
    let status = info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64());
    // Older versions have it only in the text.
    let in_text = || whole.strip_prefix("unexpected status ")?.get(..3)?.parse().ok();
    let suggested = service::failure(status.or_else(in_text), &whole);
    let reason = match info.text() {
        _ if message.starts_with("Missing environment variable") => Reason::Auth,
        "unauthorized" => Reason::Auth,
        "usageLimitExceeded" if suggested.reason == Reason::Billing => Reason::Billing,
        "usageLimitExceeded" | "rateLimitExceeded" => Reason::RateLimit,
        "apiKeySpendLimitExceeded"
        | "projectSpendLimitExceeded"
        | "organizationSpendLimitExceeded"
        | "sessionBudgetExceeded" => Reason::Billing,
        "cyberPolicy" | "bioPolicy" | "misalignmentPolicyViolation" | "inferenceHookDenied" => {
            Reason::Blocked
        }
        "tooManyDenials" => Reason::Denied,
        "contextWindowExceeded"
        | "flexUnavailable"
        | "serverOverloaded"
        | "modelNotFound"
        | "policyCapacityUnavailable"
        | "internalServerError"
        | "threadRollbackFailed"
        | "sandboxError" => Reason::Provider,
        "" | "badRequest" | "other" => suggested.reason,
        kind => {
            out.push(Action::Notice(format!("the CLI's error is of an unknown kind: {kind}")));
            suggested.reason
        }
    };
    Failure::new(reason, suggested.problem.message)
}

/// When the last of the account's spent windows resets.
pub fn reset(limits: &Value) -> Option<Time> {
    let windows = [&limits["primary"], &limits["secondary"]].into_iter();
    let spent = windows.filter(|window| window["usedPercent"].as_f64() >= Some(100.0));
    Time::from_seconds(spent.filter_map(|window| window["resetsAt"].as_i64()).max()?)
}

/// The failure that a hook's run amounts to, unless the model is heard from again.
pub fn objection(run: &Value) -> Option<Failure> {
    let what = match (run["eventName"].text(), run["status"].text()) {
        ("userPromptSubmit", "blocked" | "stopped") => Failure::PROMPT_BLOCKED,
        (_, "stopped") => "a hook ended the turn",
        _ => return None,
    };
    let message = format!("{what}: {}", run["entries"].joined());
    Some(Failure::new(Reason::Blocked, message.trim_end_matches([':', ' '])))
}

pub fn usage(tokens: &Value) -> Usage {
    Usage {
        input_tokens: tokens["inputTokens"].as_u64(),
        output_tokens: tokens["outputTokens"].as_u64(),
        cached_input_tokens: tokens["cachedInputTokens"].as_u64(),
        ..Usage::default()
    }
}
