//! Where a task stands, and how it ended.

use std::io;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Waiting,
    Idle,
    Success,
    Error,
    Stopped,
}

impl Status {
    /// No process is left, and none will start unless the caller sends a message.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Success | Self::Error | Self::Stopped)
    }

    /// A keeper has begun on it, and has not finished it.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Idle)
    }

    /// The work that was asked for is over, though the CLI may be kept warm.
    pub fn is_done(self) -> bool {
        self.is_finished() || self == Self::Idle
    }

    pub fn needs_caller(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// Why a task is `stopped` (`requested`, `shutdown`) or in `error` (the rest).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Requested,
    Shutdown,
    Spawn,
    Auth,
    RateLimit,
    Billing,
    Provider,
    Blocked,
    Incomplete,
    InvalidOutput,
    Setup,
    CheckFailed,
    Budget,
    Memory,
    Dependency,
    Exit,
    Crashed,
    Protocol,
    Denied,
    Timeout,
    Stalled,
    OutputOverflow,
    Storage,
    Lost,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl Reason {
    /// The first format whose readers can open a record with this reason.
    pub(super) fn format(self) -> u32 {
        use Reason::*;
        match self {
            Requested | Shutdown | Spawn | Auth | RateLimit | Provider | Exit | Crashed
            | Protocol | Denied | Timeout | Stalled | OutputOverflow | Storage | Lost => 1,
            Billing | Blocked | Incomplete | InvalidOutput | Setup | CheckFailed | Budget
            | Memory | Dependency => 2,
            Unknown => super::FORMAT,
        }
    }

    fn hint(self) -> &'static str {
        match self {
            Self::Requested | Self::Shutdown => "send a message to resume the task",
            Self::Spawn => "run `subagentd doctor` to see whether the CLI can run",
            Self::Auth => "log the CLI in as the daemon's user, or correct its API key",
            Self::RateLimit => "wait for the limit to reset, then send a message to resume",
            Self::Billing => "add credit or raise the spending cap, then send a message to resume",
            Self::Blocked => "reword the message, or mend what the hook objects to, and send again",
            Self::Incomplete => "send a message to have the agent go on, or ask for less at once",
            Self::InvalidOutput => "send a message to have it try again, or use a simpler schema",
            Self::Setup => "mend what `setup` needs, then send a message to run it again",
            Self::CheckFailed => "its work is kept; send a message to have the agent go on",
            Self::Budget => "its work is kept; raise the `budget`, then send a message to go on",
            Self::Memory => "its work is kept; raise `budget.memory`, then send a message to go on",
            Self::Dependency => "have that task succeed, then send this one a message to start it",
            Self::Provider => "check the model's service, then send a message to resume",
            Self::Exit => "`stderr_tail` and stderr.log hold what the program said",
            Self::Crashed => "check for an out-of-memory kill; send a message to resume",
            Self::Protocol => "run `subagentd doctor` to compare the CLI's version with ours",
            Self::Denied => "use a wider `mode`, add the command to `allow`, or approve it",
            Self::Timeout => "send a message to resume, or start with a longer `timeout`",
            Self::Stalled => "send a message to resume, or start with a longer `stall_timeout`",
            Self::OutputOverflow => "have the agent print less, or raise `limits.output_bytes`",
            Self::Storage => "free space in the daemon's home, then send a message to resume",
            Self::Lost | Self::Unknown => "send a message to resume the conversation",
        }
    }
}

/// What went wrong, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = TaskError)]
pub struct Problem {
    pub message: String,
    pub hint: String,
    /// When the limit resets, if the CLI says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub reason: Reason,
    #[serde(rename = "error")]
    pub problem: Problem,
}

impl Failure {
    /// How the message starts when a hook has kept a turn's prompt from the model.
    pub const PROMPT_BLOCKED: &str = "a hook blocked the message";

    /// A failure with the usual hint for its reason. The message may come from a CLI.
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        let message = super::text::plain(super::text::head(message.as_ref().trim(), 2000));
        let hint = reason.hint().to_owned();
        Self { reason, problem: Problem { message, hint, retry_at: None } }
    }

    /// Notes when the limit resets, if it was a limit that failed and that is not known yet.
    pub fn resetting_at(mut self, time: Option<Time>) -> Self {
        if self.reason == Reason::RateLimit {
            self.problem.retry_at = self.problem.retry_at.or(time);
        }
        self
    }

    /// The task's files could not be used. Only a full disk is mended by freeing space.
    pub fn storage(error: &io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, NotFound, QuotaExceeded, StorageFull};
        let failure = Self::new(Reason::Storage, format!("cannot use the task's files: {error}"));
        match error.kind() {
            StorageFull | QuotaExceeded => failure,
            FileTooLarge => failure.with_hint("raise the daemon's limit on the size of files"),
            NotFound => failure.with_hint("restore what was deleted, or delete the task"),
            _ => failure.with_hint("mend that, then send a message to resume"),
        }
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.problem.hint = hint.into();
        self
    }
}

/// How a task finished.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    Success,
    #[serde(rename = "error")]
    Failed(Failure),
    Stopped {
        reason: Reason,
    },
}

impl Outcome {
    pub fn into_parts(self) -> (Status, Option<Reason>, Option<Problem>) {
        match self {
            Self::Success => (Status::Success, None, None),
            Self::Failed(Failure { reason, problem }) => {
                (Status::Error, Some(reason), Some(problem))
            }
            Self::Stopped { reason } => (Status::Stopped, Some(reason), None),
        }
    }
}
