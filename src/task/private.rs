//! `options.json`: the options that are secret or large, and so are kept out of the record.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Written once, with the task. Only its keeper and `attach` read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrivateOptions {
    pub instructions: Option<String>,
    pub output_schema: Option<Value>,
    pub env: BTreeMap<String, String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
}

/// The record says which of them a task has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrivateOption {
    Instructions,
    OutputSchema,
    Env,
    McpServers,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl PrivateOptions {
    /// The values that no log is to have.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let own = self.env.values().map(String::as_str).filter(|value| may_be_secret(value));
        own.chain(self.mcp_servers.values().flat_map(McpServer::secrets))
    }

    pub fn given(&self) -> Vec<PrivateOption> {
        let all = [
            (PrivateOption::Instructions, self.instructions.is_some()),
            (PrivateOption::OutputSchema, self.output_schema.is_some()),
            (PrivateOption::Env, !self.env.is_empty()),
            (PrivateOption::McpServers, !self.mcp_servers.is_empty()),
        ];
        all.into_iter().filter_map(|(option, is_given)| is_given.then_some(option)).collect()
    }
}

impl fmt::Debug for PrivateOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given()).finish()
    }
}

/// A program to run, or a URL to call, as in `.mcp.json`. A start is refused unless it has exactly
/// one of the two.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// Follows from the rest, so it may be left out.
    #[serde(rename = "type")]
    pub transport: Option<McpTransport>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Of a server that speaks streamable HTTP.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum McpTransport {
    Stdio,
    #[serde(alias = "streamable-http")]
    Http,
}

impl McpServer {
    /// A whole value comes before its parts, which a CLI may quote alone.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let queries = self.url.iter().filter_map(|url| Some(url.split_once('?')?.1));
        let tokens = self.headers.values().filter_map(|value| Some(value.split_once(' ')?.1));
        let whole = self.url.iter().chain(self.env.values()).chain(self.headers.values());
        whole.map(String::as_str).chain(queries).chain(tokens).filter(|it| may_be_secret(it))
    }
}

/// Shorter values are settings such as `1` or `false`, which would hit every other word.
fn may_be_secret(value: &str) -> bool {
    value.len() >= 6
}
