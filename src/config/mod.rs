//! The configuration: the built-in profiles, with the user's file merged over them.

mod built_in;
mod cluster;
mod limits;
mod live;
mod load;
mod projects;
mod tools;

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, time::Duration};

pub use cluster::{Cluster, host_name};
pub use limits::{Limits, Retention};
pub use live::Live;
pub use load::{default_home, expand_home};
pub use projects::{add_to_project, remove_project, set_in_project};
use serde::{Deserialize, Serialize};
pub use tools::*;

use crate::{
    api::Project,
    profile::{Needs, Profile},
    task::{Mode, Price, Span},
};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub max_running: NonZeroUsize,
    /// How many tasks that wait for a person hold no slot. See [`Self::max_waiting`].
    max_waiting: Option<usize>,
    pub default_agent: Option<String>,
    pub default_mode: Option<Mode>,
    pub cors_origins: Vec<String>,
    /// How long processes get between SIGTERM and SIGKILL.
    pub grace: Span,
    pub agents: BTreeMap<String, Profile>,
    pub policy: Lists,
    pub projects: BTreeMap<String, Project>,
    /// By the name of a model, or of an agent for any of its models.
    pub prices: BTreeMap<String, Price>,
    pub sandbox: Needs,
    pub limits: Limits,
    pub retention: Retention,
    pub mcp: McpRights,
    pub cluster: Option<Cluster>,
    pub tools: BTreeMap<String, ToolSpec>,
    pub capabilities: BTreeMap<String, CapabilitySpec>,

    #[serde(skip)]
    sets_max_running: bool,
    /// The file that was read, or would have been.
    #[serde(skip)]
    pub path: PathBuf,
    /// The agents' names in the order in which a default is sought.
    #[serde(skip)]
    pub order: Vec<String>,
    /// The `config_paths` of all profiles. One that is not enabled may still be run by hand.
    #[serde(skip)]
    pub all_config_paths: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_running: const { NonZeroUsize::new(8).unwrap() },
            max_waiting: None,
            default_agent: None,
            default_mode: None,
            cors_origins: Vec::new(),
            grace: Span::secs(5),
            agents: BTreeMap::new(),
            policy: Lists::default(),
            projects: BTreeMap::new(),
            prices: BTreeMap::new(),
            sandbox: Needs::default(),
            limits: Limits::default(),
            retention: Retention::default(),
            mcp: McpRights::default(),
            cluster: None,
            tools: BTreeMap::new(),
            capabilities: BTreeMap::new(),
            sets_max_running: false,
            path: PathBuf::new(),
            order: Vec::new(),
            all_config_paths: Vec::new(),
        }
    }
}

impl Config {
    pub fn grace(&self) -> Duration {
        self.grace.duration().unwrap_or_default()
    }

    /// How many waiting tasks hold no slot: of the daemon's, and of their own agent's. A limit
    /// that someone chose keeps its meaning, unless they chose `max_waiting` too.
    pub fn max_waiting(&self) -> (usize, usize) {
        let usual = if self.sets_max_running { 0 } else { 16 };
        (self.max_waiting.unwrap_or(usual), self.max_waiting.unwrap_or(0))
    }

    /// Every agent, in the order of declaration.
    pub fn profiles(&self) -> impl Iterator<Item = (&str, &Profile)> {
        self.order.iter().filter_map(|name| Some((name.as_str(), self.agents.get(name)?)))
    }
}

/// The user's own additions to the policy: whole words, from the start of a command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lists {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

/// What an orchestrating agent may do through MCP, beyond the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpRights {
    pub allow_answers: bool,
    pub allow_full: bool,
}
