//! Reads the user's file. Every complaint names the file, the line and the remedy.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use etcetera::{BaseStrategy, base_strategy::Xdg};
use toml::{Table, Value, de::DeTable};

use super::{Cluster, Config, built_in, projects};
use crate::{
    driver::Capabilities,
    profile::{Needs, Profile},
    task::text,
};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
    #[error("cannot find your home directory; set HOME")]
    NoHome,
}

impl ConfigError {
    pub(super) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable { .. })
    }
}

pub fn default_home() -> Result<PathBuf, ConfigError> {
    let state = Xdg::new().ok().and_then(|xdg| xdg.state_dir());
    Ok(state.ok_or(ConfigError::NoHome)?.join("subagentd"))
}

pub fn default_path() -> Result<PathBuf, ConfigError> {
    let xdg = Xdg::new().map_err(|_| ConfigError::NoHome)?;
    Ok(xdg.config_dir().join("subagentd/config.toml"))
}

/// Replaces a leading `~` with the user's home directory.
pub fn expand_home(path: &str) -> String {
    match (path.strip_prefix('~'), std::env::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            format!("{}{rest}", home.display())
        }
        _ => path.to_owned(),
    }
}

impl Config {
    /// Reads `path`, which must exist, or else the default file, which need not.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let optional = path.is_none();
        let path = path.map_or_else(default_path, |path| Ok(path.to_owned()))?;
        let path = std::path::absolute(&path).unwrap_or(path);
        match fs::read(&path).and_then(decode) {
            Ok(source) => Self::parse(&source, &path),
            Err(cause) if optional && cause.kind() == io::ErrorKind::NotFound => {
                Self::parse("", &path)
            }
            Err(cause) => Err(ConfigError::Unreadable { path, cause }),
        }
    }

    pub fn parse(source: &str, path: &Path) -> Result<Self, ConfigError> {
        let invalid = |offset: usize, message: String| ConfigError::Invalid {
            path: path.to_owned(),
            line: text::head(source, offset).matches('\n').count() + 1,
            message,
        };
        let malformed = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text::head(source, offset).rsplit('\n').next().unwrap_or_default();
            // The key alone: its value may be a secret.
            let key = line.split_once('=').map(|(key, _)| format!("`{}`: ", key.trim()));
            let numbers = ["usize", "u64", "u32", "u16"].into_iter();
            let message = numbers.fold(text::suggest_field(error.message()), |message, rusty| {
                let message = message.replace(&format!("nonzero {rusty}"), "whole number above 0");
                message.replace(&format!("expected {rusty}"), "expected a whole number")
            });
            let has_dot = line
                .trim_start()
                .strip_prefix("[prices.")
                .is_some_and(|name| name.contains('.') && !name.contains('"'));
            let hint = if has_dot {
                "; put a name with a dot in quotes, as [prices.\"gpt-4.1\"]"
            } else {
                ""
            };
            invalid(offset, key.unwrap_or_default() + &message + hint)
        };
        // The file is checked by itself first, because merging loses the line numbers.
        toml::from_str::<Self>(source).map_err(malformed)?;
        let mut table: Table = built_in::PROFILES.parse().map_err(malformed)?;
        merge(&mut table, source.parse().map_err(malformed)?);
        add_yielding(&mut table, built_in::YIELDING.parse().map_err(malformed)?);

        let declared = table.get("agents").and_then(Value::as_table).cloned().unwrap_or_default();
        let sets_max_running = table.contains_key("max_running");
        let mut config = Self { sets_max_running, ..table.try_into().map_err(malformed)? };
        config.all_config_paths =
            config.agents.values().flat_map(|it| it.config_paths.clone()).collect();
        config.agents.retain(|_, profile| profile.enabled);
        config.agents.values_mut().for_each(expand_paths);
        for project in config.projects.values_mut() {
            project.path = expand_home(&project.path.to_string_lossy()).into();
        }
        config.order = declared.keys().cloned().collect();
        config.path = path.to_owned();
        match config.first_mistake(&declared) {
            Some((keys, message)) => Err(invalid(offset_of(source, &keys), message)),
            None => Ok(config),
        }
    }

    /// What the types alone cannot refuse: the keys that lead to it, and what to do.
    fn first_mistake(&self, declared: &Table) -> Option<(Vec<&str>, String)> {
        for (name, profile) in self.profiles() {
            let has_protocol = declared.get(name).and_then(|agent| agent.get("protocol")).is_some();
            if let Some((key, message)) = self.profile_mistake(profile, has_protocol) {
                return Some((vec!["agents", name, key], format!("agent {name:?} {message}")));
            }
        }
        for (name, project) in &self.projects {
            let others = project.fallback.iter().flatten().map(|it| ("fallback", it));
            let mut named = project.agent.iter().map(|it| ("agent", it)).chain(others);
            let unknown = named.find(|(_, agent)| !self.agents.contains_key(*agent));
            let unknown = unknown.map(|(key, it)| (key, format!("has an unknown `{key}`, {it:?}")));
            if let Some((key, message)) = projects::mistake(project).or(unknown) {
                return Some((vec!["projects", name, key], format!("project {name:?} {message}")));
            }
        }
        if let Some((name, _)) = self.prices.iter().find(|(_, price)| !price.is_valid()) {
            let message =
                format!("the price of {name:?} must be dollars for a million tokens, from 0 up");
            return Some((vec!["prices", name], message));
        }
        if let Some((key, remedy)) = self.cluster.as_ref().and_then(Cluster::mistake) {
            return Some((vec!["cluster", key], format!("the cluster's `{key}` {remedy}")));
        }
        if let Some((key, message)) = sandbox_mistake(&self.sandbox) {
            return Some((vec!["sandbox", key], format!("the sandbox {message}")));
        }
        if let Some(name) = self.default_agent.as_ref().filter(|n| !self.agents.contains_key(*n)) {
            let known: Vec<_> = self.profiles().map(|(name, _)| name).collect();
            let message = format!("there is no agent {name:?}; use one of {}", known.join(", "));
            return Some((vec!["default_agent"], message));
        }
        if let Some(origin) = self.cors_origins.iter().find(|origin| !is_origin(origin)) {
            let message = format!(
                "{origin:?} is not an origin; write a scheme and a host with no path, as in \
                 \"http://localhost:5173\""
            );
            return Some((vec!["cors_origins"], message));
        }
        for (key, list) in [("allow", &self.policy.allow), ("deny", &self.policy.deny)] {
            if list.iter().any(|entry| entry.trim().is_empty()) {
                let message = format!("`{key}` has an empty entry; name a command or remove it");
                return Some((vec!["policy", key], message));
            }
        }
        let message = "`grace` must end; write a duration such as \"5s\"";
        self.grace.duration().is_none().then(|| (vec!["grace"], message.to_owned()))
    }

    fn profile_mistake(&self, profile: &Profile, has_protocol: bool) -> Option<(&str, String)> {
        let capabilities = Capabilities::of(profile);
        let unknown = profile.require.iter().find(|name| !self.capabilities.contains_key(*name));
        Some(if !has_protocol {
            ("protocol", "needs a `protocol`: claude, codex, acp, text or pty".to_owned())
        } else if profile.program().is_empty() {
            ("command", "needs a `command`, such as [\"mytool\", \"--quiet\"]".to_owned())
        } else if !capabilities.modes.contains(&capabilities.default_mode) {
            let mode = capabilities.default_mode;
            ("default_mode", format!("has no mode `{mode}`; add it to its `modes`"))
        } else if profile.start_interval.duration().is_none() {
            ("start_interval", "needs a `start_interval` that ends, such as \"5s\"".to_owned())
        } else if let Some((_, message)) = sandbox_mistake(&profile.sandbox) {
            ("sandbox", message)
        } else {
            ("require", format!("requires {0:?}; define it as [capabilities.{0}]", unknown?))
        })
    }
}

