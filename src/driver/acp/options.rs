//! A task's options, as the parameters of a session or as additions to a launch.

use std::{collections::BTreeMap, path::PathBuf};

use agent_client_protocol_schema::v1::AgentCapabilities;
use serde_json::{Value, json};

use super::launch::merge_each;
use crate::{
    driver::{Setup, json::Lenient},
    profile::Addition,
    task::{Failure, McpServer, Reason},
};

/// The parameters of any request that opens a session.
pub fn session_params(setup: &Setup, agent: &AgentCapabilities, id: Option<&str>) -> Value {
    let (with, can) = (&setup.profile.acp.with, &agent.session_capabilities);
    let servers = setup.mcp_servers.iter().map(|(name, it)| server(name, it, setup));
    let mut params = json!({"cwd": setup.cwd.to_str(), "mcpServers": servers.collect::<Value>()});
    if let Some(id) = id {
        params["sessionId"] = json!(id);
    }
    let mut directories = addition(setup).directories;
    if with.add_dir.is_none() && can.additional_directories.is_some() {
        directories.extend(setup.add_dirs.iter().map(|dir| dir.to_string_lossy().into_owned()));
    }
    if !directories.is_empty() {
        params["additionalDirectories"] = json!(directories);
    }
    if let Some(text) = &setup.instructions
        && with.instructions.is_none()
        && can.system_prompt.is_some()
    {
        params["systemPrompt"] =
            json!({"mode": "append", "content": [{"type": "text", "text": text}]});
    }
    params
}

fn server(name: &str, server: &McpServer, setup: &Setup) -> Value {
    let dollar = if setup.profile.acp.expands_dollars { r"\$" } else { "$" };
    let pairs = |pairs: &BTreeMap<String, String>| -> Value {
        pairs
            .iter()
            .map(|(name, it)| json!({"name": name, "value": it.replace('$', dollar)}))
            .collect()
    };
    let McpServer { command, args, env, url, headers, .. } = server;
    match url {
        Some(url) => json!({"type": "http", "name": name, "url": url, "headers": pairs(headers)}),
        None => json!({"name": name, "command": command, "args": args, "env": pairs(env)}),
    }
}

pub fn check_servers(setup: &Setup, agent: &AgentCapabilities) -> Result<(), Failure> {
    let takes_http = agent.mcp_capabilities.http || setup.profile.acp.unadvertised_http;
    match setup.mcp_servers.iter().find(|(_, server)| server.url.is_some() && !takes_http) {
        Some((name, _)) => {
            let message = format!("the CLI cannot reach the MCP server {name} over HTTP");
            Err(Failure::new(Reason::Spawn, message).with_hint("give that server a `command`"))
        }
        None => Ok(()),
    }
}

/// A flag that takes directories splits them at commas and trims them, and would open others.
pub fn check_dirs(setup: &Setup) -> Result<(), Failure> {
    let mut dirs = setup.add_dirs.iter().map(|dir| dir.to_string_lossy());
    match dirs.find(|dir| dir.contains(',') || dir.trim() != dir) {
        Some(dir) if setup.profile.acp.with.add_dir.is_some() => {
            let message = format!("the CLI cannot be given the directory {dir:?}");
            let hint = "rename it, so that it has no comma and no space at its end";
            Err(Failure::new(Reason::Spawn, message).with_hint(hint))
        }
        _ => Ok(()),
    }
}

/// The instructions, if neither the launch nor the protocol can carry them.
pub fn untold(setup: &Setup, agent: &AgentCapabilities) -> Option<String> {
    let by_launch = setup.profile.acp.with.instructions.is_some();
    let by_protocol = agent.session_capabilities.system_prompt.is_some();
    setup.instructions.clone().filter(|_| !by_launch && !by_protocol)
}

/// Instructions, as the start of a message.
pub fn preamble(instructions: &str) -> String {
    format!("Standing instructions for this whole conversation:\n{instructions}\n\nMessage:\n")
}

pub fn files_dir(setup: &Setup) -> PathBuf {
    setup.prompt_path.with_file_name("agent-files")
}

/// All that the task's options add to the launch, with the placeholders filled in.
pub fn addition(setup: &Setup) -> Addition {
    let with = &setup.profile.acp.with;
    let once = [
        (&with.instructions, setup.instructions.is_some()),
        (&with.effort, setup.effort.is_some()),
        (&with.mcp_servers, !setup.mcp_servers.is_empty()),
        (&with.resumed_model, setup.session.is_some() && setup.model.is_some()),
        (&with.few_retries, setup.impatient),
    ];
    let once = once.into_iter().filter(|(_, is_given)| *is_given).map(|(it, _)| (it, "".into()));
    let per_dir = setup.add_dirs.iter().map(|dir| (&with.add_dir, dir.to_string_lossy()));

    let (files, model) = (files_dir(setup), model(setup).unwrap_or_default());
    let mut all = Addition::default();
    for (addition, path) in once.chain(per_dir) {
        let Some(addition) = addition else { continue };
        let values = Placeholders(
            [
                ("{instructions}", setup.instructions.as_deref().unwrap_or_default()),
                ("{effort}", setup.effort.as_deref().unwrap_or_default()),
                ("{model}", &model),
                ("{files}", &files.to_string_lossy()),
                ("{path}", &path),
            ]
            .map(|(name, value)| (name, value.to_owned())),
        );
        let tables = |tables: &BTreeMap<String, Value>| {
            tables.iter().map(|(name, it)| (name.clone(), values.in_json(it))).collect()
        };
        all.args.extend(addition.args.iter().map(|it| values.in_text(it)));
        all.env.extend(addition.env.iter().map(|(name, it)| (name.clone(), values.in_text(it))));
        all.directories.extend(addition.directories.iter().map(|it| values.in_text(it)));
        all.mode = addition.mode.clone().or(all.mode);
        // Two options may point the CLI at the same place.
        let mut variables: BTreeMap<_, _> = tables(&addition.json_env);
        variables.retain(|name, value| all.json_env.get(name) != Some(value));
        merge_each(&mut all.json_env, variables);
        merge_each(&mut all.settings, tables(&addition.settings));
        merge_each(&mut all.files, tables(&addition.files));
    }
    all
}

/// The task's model, or the one that the CLI is likely to choose. The handshake finds out.
fn model(setup: &Setup) -> Option<String> {
    let quirks = &setup.profile.acp;
    let by_variable = || setup.profile.variable(quirks.model_env.as_ref()?);
    setup.model.clone().or_else(by_variable).filter(|it| !it.is_empty()).or_else(|| {
        let default = quirks.default_model.as_ref()?;
        let users = setup.users_rules.iter().rev().find_map(|file| file[&default.key].filled());
        Some(users.unwrap_or(&default.otherwise).to_owned())
    })
}

struct Placeholders([(&'static str, String); 5]);

impl Placeholders {
    /// In one pass, so that a placeholder inside a value stays text.
    fn in_text(&self, mut rest: &str) -> String {
        let mut filled = String::new();
        while let Some((at, name, value)) =
            self.0.iter().filter_map(|(name, value)| Some((rest.find(name)?, name, value))).min()
        {
            filled.extend([&rest[..at], value]);
            rest = &rest[at + name.len()..];
        }
        filled + rest
    }

    fn in_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.in_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.in_json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, it)| (self.in_text(key), self.in_json(it))).collect()
            }
            other => other.clone(),
        }
    }
}
