//! What the doctor checks besides the agents.

use serde::Deserialize;

/// A program that the user's agents need.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSpec {}

/// Something that an agent can use through an MCP server, a local service or a tool.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CapabilitySpec {}
