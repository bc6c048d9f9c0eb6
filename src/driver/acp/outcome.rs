//! What the result of a prompt means.

use agent_client_protocol_schema::v1::StopReason;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    driver::{Action, Ending, unknown},
    task::{Failure, Reason},
};

pub fn ending(result: &Value, after_denial: bool, out: &mut Vec<Action>) -> Ending {
    let given = &result["stopReason"];
    let (reason, why) = match StopReason::deserialize(given) {
        Ok(StopReason::EndTurn) => return Ending::Success,
        // Some agents take a denial as a reason to stop.
        Ok(StopReason::Cancelled) if after_denial => return Ending::Success,
        Ok(StopReason::Cancelled) => (Reason::Protocol, "the CLI cancelled the turn unasked"),
        Ok(StopReason::MaxTokens) => (Reason::Incomplete, "the model reached its limit of tokens"),
        Ok(StopReason::MaxTurnRequests) => {
            (Reason::Incomplete, "the CLI reached its limit of model calls for a turn")
        }
        Ok(StopReason::Refusal) => (Reason::Blocked, "the model refused to go on"),
        _ => return unknown::ending(&given.to_string(), out),
    };
    Ending::Failed(Failure::new(reason, why))
}
