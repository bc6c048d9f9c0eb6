//! What the caller is told of a task's MCP servers.

use super::{Action, Setup};
use crate::task::McpServer;

/// The notice for a server that did not start. A CLI's words may quote the server's secrets.
pub fn failed(setup: &Setup, name: &str, error: &str) -> Action {
    let secrets = setup.mcp_servers.get(name).into_iter().flat_map(McpServer::secrets);
    let error = secrets.fold(error.to_owned(), |error, secret| error.replace(secret, "…"));
    Action::Notice(format!("MCP server {name} did not start: {error}"))
}
