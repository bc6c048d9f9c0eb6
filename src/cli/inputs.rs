//! Options whose values come from the user's files and variables.

use std::{collections::BTreeMap, env, path::Path};

use anyhow::{Context, Result, ensure};
use regex_lite::{Captures, Regex};
use serde_json::{Value, json};

use super::{expand, options::key_value};
use crate::{api::Start, http, profile::jsonc, task::McpServer};

/// `NAME=VALUE`, or the `NAME` of one of our own.
pub fn variable(given: &str) -> Result<(String, String)> {
    key_value(given).or_else(|_| {
        let value = env::var(given).ok().map(|value| (given.to_owned(), value));
        value.with_context(|| format!("--env {given}: it is not set; export it, or give a value"))
    })
}

/// Takes JSON as editors save it: with a byte order mark, comments or trailing commas.
pub fn read_json(path: &Path) -> Result<Value> {
    let (text, name) = (fs_err::read_to_string(expand(path))?, path.display());
    let text = text.trim_start_matches('\u{feff}');
    let json = jsonc::parse(text).with_context(|| format!("{name} is not JSON"))?;
    ensure!(!json.is_null(), "{name} is empty");
    Ok(json)
}

/// Takes the servers alone, or a whole `.mcp.json`.
pub fn read_servers(path: &Path) -> Result<BTreeMap<String, McpServer>> {
    let mut file = read_json(path)?;
    let servers = file.get_mut("mcpServers").map(Value::take).unwrap_or(file);
    let read = || {
        let filled: BTreeMap<String, Value> = serde_json::from_str(&fill_in(servers.to_string())?)?;
        let mut all = BTreeMap::new();
        for (name, server) in filled {
            let start = http::body::convert(json!({"prompt": "", "mcp_servers": {&name: server}}));
            let start: Start = start.with_context(|| format!("the server {name:?}"))?;
            all.extend(start.mcp_servers.into_iter().flatten());
        }
        anyhow::Ok(all)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Such files keep their secrets in `${NAME}` or `${NAME:-default}`.
fn fill_in(json: String) -> Result<String> {
    let mut unset = Vec::new();
    let filled =
        Regex::new(r#"\$\{(\w+)(?::-([^}"]*))?\}"#)?.replace_all(&json, |found: &Captures| match (
            env::var(&found[1]).map(|value| json!(value).to_string()),
            found.get(2),
        ) {
            (Ok(quoted), _) => quoted[1..quoted.len() - 1].to_owned(),
            (Err(_), Some(default)) => default.as_str().to_owned(),
            (Err(_), None) => {
                unset.push(found[1].to_owned());
                String::new()
            }
        });
    ensure!(unset.is_empty(), "it needs the variable {}, which is not set", unset.join(", "));
    Ok(filled.into_owned())
}
