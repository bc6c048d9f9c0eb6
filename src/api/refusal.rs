//! Why a call was not carried out.

use std::io;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{os, task::Answer};

/// A stable name for each way in which a call is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidJson,
    UnknownField,
    InvalidValue,
    UnknownAgent,
    AgentMissing,
    Unsupported,
    TooDeep,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    AmbiguousId,
    WrongState,
    AlreadyAnswered,
    KeyReused,
    ConversationChanged,
    SessionBusy,
    Conflict,
    CheckFailed,
    Dirty,
    Damaged,
    TooLarge,
    RangeNotSatisfiable,
    AgentFailed,
    QueueFull,
    TooManyMessages,
    OverBudget,
    Internal,
    Unavailable,
    NodeOffline,
    DiskFull,
}

impl Code {
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidJson
            | Self::UnknownField
            | Self::InvalidValue
            | Self::UnknownAgent
            | Self::AgentMissing
            | Self::Unsupported
            | Self::TooDeep => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::RequestTimeout => 408,
            Self::AmbiguousId
            | Self::WrongState
            | Self::AlreadyAnswered
            | Self::KeyReused
            | Self::ConversationChanged
            | Self::SessionBusy
            | Self::Conflict
            | Self::CheckFailed
            | Self::Dirty
            | Self::Damaged => 409,
            Self::TooLarge => 413,
            Self::RangeNotSatisfiable => 416,
            Self::AgentFailed => 424,
            Self::QueueFull | Self::TooManyMessages | Self::OverBudget => 429,
            Self::Internal => 500,
            Self::Unavailable | Self::NodeOffline => 503,
            Self::DiskFull => 507,
        }
    }

    /// `detail` names the cause and says what to do.
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { code: self, detail: detail.into(), answer: None, files: Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub code: Code,
    pub detail: String,
    /// With [`Code::AlreadyAnswered`], the answer that stands.
    pub answer: Option<Box<Answer>>,
    /// Those that stand in the way of a merge.
    pub files: Vec<String>,
}

impl Refusal {
    pub fn invalid(field: &str, remedy: impl std::fmt::Display) -> Self {
        Code::InvalidValue.because(format!("`{field}` {remedy}"))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        if os::is_storage_full(&error) {
            let remedy = "free space or run `subagentd prune`";
            Code::DiskFull.because(format!("the daemon's disk is full ({error}); {remedy}"))
        } else if os::is_shortage(&error) {
            Code::Unavailable
                .because(format!("the daemon is short of resources ({error}); try again"))
        } else if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) {
            let remedy = "restore it, or delete the task";
            Code::Damaged.because(format!("the task's directory is damaged ({error}); {remedy}"))
        } else {
            Code::Internal
                .because(format!("{error}; check the daemon's home with `subagentd doctor`"))
        }
    }
}

/// An error, as RFC 9457 describes it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProblemDetails {
    #[serde(rename = "type")]
    #[schema(example = "about:blank")]
    pub kind: String,
    #[schema(example = "Bad Request")]
    pub title: String,
    #[schema(example = 400)]
    pub status: u16,
    pub code: Code,
    /// The cause, and what to do.
    #[schema(example = "`prompt` is empty; say what the agent should do")]
    pub detail: String,
    /// With `already_answered`, the answer that stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Box<Answer>>,
    /// With `conflict`, `dirty`, and `check_failed` for protected files: up to 100 of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}
