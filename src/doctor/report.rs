//! What the doctor found. These are the API's names; none of the values is a secret.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    config::Verification,
    driver::Capabilities,
    profile::locate::Source,
    task::{Outage, Protocol, Time, text},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = DoctorReport)]
pub struct Report {
    pub checked_at: Time,
    /// At least one coding CLI is ready.
    pub ready: bool,
    pub agents: Vec<Agent>,
    pub tools: Vec<Tool>,
    pub mcp_servers: Vec<McpServer>,
    pub capabilities: Vec<Capability>,
    /// What the daemon itself needs from the machine.
    pub system: Vec<Check>,
    /// What kept the report from being complete, such as a damaged file.
    pub warnings: Vec<String>,
}

/// A program, and whether it runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Program {
    pub state: State,
    pub version: Option<String>,
    pub path: Option<String>,
    pub source: Source,
    /// What is wrong and what to do about it.
    pub hint: Option<String>,
    /// The end of what a failed probe printed.
    pub output: Option<String>,
    /// The command that installs it, or installs it again the way that it was.
    pub install: Option<String>,
}

impl Program {
    pub fn runs(&self) -> bool {
        self.state == State::Ok
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ProgramState)]
pub enum State {
    Ok,
    #[default]
    Missing,
    /// It is there but cannot be run.
    Broken,
    Timeout,
    /// It ran and failed.
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub name: String,
    pub protocol: Protocol,
    /// It runs, is not known to be logged out, and has the capabilities that it requires.
    pub ready: bool,
    #[serde(flatten)]
    pub program: Program,
    pub login: Login,
    pub warnings: Vec<String>,
    pub capabilities: Capabilities,
    /// A task has found it limited, logged out, unpaid or down. Until `retry_at`, tasks that have
    /// another agent skip it.
    #[serde(default)]
    pub outage: Option<Outage>,
    /// That of `outage`.
    #[serde(default)]
    pub retry_at: Option<Time>,
}

impl Agent {
    /// Adds what the daemon has learnt from its tasks.
    pub fn mark(&mut self, outage: Option<Outage>) {
        self.warnings.extend(outage.as_ref().map(|it| {
            let said = text::one_line(&it.error.message, 200);
            format!(
                "{} ({said}); until {:.0}, tasks with a `fallback` skip it",
                it.describe_briefly(),
                it.retry_at
            )
        }));
        (self.retry_at, self.outage) = (outage.as_ref().map(|it| it.retry_at), outage);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Login {
    pub state: LoginState,
    /// Where the credentials come from. Whether the provider accepts them is not checked.
    pub source: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoginState {
    LoggedIn,
    LoggedOut,
    NotNeeded,
    #[default]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = DoctorTool)]
pub struct Tool {
    pub name: String,
    pub purpose: Option<String>,
    #[serde(flatten)]
    pub program: Program,
}

/// Each finding is null where it does not apply or was not checked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = DoctorMcpServer)]
pub struct McpServer {
    pub name: String,
    /// A command without its arguments, or a URL without its path: those may hold secrets.
    pub target: String,
    pub registered: Vec<Registered>,
    pub runtime_present: Option<bool>,
    pub port_open: Option<bool>,
    /// It answered MCP's `initialize`.
    pub initialized: Option<bool>,
    pub hint: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Registered {
    pub agent: String,
    pub file: String,
    /// The directory that it is limited to, if any.
    pub project: Option<String>,
    pub enabled: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Capability {
    pub name: String,
    pub purpose: Option<String>,
    pub verification: Verification,
    pub ready: bool,
    /// The agents that have its MCP server.
    pub registered: Vec<String>,
    pub service_up: Option<bool>,
    pub tool_available: Option<bool>,
    pub hint: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = SystemCheck)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub detail: String,
    pub hint: Option<String>,
}

/// The name that a state or a source has in JSON.
pub(super) fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|v| Some(v.as_str()?.to_owned())).unwrap_or_default()
}
