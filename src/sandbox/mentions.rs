//! What the user's own settings name, and the CLI will therefore need: the model's service, MCP
//! servers, hooks, and the variables with their keys.
//!
//! The CLIs' formats differ and change, so this goes by the names of keys. A project's settings
//! never count, since a task may have written them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
};

use serde_json::{Value, json};

use crate::{
    policy,
    profile::Profile,
    task::{Endpoint, PrivateOptions},
};

/// The endings of keys, in lower case and without `_`.
const URL_KEYS: [&str; 6] = ["url", "urls", "uri", "host", "endpoint", "base"];
const VARIABLE_KEYS: [&str; 5] = ["envkey", "envkeys", "envvar", "envvars", "apikeyenv"];
const COMMAND_KEYS: [&str; 6] = ["command", "cmd", "args", "helper", "notify", "bash"];
/// Below the top, only tables with one of these in their name say where to connect. Others may be
/// caches of what a service has said.
const SERVICE_TABLES: [&str; 6] = ["mcp", "provider", "extensions", "env", "model", "auth"];

#[derive(Debug, Default)]
pub struct Mentions {
    pub services: Vec<Endpoint>,
    pub variables: BTreeSet<String>,
    /// Words of commands that may be files. They begin with `/`, `~` or `$`.
    pub paths: BTreeSet<String>,
    /// Words that may name a model's provider, in lower case.
    pub names: BTreeSet<String>,
    /// The proxy variables that the settings set, by their names in lower case.
    pub proxies: BTreeMap<String, String>,
}

impl Mentions {
    pub fn add_settings(&mut self, settings: &Value) {
        self.add_names(settings);
        self.walk(settings, "", None);
    }

    /// A login is listed under its provider's name.
    pub fn add_login(&mut self, content: &str) {
        self.add_names(&serde_json::from_str(content).unwrap_or_default());
    }

    pub fn add_task(&mut self, profile: &Profile, options: &PrivateOptions) {
        self.walk(&json!({"mcp": options.mcp_servers, "command": profile.command}), "", None);
    }

    /// Of `variables`, those that match `patterns` are the CLI's own settings.
    pub fn add_service_variables<'a>(
        &mut self,
        variables: &BTreeMap<OsString, OsString>,
        patterns: impl Iterator<Item = &'a String> + Clone,
    ) {
        let texts = variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let own = texts.filter(|(name, _)| patterns.clone().any(|it| policy::matches(it, name)));
        for (name, value) in own {
            match serde_json::from_str(value) {
                Ok(settings @ Value::Object(_)) => self.walk(&settings, "", None),
                _ => self.add_text(name, value, None),
            }
        }
    }

    fn add_names(&mut self, table: &Value) {
        self.names.extend(table.as_object().into_iter().flatten().map(|it| it.0.to_lowercase()));
    }

    /// `is_service` is `None` at the top.
    fn walk(&mut self, value: &Value, key: &str, is_service: Option<bool>) {
        match value {
            Value::String(text) => self.add_text(key, text, is_service),
            Value::Array(items) => items.iter().for_each(|item| self.walk(item, key, is_service)),
            Value::Object(table) => {
                let name = key.to_lowercase();
                let is_named =
                    SERVICE_TABLES.iter().any(|it| name.contains(it)) && !name.contains("cache");
                let is_service = (!key.is_empty()).then(|| is_named || is_service == Some(true));
                if name.starts_with("provider") {
                    self.add_names(value);
                }
                table.iter().for_each(|(key, value)| self.walk(value, key, is_service));
            }
            _ => {}
        }
    }

    fn add_text(&mut self, key: &str, text: &str, is_service: Option<bool>) {
        let plain = key.to_lowercase().replace('_', "");
        let is = |endings: &[&str]| endings.iter().any(|ending| plain.ends_with(ending));
        if ["httpproxy", "httpsproxy", "allproxy", "noproxy"].contains(&&*plain) {
            self.proxies.insert(key.to_lowercase(), text.to_owned());
        } else if is_service != Some(false) && is(&URL_KEYS) && text.starts_with("http") {
            self.services.extend(Endpoint::of_url(text));
        } else if is(&VARIABLE_KEYS) {
            self.variables.insert(text.to_owned());
        } else if is(&["provider", "model"]) {
            self.names.extend(text.split('/').next().map(str::to_lowercase));
        } else if is(&COMMAND_KEYS) {
            let words = shlex::split(text).into_iter().flatten().chain([text.to_owned()]);
            self.paths.extend(words.filter(|word| word.starts_with(['/', '~', '$'])));
        }
        // Elsewhere it is prose or a rule, which may name what the task must not have.
        if is_service != Some(true) && !is(&COMMAND_KEYS) {
            return;
        }
        let files = text.split("{file:").skip(1).filter_map(|rest| rest.split('}').next());
        self.paths.extend(files.map(str::to_owned));
        // `$NAME`, `${NAME}` and `{env:NAME}`.
        for rest in text.split('$').skip(1).chain(text.split("{env:").skip(1)) {
            let is_part = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
            let name = rest.trim_start_matches('{').split(|c| !is_part(c)).next();
            self.variables.extend(name.filter(|name| !name.is_empty()).map(str::to_owned));
        }
    }
}

#[test]
fn settings_name_services_variables_and_programs() {
    let mut found = Mentions::default();
    found.add_settings(&json!({
        "$schema": "https://schemas.example/a.json",
        "cachedTips": {"url": "https://tips.example"},
        "model": "Acme/large",
        "instructions": "never print $DEPLOY_KEY",
        "permissions": {"deny": ["Bash(echo $DEPLOY_KEY)"]},
        "providers": [{"api_base": "http://localhost:11434/v1", "api_key_env_var": "LOCAL_KEY"}],
        "mcpServers": {
            "far": {"url": "https://mcp.example/", "headers": {"a": "Bearer ${FAR_TOKEN}"}},
            "near": {"command": "node", "args": ["~/my servers/near.js"]},
        },
        "hooks": [{"command": "sh /opt/hook --url https://hook.example"}],
    }));
    let services: Vec<_> = found.services.iter().map(ToString::to_string).collect();
    assert_eq!(services, ["localhost:11434", "mcp.example:443"]);
    assert_eq!(Vec::from_iter(found.variables), ["FAR_TOKEN", "LOCAL_KEY"]);
    assert!(found.paths.contains("/opt/hook") && found.paths.contains("~/my servers/near.js"));
    assert!(found.names.contains("acme"));
}
