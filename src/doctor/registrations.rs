//! The MCP servers that the CLIs have been told about.

use std::path::Path;

use serde_json::Value;

use super::{
    Registered,
    settings::{self, Cli},
};
use crate::{config::Config, profile::locate::Env};

/// A server, with every CLI that has it under the same name and address.
pub struct Registration {
    pub name: String,
    pub transport: Transport,
    pub registered: Vec<Registered>,
}

/// May hold secrets, so it can be neither printed nor serialised.
#[derive(PartialEq)]
pub enum Transport {
    Stdio { program: String },
    Http { url: String, headers: Vec<(String, String)>, legacy_sse: bool },
}

/// The user's registrations and those of `project`, and warnings about damaged files.
pub fn read_all(config: &Config, project: Option<&Path>) -> (Vec<Registration>, Vec<String>) {
    let mut reader = Reader::default();
    for (agent, profile) in config.profiles() {
        let Some(cli) = Cli::of(profile) else { continue };
        let own = cli.user_files(Env(&profile.env));
        own.iter().for_each(|file| reader.file(agent, cli, file, None));
        let files = cli.project_files().iter().filter_map(|name| Some(project?.join(name)));
        files
            .filter(|file| !own.contains(file))
            .for_each(|file| reader.file(agent, cli, &file, project));
    }
    reader.found.sort_by(|a, b| a.name.cmp(&b.name));
    reader.warnings.sort();
    reader.warnings.dedup();
    (reader.found, reader.warnings)
}

#[derive(Default)]
struct Reader {
    found: Vec<Registration>,
    warnings: Vec<String>,
}

impl Reader {
    fn file(&mut self, agent: &str, cli: Cli, file: &Path, project: Option<&Path>) {
        let content = match settings::read(file) {
            Ok(content) => content,
            Err(warning) => return self.warnings.push(warning),
        };
        let place = |project: Option<String>| Registered {
            agent: agent.to_owned(),
            file: file.display().to_string(),
            project,
            enabled: true,
        };
        self.servers(&content, cli.mcp_key(), &place(project.map(|dir| dir.display().to_string())));
        // Claude Code keeps its "local" scope in the user's file.
        for (dir, content) in content["projects"].as_object().into_iter().flatten() {
            self.servers(content, cli.mcp_key(), &place(Some(dir.clone())));
        }
    }

    fn servers(&mut self, content: &Value, key: &str, place: &Registered) {
        match &content[key] {
            Value::Null => {}
            Value::Object(table) => table.iter().for_each(|(n, entry)| self.add(n, entry, place)),
            Value::Array(list) => (list.iter())
                .for_each(|entry| self.add(entry["name"].as_str().unwrap_or("?"), entry, place)),
            _ => self.warnings.push(format!("`{key}` in {} is not a list of servers", place.file)),
        }
    }

    fn add(&mut self, name: &str, entry: &Value, place: &Registered) {
        // Goose lists its own parts among its servers.
        if matches!(
            entry["type"].as_str(),
            Some("builtin" | "platform" | "frontend" | "inline_python")
        ) {
            return;
        }
        let enabled = entry["enabled"] != false && entry["disabled"] != true;
        let Some(transport) = transport(entry) else {
            let file = &place.file;
            let warning = format!("the MCP server {name:?} in {file} has no command and no URL");
            return self.warnings.extend(enabled.then_some(warning));
        };
        let place = Registered { enabled, ..place.clone() };
        match self.found.iter_mut().find(|known| known.name == name && known.transport == transport)
        {
            Some(known) => known.registered.push(place),
            None => {
                self.found.push(Registration {
                    name: name.into(),
                    transport,
                    registered: vec![place],
                });
            }
        }
    }
}

fn transport(entry: &Value) -> Option<Transport> {
    if let Some(url) = ["httpUrl", "url", "uri"].iter().find_map(|key| entry[key].as_str()) {
        let tables = [&entry["headers"], &entry["http_headers"], &entry["auth"]["headers"]];
        let headers = (tables.into_iter().filter_map(Value::as_object).flatten())
            .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        let legacy_sse = entry["type"] == "sse";
        return Some(Transport::Http {
            url: url.to_owned(),
            headers: headers.collect(),
            legacy_sse,
        });
    }
    let command = [&entry["command"], &entry["command"][0], &entry["cmd"]]
        .into_iter()
        .find_map(Value::as_str)?;
    // Some write the whole command line here, with variables before it and secrets after.
    let program = match Path::new(command).is_file() {
        true => command,
        false => command.split_whitespace().find(|word| !word.contains('='))?,
    };
    Some(Transport::Stdio { program: program.to_owned() })
}
