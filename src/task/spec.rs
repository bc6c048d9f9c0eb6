//! What a task was asked to do.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    EventKind, HostPattern, Metadata, Mode, PrivateOption, Protocol, Span, TaskId, Time, or_unknown,
};

/// A start's options, with the defaults filled in. A field that is added needs a serde default,
/// since older records lack it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub task_id: TaskId,
    pub title: String,
    pub agent: String,
    #[serde(deserialize_with = "or_unknown")]
    pub protocol: Protocol,
    pub cwd: PathBuf,
    #[serde(deserialize_with = "or_unknown")]
    pub mode: Mode,
    /// It is confined whatever its mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sandbox: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostPattern>,
    /// The project whose lists apply, as the config has them when a keeper starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_tools: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub commands: bool,
    /// The session that the task began from, until it moves to an unrelated one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<Box<Adoption>>,
    /// What `options.json` holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private: Vec<PrivateOption>,
    pub timeouts: Timeouts,
    /// The name of the token that started it.
    pub owner: String,
    pub conversation: Option<String>,
    pub parent: Option<TaskId>,
    /// How many ancestors it has.
    pub depth: u32,
    pub worktree: Option<Box<Worktree>>,
    pub metadata: Metadata,
    pub created_at: Time,
    pub stdout_file: PathBuf,
    pub final_file: PathBuf,
}

/// A session of the CLI's own to go on from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub id: String,
    /// Go on in a copy, and leave the original as it is.
    #[serde(default)]
    pub fork: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    pub turn: Span,
    pub stall: Span,
    pub request: Span,
    pub keep_alive: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Worktree {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub branch: String,
    /// The commit that it started from.
    pub base: String,
    /// The checkout that it was made from.
    #[schema(value_type = String)]
    pub repository: PathBuf,
    /// Counted when the task last finished; null if that failed.
    pub changes: Option<Changes>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub files_changed: u64,
    pub insertions: u64,
    pub deletions: u64,
}

impl Spec {
    /// Whether it asks for something of a later release. Such a task is shown, but never written.
    pub fn is_from_later_release(&self) -> bool {
        self.mode == Mode::Unknown
            || self.protocol == Protocol::Unknown
            || self.has(PrivateOption::Unknown)
    }

    pub fn is_sandboxed(&self) -> bool {
        self.sandbox || self.mode == Mode::Auto
    }

    /// The directories that it works in: all of its worktree or else `cwd`, and the added ones.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        let top = self.worktree.as_ref().map_or(&self.cwd, |worktree| &worktree.path);
        [top].into_iter().chain(&self.add_dirs)
    }

    pub fn has(&self, option: PrivateOption) -> bool {
        self.private.contains(&option)
    }

    /// A reader of format 1 would run the task without these options.
    pub(super) fn format(&self) -> u32 {
        let is_plain = self.effort.is_none()
            && !self.is_sandboxed()
            && self.hosts.is_empty()
            && self.allow_tools.is_empty()
            && self.add_dirs.is_empty()
            && !self.commands
            && self.session.is_none()
            && self.private.is_empty();
        if is_plain { 1 } else { 2 }
    }

    /// The directory that the caller named: for a worktree, its counterpart in the repository.
    pub fn asked_cwd(&self) -> PathBuf {
        let Some(worktree) = &self.worktree else { return self.cwd.clone() };
        worktree.repository.join(self.cwd.strip_prefix(&worktree.path).unwrap_or(&self.cwd))
    }

    /// The few events that change what was asked.
    pub(super) fn apply(&mut self, event: &EventKind) {
        match (event, &mut self.worktree) {
            (EventKind::Message { metadata: Some(metadata), .. }, _) => {
                self.metadata = metadata.clone();
            }
            (EventKind::Changes { changes }, Some(worktree)) => worktree.changes = *changes,
            (EventKind::Settings(change), _) => change.apply_to(self),
            (EventKind::Session { session_id: None }, _) => self.session = None,
            _ => {}
        }
    }

    /// Every path that may lie in the daemon's home.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let worktree = self.worktree.iter_mut().flat_map(|it| [&mut it.path, &mut it.repository]);
        let own = [&mut self.cwd, &mut self.stdout_file, &mut self.final_file];
        own.into_iter().chain(worktree).chain(&mut self.add_dirs)
    }
}
