//! The bodies of the calls about a task's work, and about projects.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Project;
use crate::task::{Check, CheckOption, FileChange, HostPattern, Mode};

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[group(skip)]
pub struct Merge {
    /// The branch. Default: the one that the task started from.
    #[arg(long, value_name = "BRANCH")]
    pub into: Option<String>,
    /// For the commit. Default: the task's title and its answer.
    #[arg(short, long, value_name = "TEXT")]
    pub message: Option<String>,
    /// Land it as one commit.
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub squash: Option<bool>,
    /// Hand a conflict to the agent, to resolve in its worktree.
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub resolve: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[group(skip)]
pub struct Push {
    /// A remote's name. Default: that of the branch that the task started from, or else `origin`.
    #[arg(long, value_name = "NAME")]
    pub remote: Option<String>,
    /// Open a pull request too, with the user's `gh`.
    #[arg(long, alias = "pr", num_args = 0, default_missing_value = "true")]
    pub pull_request: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedFiles {
    pub files: Vec<FileChange>,
}

/// A file that the agent has left for the caller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Artifact {
    pub name: String,
    pub media_type: String,
    pub size: u64,
    /// In which it was last written.
    pub turn: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Projects {
    pub projects: Vec<ProjectSummary>,
    /// What is wrong with the config file. The projects are then those of its last valid version.
    pub problem: Option<String>,
}

/// A project, without the options that may be secret.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProjectSummary {
    pub name: String,
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub agent: Option<String>,
    pub mode: Option<Mode>,
    pub worktree: bool,
    pub copy: Vec<String>,
    pub setup: Option<String>,
    pub check: Option<Check>,
    pub allow: Vec<String>,
    pub hosts: Vec<HostPattern>,
    pub outside: Vec<String>,
}

impl ProjectSummary {
    pub fn new(name: &str, project: &Project) -> Self {
        let it = project.clone();
        Self {
            name: name.to_owned(),
            path: it.path,
            agent: it.agent,
            mode: it.mode,
            worktree: it.worktree == Some(true),
            copy: it.copy.unwrap_or_default(),
            setup: it.setup,
            check: it.check.and_then(CheckOption::into_check),
            allow: it.allow.unwrap_or_default(),
            hosts: it.hosts.unwrap_or_default(),
            outside: it.outside,
        }
    }
}