fn sandbox_mistake(needs: &Needs) -> Option<(&'static str, String)> {
    let mut paths =
        needs.paths().into_iter().flat_map(|(key, all)| all.iter().map(move |it| (key, it)));
    let holds_home =
        |path: &str| std::env::home_dir().is_some_and(|it| it.starts_with(expand_home(path)));
    let by_path = paths.find_map(|(key, path)| {
        let remedy = match path {
            _ if !path.starts_with(['/', '~', '$']) && !path.starts_with("{dir}") => {
                "start it with /, ~/ or a $VARIABLE"
            }
            _ if holds_home(path) => "that is your whole home; name a directory in it",
            _ => return None,
        };
        Some((key, format!("cannot have {path:?} in `{key}`; {remedy}")))
    });
    let with_value = || "takes only names in `env`; a name with its value goes in `set`".to_owned();
    by_path
        .or_else(|| needs.env.iter().any(|name| name.contains('=')).then(|| ("env", with_value())))
}

/// Accepts what editors on Windows write, too: a byte order mark, and UTF-16.
pub(super) fn decode(bytes: Vec<u8>) -> io::Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

/// Tables merge key by key; any other value is replaced.
fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// See [`built_in::YIELDING`].
fn add_yielding(config: &mut Table, mut yielding: Table) {
    let (Some(Value::Table(agents)), Some(Value::Table(ours))) =
        (config.get_mut("agents"), yielding.remove("agents"))
    else {
        return;
    };
    for (name, profile) in ours {
        if agents.get(&name).is_none_or(|users| users.get("protocol").is_none()) {
            let users = agents.remove_entry(&name).into_iter().collect();
            agents.insert(name, profile);
            merge(agents, users);
        }
    }
}

fn expand_paths(profile: &mut Profile) {
    for word in profile.command.iter_mut().chain(profile.env.values_mut()) {
        *word = expand_home(word);
    }
}

fn is_origin(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, host)| {
        !host.is_empty() && !host.contains('/') && text.bytes().all(|b| b.is_ascii_graphic())
    })
}

/// Where the deepest of these nested keys that the file has is written.
fn offset_of(source: &str, keys: &[&str]) -> usize {
    let Ok(root) = DeTable::parse(source) else { return 0 };
    let (mut table, mut offset) = (Some(root.get_ref()), 0);
    for wanted in keys {
        let found = table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == wanted));
        let Some((key, value)) = found else { break };
        (table, offset) = (value.get_ref().as_table(), key.span().start);
    }
    offset
}
