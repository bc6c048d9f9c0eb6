//! What an error from the model's service means, whichever CLI passes it on.
//!
//! The HTTP status is not enough: a spent plan may be a 403 and an empty balance a 400, and some
//! CLIs pass on the words alone.

use serde_json::Value;

use crate::task::{Failure, Reason};

const UNPAID: &[&str] = &[
    "add more credits",
    "billing hard limit",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "insufficient funds",
    "insufficient quota",
    "out of credits",
    "payment required",
    "quota exceeded check your plan",
    "spend cap",
    "spend limit",
    "spending cap",
    "spending limit",
];
const THROTTLED: &[&str] =
    &["quota", "rate limit", "rate limited", "too many requests", "usage limit", "usage limits"];
const REJECTED: &[&str] = &["api key", "authentication", "unauthenticated", "unauthorized"];
const FILTERED: &[&str] = &[
    "content filter",
    "content filtering",
    "content management policy",
    "content policy",
    "other blocked",
    "recitation blocked",
    "safety blocked",
    "usage policy",
];
const CUT_OFF: &[&str] = &[
    "empty response text",
    "incomplete response",
    "malformed function call",
    "max tokens exceeded",
];
const DOWN: &[&str] = &[
    "bad gateway",
    "connect",
    "connection",
    "disconnected",
    "econnrefused",
    "econnreset",
    "enotfound",
    "error sending request",
    "fetch failed",
    "high demand",
    "network error",
    "overloaded",
    "server error",
    "timed out",
    "unavailable",
];

/// A message as lower-case words, each between spaces.
struct Words(String);

impl Words {
    fn of(message: &str) -> Self {
        let words = message.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        Self(words.fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " "))
    }

    fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.0.contains(&format!(" {phrase} ")))
    }

    fn numbers(&self) -> impl Iterator<Item = u64> {
        self.0.split(' ').filter_map(|word| word.parse().ok())
    }
}

/// Whether any task would fail so for now. A service that refuses one request, as too long or for
/// a model that it does not have, is not down.
pub fn is_outage(failure: &Failure) -> bool {
    let words = Words::of(&failure.problem.message);
    let status = words.numbers().find(|n| matches!(n, 400 | 404 | 413 | 422 | 500..=504 | 529));
    match failure.reason {
        Reason::RateLimit | Reason::Auth | Reason::Billing => true,
        Reason::Provider => status.map_or_else(|| words.has_any(DOWN), |status| status >= 500),
        _ => false,
    }
}

pub fn failure(status: Option<u64>, message: &str) -> Failure {
    Failure::new(reason(status, message), readable(message))
}

pub fn reason(status: Option<u64>, message: &str) -> Reason {
    let words = Words::of(message);
    let status = status.or_else(|| words.numbers().find(|n| matches!(n, 401..=403 | 429)));
    let has_any = |phrases| words.has_any(phrases);
    // In this order, because a complaint about a limit often names the key that hit it.
    match status {
        _ if status == Some(402) || has_any(UNPAID) => Reason::Billing,
        Some(401) => Reason::Auth,
        _ if status == Some(429) || has_any(THROTTLED) => Reason::RateLimit,
        _ if has_any(FILTERED) => Reason::Blocked,
        Some(403) => Reason::Auth,
        None | Some(400) if has_any(REJECTED) => Reason::Auth,
        None if has_any(CUT_OFF) => Reason::Incomplete,
        _ => Reason::Provider,
    }
}

/// Some CLIs end their message with the whole body of the service's reply.
fn readable(message: &str) -> String {
    let inner = || {
        let (lead, body) = message.split_at(message.find('{')?);
        let body: Value = serde_json::from_str(body).ok()?;
        let status = body["error"]["code"].as_u64().map(|status| format!("{status} "));
        Some(format!("{lead}{}{}", status.unwrap_or_default(), body["error"]["message"].as_str()?))
    };
    inner().unwrap_or_else(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_outrank_a_vague_status() {
        for (status, message, expected) in [
            (Some(403), "Your plan's usage limit for this week is used up", Reason::RateLimit),
            (Some(403), "This key may not use the model", Reason::Auth),
            (Some(400), "Credit balance is too low", Reason::Billing),
            (Some(400), "API key not valid", Reason::Auth),
            (Some(400), "Output blocked by content filtering policy", Reason::Blocked),
            (Some(400), "prompt is too long: 429 tokens over", Reason::Provider),
            (Some(429), r#"{"error":{"code":"insufficient_quota"}}"#, Reason::Billing),
            (Some(429), "You exceeded your current quota; check billing", Reason::RateLimit),
            (Some(500), "authentication backend is down", Reason::Provider),
            (None, "Client error '402' for url", Reason::Billing),
            (None, "Incomplete response returned, reason: content_filter", Reason::Blocked),
            (None, "Incomplete response returned, reason: max_output_tokens", Reason::Incomplete),
        ] {
            assert_eq!(reason(status, message), expected, "{message}");
        }
    }

    #[test]
    fn a_service_that_refuses_one_request_is_not_down() {
        for (message, expected) in [
            ("API Error: 529 Overloaded", true),
            ("Connection error.", true),
            ("stream disconnected before completion", true),
            ("400 this model is unavailable", false),
            ("prompt is too long", false),
        ] {
            assert_eq!(is_outage(&Failure::new(Reason::Provider, message)), expected, "{message}");
        }
    }
}
