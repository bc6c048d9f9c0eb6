//! What the caller is told of a task's MCP servers.

use super::{Action, Setup};

/// The notice for a server that did not start. A CLI's words may quote the server's secrets.
pub fn failed(setup: &Setup, name: &str, error: &str) -> Action {
    let mut error = error.to_owned();
    if let Some(server) = setup.mcp_servers.get(name) {
        let query = server.url.iter().filter_map(|url| Some(url.split_once('?')?.1));
        let values = server.url.iter().chain(server.env.values()).chain(server.headers.values());
        // Shorter ones are settings such as `1`, which would hit every other word.
        for secret in values.map(String::as_str).chain(query).filter(|it| it.len() >= 6) {
            error = error.replace(secret, "…");
        }
    }
    Action::Notice(format!("MCP server {name} did not start: {error}"))
}
