//! The machines of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::task::Time;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Nodes {
    /// By name. Without a cluster, this machine alone.
    pub nodes: Vec<Node>,
    /// The one that was called; null without a cluster.
    pub node: Option<String>,
    /// What keeps that one from its cluster, or from sharing a token.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    pub online: bool,
    /// It finishes its tasks, and takes no new ones.
    pub draining: bool,
    #[serde(flatten)]
    pub equipment: Equipment,
    /// Its tasks that have a process.
    pub running: usize,
    pub queued: usize,
    pub last_seen: Time,
}

/// What a machine can run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Equipment {
    /// Those that are installed.
    pub agents: Vec<String>,
    pub projects: Vec<String>,
    /// It can confine a task.
    pub sandbox: bool,
    pub max_running: usize,
    /// Its release of subagentd.
    pub version: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// With `false`, it takes new tasks again. Default: `true`.
    pub drain: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OnNode {
    /// In a cluster, the machine to ask.
    pub node: Option<String>,
}
