//! What the tools other than `start` take. The comments on the fields are what a model reads.
//!
//! Each field's schema is one plain type: some models' APIs refuse unions and references.

use std::time::Duration;

use rmcp::schemars::{self, JsonSchema, Schema};
use serde::Deserialize;

use crate::task::{Decision, RequestId, When};

/// Within the minute after which Codex, among others, gives up on a tool call.
const USUAL_WAIT: Duration = Duration::from_secs(45);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub fn patience(seconds: Option<u64>) -> Duration {
    seconds.map_or(USUAL_WAIT, Duration::from_secs).min(LONGEST_WAIT)
}

/// An optional field may be left out, so its type need not say that it may be null.
fn without_nulls(schema: &mut Schema) {
    let fields = schema.get_mut("properties").and_then(|fields| fields.as_object_mut());
    for field in fields.into_iter().flat_map(|fields| fields.values_mut()) {
        if let Some(kind) = field["type"].get(0).cloned() {
            field["type"] = kind;
        }
        field.as_object_mut().map(|field| field.remove("format"));
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = without_nulls)]
pub struct Status {
    /// The task's id, or its first six or more characters. Leave it out to list recent tasks.
    pub task_id: Option<String>,
    /// How long to wait for the task to be done or to ask something. Default: 45. 0 returns at once.
    pub wait_seconds: Option<u64>,
    /// Where to go on reading a long answer: the `next_offset` of the last result.
    pub offset: Option<usize>,
    /// Get its changes to the files, as a patch, in place of its answer.
    pub diff: Option<bool>,
    /// With `diff`: only this file.
    pub path: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = without_nulls)]
pub struct Send {
    /// The task's id, or its first six or more characters.
    pub task_id: String,
    /// What to tell the sub-agent.
    pub message: String,
    /// While a turn runs: `now` (default) joins it if the CLI can, `steer` does too but never answers a question, `next` follows it, `interrupt` ends it first.
    #[schemars(with = "Option<String>", extend("enum" = ["now", "steer", "next", "interrupt"]))]
    pub when: Option<When>,
    /// How long to wait for the result. Default: 45.
    pub wait_seconds: Option<u64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The task's id, or its first six or more characters.
    pub task_id: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = without_nulls)]
pub struct Answer {
    /// The task's id, or its first six or more characters.
    pub task_id: String,
    /// From the task's `requests`.
    pub request_id: RequestId,
    /// Whether the sub-agent may go ahead.
    #[schemars(with = "String", extend("enum" = ["allow", "deny"]))]
    pub decision: Decision,
    /// With `deny`: why, or what to do instead.
    pub note: Option<String>,
    /// With `allow`: also allow the same command for the rest of the task.
    pub remember: Option<bool>,
    /// With `allow`: also allow this prefix of commands, or this host, for the rest of the task.
    pub rule: Option<String>,
    /// How long to wait for the result. Default: 45.
    pub wait_seconds: Option<u64>,
}
