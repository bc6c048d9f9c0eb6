//! The events that every CLI's output is turned into.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Answer, Changes, Merged, MessageId, Metadata, Outage, Outcome, Problem, Reason, Request,
    ScriptState, SettingsChange, Status, Time, Usage,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// 1, 2, 3… without gaps, across turns and restarts.
    // First, so that a reader can find it without parsing the line.
    pub seq: u64,
    pub time: Time,
    pub turn: u32,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum EventKind {
    Status {
        status: Status,
        reason: Option<Reason>,
        error: Option<Problem>,
    },
    Message {
        #[schema(value_type = u64)]
        message_id: MessageId,
        state: MessageState,
        /// Its first 64 KiB.
        text: String,
        truncated: bool,
        /// It was dropped before it could reach the agent, and goes along with the next message.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unsent: bool,
        /// What it replaces the task's metadata with.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        metadata: Option<Metadata>,
    },
    /// A piece of the agent's text. Pieces concatenate.
    Text {
        text: String,
    },
    Thinking {
        text: String,
        /// Where this unbroken run of pieces began, so that a reader can leap over it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first_seq: Option<u64>,
    },
    ToolCall {
        call_id: String,
        tool: Tool,
        name: String,
        summary: String,
    },
    ToolResult {
        call_id: String,
        outcome: ToolOutcome,
        /// Its last 16 KiB.
        output: String,
        truncated: bool,
    },
    Request(Request),
    Answer(Answer),
    TurnEnd {
        outcome: TurnOutcome,
        /// The first 64 KiB of the answer; for a `text` agent, the last.
        #[serde(rename = "final")]
        answer: String,
        truncated: bool,
        #[schema(value_type = Vec<u64>)]
        message_ids: Vec<MessageId>,
        /// Earlier, `unsent` messages that went along with the first of those.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schema(value_type = Vec<u64>)]
        unsent_ids: Vec<MessageId>,
        /// What this turn spent.
        usage: Usage,
        /// The CLI's running total for its session, where it keeps one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session_usage: Option<Usage>,
        /// Who spent it. Absent in the events of earlier releases.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
        /// Why the turn failed.
        error: Option<Problem>,
    },
    Notice {
        text: String,
        /// What a running setup or check has printed since its last notice.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<String>,
    },
    Warning {
        text: String,
    },
    /// The CLI named its conversation; or, with null, has forgotten it.
    Session {
        session_id: Option<String>,
    },
    /// What has this digest is allowed for the rest of the task.
    Remembered {
        digest: String,
    },
    /// What was spent outside any turn.
    Usage {
        usage: Usage,
        /// The CLI's running total for its session, where it keeps one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session_usage: Option<Usage>,
        /// Who spent it. Absent in the events of earlier releases.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
    /// What has been spent so far that no `turn_end` or `usage` has told of. The next of the three
    /// replaces it.
    Spending {
        usage: Usage,
        /// The CLI's running total for its session, where it keeps one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session_usage: Option<Usage>,
    },
    /// The agent cannot work for now.
    Outage {
        outage: Box<Outage>,
        /// Present if the task goes on, with another agent or later: the messages of the turn that
        /// was cut short, which are then given again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Vec<u64>>)]
        resumes: Option<Vec<MessageId>>,
    },
    /// How the task will finish, unless a message comes while its changes are counted.
    #[schema(value_type = super::event_schema::FlatOutcome)]
    Outcome(Outcome),
    /// What it has changed in its git repository; null if that could not be counted.
    Changes {
        changes: Option<Changes>,
    },
    Setup {
        state: ScriptState,
        /// The useful part of what it has printed.
        output: String,
        /// Those that it has reached from the sandbox, and the task may from now on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        hosts: Vec<String>,
    },
    Check {
        state: ScriptState,
        /// The useful part of what it has printed, or why it was skipped.
        output: String,
    },
    Merge(Merged),
    ConversationClosed,
    /// The task's settings have changed.
    Settings(Box<SettingsChange>),
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl EventKind {
    /// The most text that one event carries, which bounds what a reader must parse for a tail.
    pub const TEXT_BYTES: usize = 64 * 1024;
    pub const TOOL_OUTPUT_BYTES: usize = 16 * 1024;
    /// How much of the end of its text a turn keeps, if the CLI names no answer.
    pub const ANSWER_BYTES: usize = 1024 * 1024;

    /// Whether it only tells what the agent is doing. Any other event changes the task's record.
    pub fn is_output(&self) -> bool {
        use EventKind::{Notice, Text, Thinking, ToolCall, ToolResult};
        matches!(
            self,
            Text { .. } | Thinking { .. } | ToolCall { .. } | ToolResult { .. } | Notice { .. }
        )
    }

    /// The opposite of [`Self::is_output`], for a reader that has only the `type`.
    pub fn changes_record(name: &str) -> bool {
        !matches!(name, "text" | "thinking" | "tool_call" | "tool_result" | "notice")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    Accepted,
    Delivered,
    Dropped,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Shell,
    Read,
    Edit,
    Search,
    Fetch,
    /// A connection from a sandbox to a host that is not listed.
    Network,
    /// A command that is to run outside the sandbox.
    Outside,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolOutcome {
    Ok,
    Failed,
    Denied,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnOutcome {
    Success,
    Error,
    Interrupted,
    Stopped,
    /// From a later release.
    #[serde(other)]
    Unknown,
}
