//! What the doctor checks besides the agents.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{profile::Profile, task::Span};

/// A program that the user's agents need.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSpec {
    pub purpose: Option<String>,
    /// The names that it goes by, best first. With none, the tool's own name.
    pub commands: Vec<String>,
    pub version_args: Vec<String>,
    /// Files or directories to try when it is not on PATH: globs, `~` and `$VARIABLE`.
    #[serde(alias = "fallbacks")]
    pub search_paths: Vec<String>,
    /// The command that installs it.
    pub install: Option<String>,
    pub probe_timeout: Span,
    pub probe_retries: u32,
}

impl Default for ToolSpec {
    fn default() -> Self {
        let Profile { version_args, probe_timeout, probe_retries, .. } = Default::default();
        let (purpose, commands, search_paths, install) = Default::default();
        Self {
            purpose,
            commands,
            version_args,
            search_paths,
            install,
            probe_timeout,
            probe_retries,
        }
    }
}

/// Something that an agent can use through an MCP server, a local service or a tool.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CapabilitySpec {
    pub purpose: Option<String>,
    /// The names that its MCP server may be registered under. With none, the capability's own.
    #[serde(alias = "mcp_names")]
    pub mcp: Vec<String>,
    /// Where its service listens on loopback. With none, where its registration says.
    pub port: Option<u16>,
    /// A name under `[tools]`, or a command.
    pub tool: Option<String>,
    pub verification: Verification,
    /// How to get it.
    pub install: Option<String>,
}

/// What makes a capability ready.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verification {
    #[default]
    RegistrationOrTool,
    RegistrationOnly,
    ServiceAndRegistration,
    ServiceOrRegistration,
    /// It is registered, and `npx` runs.
    NpmMcp,
}
