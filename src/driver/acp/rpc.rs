//! JSON-RPC, as far as ACP uses it, and what its errors mean for a task.

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    driver::Action,
    task::{Failure, Reason},
};

/// A line from the agent. Its request ids are its own, and may equal ours.
pub enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: u64, outcome: Result<Value, Failure> },
}

impl Incoming {
    pub fn parse(mut line: Value) -> Option<Self> {
        let line = line.as_object_mut()?;
        let mut take = |key| line.remove(key).unwrap_or_default();
        let (id, params) = (take("id"), take("params"));
        Some(match (take("method"), take("error")) {
            (Value::String(method), _) if id.is_null() => Self::Notification { method, params },
            (Value::String(method), _) => Self::Request { id, method, params },
            (_, Value::Null) => Self::Response { id: id.as_u64()?, outcome: Ok(take("result")) },
            (_, error) => Self::Response { id: id.as_u64()?, outcome: Err(failure(&error)) },
        })
    }
}

/// A method and its parameters, ready to be sent.
pub struct Call {
    pub method: &'static str,
    params: Value,
}

impl Call {
    /// Parameters that JSON cannot hold (a path that is not UTF-8) become null, and are refused.
    pub fn new(method: &'static str, params: impl Serialize) -> Self {
        Self { method, params: serde_json::to_value(params).unwrap_or_default() }
    }

    pub fn request(self, id: u64) -> Action {
        let Self { method, params } = self;
        Action::json(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    }

    pub fn notification(self) -> Action {
        Action::json(&json!({"jsonrpc": "2.0", "method": self.method, "params": self.params}))
    }
}

pub fn respond(id: &Value, result: impl Serialize) -> Action {
    Action::json(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

pub fn refuse(id: &Value, error: &Error) -> Action {
    Action::json(&json!({"jsonrpc": "2.0", "id": id, "error": error}))
}

/// ACP has a code for a missing login alone. The CLIs report the rest of their service's
/// failures as internal errors, under codes of their own, or under the HTTP status.
fn failure(error: &Value) -> Failure {
    let message = explanation(error);
    let code = error["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    let reason = match code.map(ErrorCode::from) {
        Some(ErrorCode::AuthRequired) => Reason::Auth,
        Some(ErrorCode::ParseError | ErrorCode::InvalidRequest | ErrorCode::MethodNotFound) => {
            Reason::Protocol
        }
        Some(ErrorCode::Other(status @ (401 | 403 | 429))) => {
            Reason::from_http(status.unsigned_abs().into())
        }
        _ => reason_in(&message),
    };
    Failure::new(reason, message)
}

fn explanation(error: &Value) -> String {
    let details = [&error["data"]["details"], &error["data"]["message"], &error["data"]];
    let Some(text) = details.into_iter().chain([&error["message"]]).find_map(Value::as_str) else {
        return error.to_string();
    };
    // Some pass on the body of the service's reply.
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    match (body["error"]["code"].as_u64(), body["error"]["message"].as_str()) {
        (Some(status), Some(message)) => format!("{status} {message}"),
        _ => text.to_owned(),
    }
}

fn reason_in(message: &str) -> Reason {
    const THROTTLED: &[&str] = &["429", "rate limit", "rate limited", "too many requests", "quota"];
    const REFUSED: &[&str] =
        &["401", "403", "api key", "unauthorized", "unauthenticated", "authentication"];

    let message = message.to_lowercase();
    let words: Vec<_> = message.split(|c: char| !c.is_alphanumeric()).collect();
    let words = format!(" {} ", words.join(" "));
    let has_any = |phrases: &[&str]| phrases.iter().any(|p| words.contains(&format!(" {p} ")));
    // In this order, because a complaint about a limit often names the key that hit it.
    if has_any(THROTTLED) {
        Reason::RateLimit
    } else if has_any(REFUSED) {
        Reason::Auth
    } else {
        Reason::Provider
    }
}
