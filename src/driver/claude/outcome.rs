//! What Claude Code's `result` and `api_retry` lines mean. The names are from the Agent SDK's types.

use std::time::Duration;

use serde_json::Value;

use super::turn::{Step, Turn};
use crate::{
    driver::{Action, Ending, json::Lenient, service, unknown},
    task::{Failure, Reason, Time},
};

#[derive(Clone, Copy)]
pub struct Context {
    pub interrupting: bool,
    /// An older version, which shows a hook's objection only by an empty result.
    pub terse: bool,
}

pub fn ending(result: &Value, turn: &Turn, context: Context, out: &mut Vec<Action>) -> Ending {
    let failed = |reason, message: &str| Ending::Failed(Failure::new(reason, message));
    let by_hook = |what: &str| match &turn.objection {
        Some(words) => failed(Reason::Blocked, &format!("{what}: {words}")),
        None => failed(Reason::Blocked, what),
    };
    // Neither alone will do: after an API error, the subtype is still "success".
    let seems_well = result["subtype"] == "success" && result["is_error"] != true;
    let by_a_hook = result["prompt_ending"]["kind"] == "blocked_by_hook"
        || turn.objection.is_some()
        || context.terse && result["result"] == "";
    // Older versions give no `terminal_reason`, and newer ones none for a blocked message.
    match result["terminal_reason"].text() {
        "aborted_streaming" | "aborted_tools" => Ending::Interrupted,
        "" if context.interrupting && result["subtype"] == "error_during_execution" => {
            Ending::Interrupted
        }
        "" if seems_well && turn.prompted && turn.step == Step::BeforeModel && by_a_hook => {
            by_hook(Failure::PROMPT_BLOCKED)
        }
        "" if seems_well && turn.step == Step::AfterTool && by_a_hook => {
            by_hook("a hook ended the turn")
        }
        "" | "completed" if seems_well => match result["stop_reason"].text() {
            "refusal" => failed(Reason::Blocked, "the model refused to go on"),
            "max_tokens" | "model_context_window_exceeded" => {
                failed(Reason::Incomplete, "the model reached its limit of tokens")
            }
            _ => Ending::Success,
        },
        "hook_stopped" | "stop_hook_prevented" => by_hook("a hook ended the turn"),
        "tool_deferred" | "tool_deferred_unavailable" => by_hook("a hook deferred a tool call"),
        "conversation_ended" => failed(Reason::Blocked, "the model ended the conversation"),
        "max_turns"
        | "background_requested"
        | "malformed_tool_use_exhausted"
        | "structured_output_retry_exhausted" => failed(Reason::Incomplete, &complaint(result)),
        "budget_exhausted" => failed(Reason::Billing, &complaint(result)),
        "five_hour_line_reached" => failed(Reason::RateLimit, &complaint(result)),
        ""
        | "completed"
        | "api_error"
        | "model_error"
        | "image_error"
        | "prompt_too_long"
        | "blocking_limit"
        | "rapid_refill_breaker"
        | "turn_setup_failed" => Ending::Failed(failure(result, &turn.model_error, out)),
        other => unknown::ending(other, out),
    }
}

fn failure(result: &Value, model_error: &str, out: &mut Vec<Action>) -> Failure {
    let message = complaint(result);
    let failure = service::failure(status(result), &message);
    let reason = match result["subtype"].text() {
        _ if result["stop_reason"] == "refusal" => Reason::Blocked,
        "error_max_turns" | "error_max_structured_output_retries" => Reason::Incomplete,
        "error_max_budget_usd" => Reason::Billing,
        _ => reason(model_error, failure.reason).unwrap_or_else(|| {
            out.push(Action::Notice(format!(
                "the CLI's error is of an unknown kind: {model_error}"
            )));
            failure.reason
        }),
    };
    Failure::new(reason, failure.problem.message)
}

/// The reason for one of Claude's kinds of error, given the one that its status and words suggest.
fn reason(kind: &str, suggested: Reason) -> Option<Reason> {
    Some(match kind {
        // Older versions call every 403 a failed login.
        "authentication_failed" | "rate_limit"
            if matches!(suggested, Reason::Billing | Reason::RateLimit) =>
        {
            suggested
        }
        "authentication_failed"
        | "oauth_org_not_allowed"
        | "verification_required"
        | "cloud_credential_error" => Reason::Auth,
        "billing_error" | "account_on_hold" => Reason::Billing,
        "rate_limit" => Reason::RateLimit,
        "max_output_tokens" => Reason::Incomplete,
        "overloaded" | "server_error" | "model_not_found" => Reason::Provider,
        "" | "invalid_request" | "unknown" => suggested,
        _ => return None,
    })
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
        (None, _) => {
            let how = result["terminal_reason"].filled().unwrap_or(result["subtype"].text());
            format!("Claude Code ended the turn with {how}")
        }
    }
}

pub fn is_forgotten(result: &Value) -> bool {
    result["startup_failure_reason"] == "resume_target_not_found"
        || result["errors"].joined().starts_with("No conversation found")
}

pub fn startup_failure(result: &Value) -> Option<Failure> {
    let reason = match result["startup_failure_reason"].filled()? {
        "gateway_signin_required"
        | "gateway_access_denied"
        | "org_signin_ended"
        | "org_verify_failed"
        | "org_pin_mismatch"
        | "org_pin_api_key_conflict" => Reason::Auth,
        _ => Reason::Spawn,
    };
    Some(Failure::new(reason, complaint(result)))
}

/// When the limit of a `rate_limit_event` resets, if it has been reached.
pub fn reset(info: &Value) -> Option<Time> {
    Time::from_seconds(info["resetsAt"].as_i64().filter(|_| info["status"] == "rejected")?)
}

/// Claude retries a rejected key for three minutes. A login that it can refresh needs one retry.
pub fn retry(line: &Value, resets_at: Option<Time>, out: &mut Vec<Action>) {
    let number = |key: &str| line[key].as_f64().unwrap_or_default() as u64;
    let (attempt, status) = (number("attempt"), line["error_status"].as_u64());
    let wait = Duration::from_millis(number("retry_delay_ms"));
    if status == Some(401) && (attempt >= 3 || wait > Duration::from_secs(5)) {
        let message = "the model's service rejected Claude Code's credentials (HTTP 401)";
        return out.push(Action::Fatal(Failure::new(Reason::Auth, message)));
    }
    let cause = match status {
        Some(status) => format!("HTTP {status} ({})", line["error"].text()),
        None => "no connection".to_owned(),
    };
    out.push(Action::Retrying(format!("{cause}; retry {attempt} of {}", number("max_retries"))));
    if status == Some(429) || line["usage_limit"].is_object() {
        let named = line["usage_limit"]["resets_at"].as_i64().and_then(Time::from_seconds);
        let failure = Failure::new(Reason::RateLimit, cause).resetting_at(named.or(resets_at));
        out.push(Action::Limited { failure, wait: Some(wait) });
    }
}
