//! `session.json`: what a task was asked to do, and where its events have brought it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Decision, Event, EventKind, MessageId, MessageState, Mode, Problem, Protocol, Reason, Request,
    RequestId, Span, Status, TaskId, Time, Usage,
};

/// The newest format of a task directory that this release reads, and the one that it writes.
pub const FORMAT: u32 = 1;

/// The caller's own data about a task.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// A checkpoint: every event up to `seq` has been applied to it. It holds no secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub task_id: TaskId,
    pub status: Status,
    pub reason: Option<Reason>,
    pub error: Option<Problem>,
    pub warnings: Vec<String>,

    pub agent: String,
    pub protocol: Protocol,
    /// The CLI's argv, without the prompt.
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub mode: Mode,
    pub model: Option<String>,
    pub allow: Vec<String>,
    pub timeouts: Timeouts,
    pub title: String,
    /// The name of the token that started it.
    pub owner: String,
    pub conversation: Option<String>,
    /// The conversation was deleted, so its key no longer leads here.
    pub conversation_closed: bool,
    pub parent: Option<TaskId>,
    /// How many ancestors it has.
    pub depth: u32,
    pub worktree: Option<Box<Worktree>>,
    pub metadata: Metadata,

    pub turn: u32,
    pub final_turn: Option<u32>,
    pub seq: u64,
    /// The number of the last inbox command that was taken up.
    pub inbox_seen: u64,
    /// Messages that are accepted, and neither delivered nor dropped.
    pub pending: Vec<MessageId>,
    pub requests: Vec<Request>,
    pub last_request_id: RequestId,
    /// Digests of what the caller has allowed for the rest of the task.
    pub remembered: Vec<String>,
    pub denied_count: u32,
    pub usage: Usage,

    /// The CLI's own name for the conversation.
    pub session_id: Option<String>,
    /// The CLI's last running total for that session.
    pub session_usage: Usage,
    pub pid: Option<u32>,
    pub keeper_pid: Option<u32>,
    /// Tell `pid` from a later process with the same number.
    pub pid_started: Option<u64>,
    pub boot_id: Option<String>,
    pub exit_code: Option<i32>,

    pub created_at: Time,
    /// When it last joined the queue, which is served in this order.
    pub queued_at: Time,
    pub started_at: Option<Time>,
    pub updated_at: Time,
    pub finished_at: Option<Time>,
    pub stdout_file: PathBuf,
    pub final_file: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    pub turn: Span,
    pub stall: Span,
    pub request: Span,
    pub keep_alive: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Worktree {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub branch: String,
    /// The commit that it started from.
    pub base: String,
    /// The checkout that it was made from.
    #[schema(value_type = String)]
    pub repository: PathBuf,
    /// Counted when the task last finished.
    pub changes: Option<Changes>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub files_changed: u64,
    pub insertions: u64,
    pub deletions: u64,
}

impl Record {
    /// Brings the record up to date with the next event. Writing and recovery both use this, so
    /// a writer that dies between its events and its checkpoint loses nothing.
    pub fn apply(&mut self, event: &Event) {
        self.seq = event.seq;
        self.turn = event.turn;
        self.updated_at = event.time;
        match &event.kind {
            EventKind::Status { status, reason, error } => {
                (self.status, self.reason, self.error) = (*status, *reason, error.clone());
                self.entered_status(event.time);
            }
            EventKind::Message { message_id, state: MessageState::Accepted, .. } => {
                self.inbox_seen = self.inbox_seen.max(*message_id);
                self.pending.push(*message_id);
            }
            EventKind::Message { message_id, .. } => self.pending.retain(|id| id != message_id),
            EventKind::Request(request) => {
                self.last_request_id = request.request_id;
                self.requests.push(request.clone());
            }
            EventKind::Answer(answer) => {
                self.requests.retain(|request| request.request_id != answer.request_id);
                self.denied_count += u32::from(answer.decision == Some(Decision::Deny));
            }
            EventKind::TurnEnd { usage, .. } => {
                self.final_turn = Some(event.turn);
                self.usage = self.usage + *usage;
            }
            EventKind::Text { .. }
            | EventKind::Thinking { .. }
            | EventKind::ToolCall { .. }
            | EventKind::ToolResult { .. }
            | EventKind::Notice { .. }
            | EventKind::Unknown => {}
        }
    }

    fn entered_status(&mut self, time: Time) {
        self.finished_at = self.status.is_finished().then_some(time);
        match self.status {
            Status::Running | Status::Waiting | Status::Idle => {
                self.started_at.get_or_insert(time);
                return;
            }
            Status::Queued => (self.queued_at, self.exit_code) = (time, None),
            Status::Success | Status::Error | Status::Stopped => {}
        }
        (self.pid, self.keeper_pid, self.pid_started, self.boot_id) = (None, None, None, None);
    }

    /// Whether a turn has begun and not ended.
    pub fn in_turn(&self) -> bool {
        self.turn > self.final_turn.unwrap_or(0)
    }

    /// Adds a warning, once. The list is bounded because the record is rewritten whole.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < 32 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
