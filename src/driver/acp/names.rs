//! One spelling for the tools of MCP servers, whatever the CLI calls them.

use std::collections::BTreeSet;

use super::launch;
use crate::driver::{Setup, json::Lenient};

#[derive(Debug, Default)]
pub struct McpNames {
    /// What the CLI puts before the server's name and after it. `None` if it spells as we do.
    affixes: Option<(String, String)>,
    /// The task's servers and the user's.
    servers: BTreeSet<String>,
}

impl McpNames {
    pub fn new(setup: &Setup) -> Self {
        let pattern = setup.profile.acp.mcp_tool_name.as_deref();
        let affixes = pattern.and_then(|it| it.strip_suffix("{tool}")?.split_once("{server}"));
        let Some((before, after)) = affixes else { return Self::default() };
        let mut servers: BTreeSet<_> = setup.mcp_servers.keys().cloned().collect();
        for settings in launch::users_settings(setup) {
            let tables = ["mcp", "extensions"].map(|key| settings[key].as_object());
            servers.extend(tables.into_iter().flatten().flat_map(|it| it.keys().cloned()));
            let listed = settings["mcp_servers"].items().iter();
            servers.extend(listed.filter_map(|it| it["name"].filled()).map(str::to_owned));
        }
        Self { affixes: Some((before.to_owned(), after.to_owned())), servers }
    }

    /// `mcp__SERVER__TOOL`, or the name as it is if it is no MCP tool's. `None` if it could be
    /// that of either of two servers, as a rule for one must not allow the other.
    pub fn translate(&self, name: &str) -> Option<String> {
        let Some((before, after)) = &self.affixes else { return Some(name.to_owned()) };
        let Some(rest) = name.strip_prefix(before) else { return Some(name.to_owned()) };
        let mut readings = self.servers.iter().filter_map(|server| {
            Some((server.as_str(), without_server(rest, server)?.strip_prefix(after)?))
        });
        let reading = match (readings.next(), readings.next()) {
            (_, Some(_)) => return None,
            // Only a prefix tells the tool of an unknown server from one of the CLI's own.
            (None, _) if !before.is_empty() => rest.split_once(after),
            (only, _) => only,
        };
        Some(reading.map_or(name.to_owned(), |(server, tool)| format!("mcp__{server}__{tool}")))
    }
}

/// The rest of `name`, if it starts with `server`, in which `_` may stand for any punctuation.
fn without_server<'a>(name: &'a str, server: &str) -> Option<&'a str> {
    server.chars().try_fold(name, |rest, wanted| {
        rest.strip_prefix(|c| c == wanted || (c == '_' && !wanted.is_ascii_alphanumeric()))
    })
}
