//! What callers get back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Artifact;
use crate::task::{
    Budget, Changes, CheckReport, Delivery, Merged, MessageId, Metadata, Mode, Pause, Problem,
    Reason, Request, Status, TaskId, Time, Usage, Worktree, or_unknown,
};

/// A task as the list shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskSummary {
    pub task_id: TaskId,
    pub status: Status,
    pub reason: Option<Reason>,
    pub error: Option<Problem>,
    pub warnings: Vec<String>,
    #[schema(example = "claude")]
    pub agent: String,
    #[serde(deserialize_with = "or_unknown")]
    pub mode: Mode,
    /// The kernel confines it.
    #[serde(default)]
    pub sandboxed: bool,
    #[serde(default)]
    pub project: Option<String>,
    pub model: Option<String>,
    #[serde(default)]
    pub effort: Option<String>,
    /// The CLI's own name for the conversation.
    #[serde(default)]
    pub session_id: Option<String>,
    #[schema(value_type = String, example = "/srv/app")]
    pub cwd: PathBuf,
    /// The first line of the prompt.
    #[schema(example = "fix the failing test")]
    pub title: String,
    pub turn: u32,
    /// The last event.
    pub seq: u64,
    /// What it is doing now, in one line; null once it has finished.
    #[schema(example = "Running: cargo test")]
    pub activity: Option<String>,
    /// While it is `queued`: why, in one line.
    #[serde(default)]
    pub queued_reason: Option<String>,
    /// The last turn that ended.
    pub final_turn: Option<u32>,
    pub requests: Vec<Request>,
    pub denied_count: u32,
    /// The total of the turns that have ended.
    pub usage: Usage,
    /// What the CLI has reported of the open turn so far.
    #[serde(default)]
    pub turn_usage: Usage,
    #[serde(default)]
    pub budget: Budget,
    /// The time spent in turns, up to `updated_at`; null for a task that an earlier release has run.
    #[serde(default)]
    pub run_seconds: Option<f64>,
    /// The other agents that it may go on with.
    #[serde(default)]
    pub fallback: Vec<String>,
    #[serde(default)]
    pub after: Vec<TaskId>,
    #[serde(default)]
    pub start_at: Option<Time>,
    /// The race that it is an entry of.
    #[serde(default)]
    pub race: Option<TaskId>,
    /// In a cluster, the machine that has it; null until one has taken it.
    #[serde(default)]
    pub node: Option<String>,
    /// Set while that machine is away: the task is shown as it was then.
    #[serde(default)]
    pub last_seen: Option<Time>,
    pub pid: Option<u32>,
    pub keeper_pid: Option<u32>,
    /// The CLI's own; null if a signal ended it.
    pub exit_code: Option<i32>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub updated_at: Time,
    pub finished_at: Option<Time>,
    /// The gaps between its runs, in order. Of over 32, the shortest are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    pub conversation: Option<String>,
    pub parent: Option<TaskId>,
    pub worktree: Option<Box<Worktree>>,
    /// What it had changed in its git repository when that was last counted.
    #[serde(default)]
    pub changes: Option<Changes>,
    /// Null until a check has begun.
    #[serde(default)]
    pub check: Option<Box<CheckReport>>,
    #[serde(default)]
    pub merged: Option<Box<Merged>>,
    pub metadata: Metadata,
    /// The name of the token that started it.
    pub owner: String,
    #[schema(value_type = String)]
    pub dir: PathBuf,
    /// The fields that were cut.
    #[serde(default)]
    pub truncated: Vec<String>,
}

impl TaskSummary {
    /// In `truncated`, for a list or a webhook that shows only the start of a request.
    pub const CUT_DETAIL: &str = "requests.detail";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Task {
    #[serde(flatten)]
    pub summary: TaskSummary,
    /// The end of what a person would have seen in the CLI's terminal.
    pub stdout_tail: String,
    pub stderr_tail: String,
    /// The answer of `final_turn`.
    #[serde(rename = "final")]
    pub answer: Option<String>,
    /// That answer as JSON, if it matches the task's `output_schema`. It is never cut.
    #[serde(default)]
    pub output: Value,
    /// Up to 100.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
}

impl From<TaskSummary> for Task {
    /// With no output.
    fn from(summary: TaskSummary) -> Self {
        let (stdout_tail, stderr_tail, answer, output, artifacts) = Default::default();
        Self { summary, stdout_tail, stderr_tail, answer, output, artifacts }
    }
}

/// A conversation that the CLI has stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub id: String,
    pub title: Option<String>,
    pub updated_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Model {
    /// What a task's `model` takes.
    pub id: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Sessions {
    /// Newest first.
    pub sessions: Vec<Session>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Models {
    pub models: Vec<Model>,
}

/// The task, and what is expected to become of a message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sent {
    #[serde(flatten)]
    pub task: Task,
    #[schema(value_type = u64)]
    pub message_id: MessageId,
    pub delivery: Delivery,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskPage {
    /// Newest first.
    pub tasks: Vec<TaskSummary>,
    /// For the next page; null on the last.
    pub cursor: Option<String>,
    /// Directories that could not be read. They are left as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<Damaged>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Damaged {
    pub task_id: TaskId,
    pub problem: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    pub events: Vec<crate::task::Event>,
    /// The last event given, or else `after`: the next call's `after`.
    pub seq: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    /// What was deleted, or would be.
    pub tasks: Vec<TaskId>,
    /// What could not be, and is kept.
    pub failed: Vec<Damaged>,
}

/// What a token may do. An empty list restricts nothing, but for `webhooks`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Grant {
    pub name: String,
    /// Sees every task and changes nothing.
    pub read_only: bool,
    /// Directories under which its tasks may work.
    #[schema(value_type = Vec<String>)]
    pub roots: Vec<PathBuf>,
    pub agents: Vec<String>,
    pub max_mode: Option<Mode>,
    /// Every task of it is confined, and it cannot let one out.
    pub sandboxed: bool,
    /// May not answer requests, nor pass `allow`.
    pub no_answer: bool,
    /// May neither merge nor push.
    pub no_merge: bool,
    /// All its tasks are of this project.
    pub project: Option<String>,
    /// The most dollars that its tasks may spend in a day of UTC.
    pub daily_cost: Option<f64>,
    /// Prefixes of the URLs that it may give as a webhook.
    pub webhooks: Vec<String>,
    /// Null for the main token.
    pub created_at: Option<Time>,
}
