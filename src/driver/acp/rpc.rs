//! JSON-RPC, as far as ACP uses it, and what its errors mean for a task.

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    driver::{Action, service},
    profile::AcpQuirks,
    task::{Failure, Reason},
};

/// A line from the agent. Its request ids are its own, and may equal ours.
pub enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: u64, outcome: Result<Value, Failure> },
}

impl Incoming {
    pub fn parse(mut line: Value, quirks: &AcpQuirks) -> Option<Self> {
        let line = line.as_object_mut()?;
        let mut take = |key| line.remove(key).unwrap_or_default();
        let (id, params) = (take("id"), take("params"));
        Some(match (take("method"), take("error")) {
            (Value::String(method), _) if id.is_null() => Self::Notification { method, params },
            (Value::String(method), _) => Self::Request { id, method, params },
            (_, Value::Null) => Self::Response { id: id.as_u64()?, outcome: Ok(take("result")) },
            (_, error) => {
                Self::Response { id: id.as_u64()?, outcome: Err(failure(&error, quirks)) }
            }
        })
    }
}

/// A method and its parameters, ready to be sent.
pub struct Call {
    method: String,
    params: Value,
}

impl Call {
    /// Parameters that JSON cannot hold (a path that is not UTF-8) become null, and are refused.
    pub fn new(method: &str, params: impl Serialize) -> Self {
        Self { method: method.to_owned(), params: serde_json::to_value(params).unwrap_or_default() }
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
fn failure(error: &Value, quirks: &AcpQuirks) -> Failure {
    let details = [&error["data"]["details"], &error["data"]["message"], &error["data"]];
    let message = details.into_iter().chain([&error["message"]]).find_map(Value::as_str);
    let message = message.map_or_else(|| error.to_string(), str::to_owned);
    let code = error["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    if let Some(reason) = quirks.error_codes.get(&error["code"].to_string()) {
        return Failure::new(*reason, message);
    }
    match code.map(ErrorCode::from) {
        Some(ErrorCode::AuthRequired) => Failure::new(Reason::Auth, message),
        Some(ErrorCode::ParseError | ErrorCode::InvalidRequest | ErrorCode::MethodNotFound) => {
            Failure::new(Reason::Protocol, message)
        }
        Some(ErrorCode::Other(status @ 400..500)) => {
            service::failure(Some(status.unsigned_abs().into()), &message)
        }
        _ => service::failure(None, &message),
    }
}
