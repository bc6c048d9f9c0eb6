//! What a CLI can tell without running a turn: its sessions and its models.

use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    profile::Profile,
    task::{Failure, Reason, Time},
};

/// A conversation that the CLI has stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub id: String,
    pub title: Option<String>,
    pub updated_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Model {
    /// What a task's `model` takes.
    pub id: String,
    pub name: String,
}

/// The sessions in `cwd`, newest first.
pub async fn sessions(_profile: &Profile, _cwd: &Path) -> Result<Vec<Session>, Failure> {
    Err(Failure::new(Reason::Protocol, "the CLI cannot list its sessions"))
}

pub async fn models(_profile: &Profile, _cwd: &Path) -> Result<Vec<Model>, Failure> {
    Err(Failure::new(Reason::Protocol, "the CLI cannot list its models"))
}

/// A live process of the CLI that has this session open, as far as can be seen. Blocks.
pub fn holder(_profile: &Profile, _session: &str) -> Option<u32> {
    None
}
