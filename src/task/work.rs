//! What git tells of a task's work.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Changes;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub warnings: Vec<String>,
    /// The worktree has just been made, so it has not been set up.
    pub is_new: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// `None` if nobody noted how the files were before.
    pub changes: Option<Changes>,
    /// Some of the changed files that the check protects.
    pub protected: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileChange {
    /// From the top of the repository.
    pub path: String,
    pub change: Change,
    /// The path that a renamed file had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub insertions: u64,
    pub deletions: u64,
    pub binary: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    Deleted,
    Renamed,
    #[serde(other)]
    Modified,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pushed {
    pub branch: String,
    pub remote: String,
    /// Of the pull request, if one was asked for.
    pub url: Option<String>,
}
