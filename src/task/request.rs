//! What an agent asks, and what it is told.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CatchAll, EventKind, Time, Tool, or_unknown, text};

/// Counts up within a task and is never reused.
pub type RequestId = u64;

/// What an agent wants permission for, in the terms that the policy judges.
///
/// Relative paths start at the task's working directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    /// A bash script, and the directory that it runs in if the CLI names one.
    Command { script: String, dir: Option<PathBuf> },
    /// The same, but to be run outside the CLI's own sandbox, or with more rights inside it.
    Unsandboxed { script: String, dir: Option<PathBuf> },
    /// Reading or searching these paths. With none, the target is unknown.
    Read(Vec<PathBuf>),
    /// Writing, moving or deleting these paths. With none, the target is unknown.
    Edit(Vec<PathBuf>),
    /// Any other tool, by the CLI's name for it. An MCP tool is `mcp__SERVER__TOOL` on every CLI.
    Tool(String),
    /// Anything that the driver does not recognise.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    Approval,
    Question,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// Something that the agent is waiting for the caller to answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Request {
    #[schema(value_type = u64)]
    pub request_id: RequestId,
    pub kind: RequestKind,
    pub tool: Tool,
    /// One line.
    pub summary: String,
    /// The whole command, patch or question.
    pub detail: String,
    /// Where a command would run.
    #[serde(default)]
    pub cwd: Option<String>,
    /// Suggested answers to a question.
    pub options: Vec<String>,
    /// The answer may name several of `options`, with commas between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multiple: bool,
    /// Prefixes of commands, or a host, that an answer could allow from now on.
    #[serde(default)]
    pub rules: Vec<String>,
    /// Why the policy did not allow it by itself.
    pub why: Option<String>,
    /// When it will be denied if nobody answers.
    pub expires_at: Option<Time>,
}

impl Request {
    /// Copies `requests` with about 64 KiB of text among them, for where the whole would cost too
    /// much. Also returns whether any was cut.
    pub fn shorten_all(requests: &[Self]) -> (Vec<Self>, bool) {
        let (mut room, mut cut) = (EventKind::TEXT_BYTES, false);
        let mut fit = |whole: &String| {
            let part = text::head(whole, room);
            (room, cut) = (room - part.len(), cut || part.len() < whole.len());
            part.to_owned()
        };
        let shorten = |request: &Self| Self {
            detail: fit(&request.detail),
            options: request.options.iter().map(&mut fit).filter(|it| !it.is_empty()).collect(),
            summary: request.summary.clone(),
            rules: request.rules.clone(),
            why: request.why.clone(),
            cwd: request.cwd.clone(),
            ..*request
        };
        (requests.iter().map(shorten).collect(), cut)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Deny,
}

impl CatchAll for Option<Decision> {
    /// What is not understood allows nothing.
    const UNKNOWN: Self = Some(Decision::Deny);
}

/// For how long an answer's rule holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// For the rest of this task.
    Task,
    /// For this task and the project's later ones. It is written to the config file.
    Project,
}

impl CatchAll for Option<Scope> {
    const UNKNOWN: Self = Some(Scope::Task);
}

/// What an answer has allowed from then on: a prefix of commands, or for `network` a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub tool: Tool,
    pub text: String,
}

/// How a request was settled: by a `decision`, or for a question by an `answer`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Answer {
    #[schema(value_type = u64)]
    pub request_id: RequestId,
    #[serde(default, deserialize_with = "or_unknown")]
    pub decision: Option<Decision>,
    pub answer: Option<String>,
    pub note: Option<String>,
    pub remember: bool,
    /// What it allows from now on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "or_unknown")]
    pub scope: Option<Scope>,
    /// The person behind the caller.
    pub actor: Option<String>,
    /// A token's name, `policy`, `timeout`, or `agent` if the request was withdrawn.
    pub by: String,
}

impl Answer {
    pub const BY_POLICY: &str = "policy";
    pub const BY_TIMEOUT: &str = "timeout";
    pub const BY_AGENT: &str = "agent";

    /// An answer that says nothing: by itself, a withdrawal.
    pub fn blank(request_id: RequestId, by: &str) -> Self {
        Self {
            request_id,
            decision: None,
            answer: None,
            note: None,
            remember: false,
            rules: Vec::new(),
            scope: None,
            actor: None,
            by: by.to_owned(),
        }
    }

    pub fn denial(request_id: RequestId, by: &str, note: String) -> Self {
        Self { decision: Some(Decision::Deny), note: Some(note), ..Self::blank(request_id, by) }
    }

    /// Whether both tell the agent to do the same thing.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.decision, &self.answer) == (other.decision, &other.answer)
    }
}
