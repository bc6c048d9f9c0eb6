//! Profiles: all that differs from one CLI to the next, and finding that CLI on this machine.

pub mod jsonc;
pub mod locate;
pub mod mirror;
mod needs;
mod quirks;
pub mod users_rules;

use std::{collections::BTreeMap, time::Duration};

pub use needs::{Needs, UnixSockets};
pub use quirks::*;
use serde::{Deserialize, Serialize};

use crate::task::{Mode, Protocol, Span};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// False removes a built-in profile.
    pub enabled: bool,
    pub protocol: Protocol,
    pub command: Vec<String>,
    /// `{random}` in a value stands for a new secret on each run.
    pub env: BTreeMap<String, String>,
    pub max_running: Option<std::num::NonZeroUsize>,
    /// The least time between two starts of the CLI, which could race to refresh one login.
    pub start_interval: Span,
    /// The modes that the CLI can be held to, and the flags for each. With none, `full` alone.
    /// Unless `auto` is among them, it is the widest in a sandbox.
    pub modes: BTreeMap<Mode, Vec<String>>,
    pub default_mode: Option<Mode>,
    /// Flags that choose a model, with `{model}` for its name.
    pub model_args: Vec<String>,
    /// The command that opens `{session}` in the CLI's terminal interface.
    pub attach: Vec<String>,
    /// The prompt is a bash script: the policy judges it, and it gets no history.
    pub script: bool,
    /// Whether the CLI reports what a turn cost.
    pub reports_cost: bool,
    /// The CLI's own configuration within a project. Editing it is never an ordinary edit.
    pub config_paths: Vec<String>,
    /// The user's skills, which may be read in every mode: globs, `~` and `$VARIABLE`.
    pub skill_paths: Vec<String>,

    /// Directories to look in when the program is not on PATH: globs, `~` and `$VARIABLE`.
    pub search_paths: Vec<String>,
    /// The command that installs it.
    pub install: Option<String>,
    /// The command that upgrades it, if `install` does not.
    pub upgrade: Option<String>,
    /// The command that logs it in.
    pub login: Option<String>,
    pub version_args: Vec<String>,
    /// The version that the conformance suite runs against.
    pub tested_version: Option<String>,
    /// The oldest version that is known to work. Only the doctor looks at it.
    pub oldest_version: Option<String>,
    /// How long a CLI that speaks a protocol may take over its first word.
    pub start_timeout: Span,
    pub probe_timeout: Span,
    pub probe_retries: u32,
    /// Names under `[capabilities]` that must be ready for this agent to be.
    pub require: Vec<String>,

    pub sandbox: Needs,
    pub acp: AcpQuirks,
    pub pty: PtySettings,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            enabled: true,
            protocol: Protocol::default(),
            command: Vec::new(),
            env: BTreeMap::new(),
            max_running: None,
            start_interval: Span::ZERO,
            modes: BTreeMap::new(),
            default_mode: None,
            model_args: Vec::new(),
            attach: Vec::new(),
            script: false,
            reports_cost: false,
            config_paths: Vec::new(),
            skill_paths: Vec::new(),
            search_paths: Vec::new(),
            install: None,
            upgrade: None,
            login: None,
            version_args: vec!["--version".to_owned()],
            tested_version: None,
            oldest_version: None,
            start_timeout: Span::NEVER,
            probe_timeout: Span::secs(10),
            probe_retries: 0,
            require: Vec::new(),
            sandbox: Needs::default(),
            acp: AcpQuirks::default(),
            pty: PtySettings::default(),
        }
    }
}

impl Profile {
    pub const PROMPT: &str = "{prompt}";
    pub const PROMPT_FILE: &str = "{prompt_file}";

    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    pub fn start_interval(&self) -> Duration {
        self.start_interval.duration().unwrap_or_default()
    }

    pub fn flags_for(&self, mode: Mode) -> &[String] {
        let widest = self.modes.values().next_back().filter(|_| mode == Mode::Auto);
        self.modes.get(&mode).or(widest).map_or(&[], Vec::as_slice)
    }

    pub fn upgrade_command(&self) -> Option<&str> {
        self.upgrade.as_deref().or(self.install.as_deref())
    }

    /// Whether `command` has this placeholder.
    pub fn mentions(&self, placeholder: &str) -> bool {
        self.command.iter().any(|word| word.contains(placeholder))
    }

    /// The value that the user gave a variable, here or in the daemon's environment.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }
}
