//! One policy for every CLI: what runs, what is asked and what is denied.

use std::path::{Path, PathBuf};

use crate::task::{Mode, Operation};

/// Everything that a verdict depends on, but for the file system.
#[derive(Debug, Clone)]
pub struct Policy {
    pub mode: Mode,
    pub cwd: PathBuf,
    /// The user's home directory, for `~`.
    pub user_home: Option<PathBuf>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    /// The daemon's home and config: denied in every mode.
    pub protected: Vec<PathBuf>,
    /// The task's own workspace, which is exempt from `protected`.
    pub workspace: PathBuf,
    /// The task's attachments and the tool index: readable in every mode.
    pub readable: Vec<PathBuf>,
    /// Names of the CLIs' own configuration within a project, such as `.claude`.
    pub config_paths: Vec<String>,
}

/// The policy's only view of the disk, so that tests can supply one.
pub trait Files {
    /// Where a symbolic link points; `None` for anything else.
    fn read_link(&self, path: &Path) -> Option<PathBuf>;
    /// The names in a directory, for globs; empty for anything else.
    fn list(&self, dir: &Path) -> Vec<std::ffi::OsString>;
}

/// A verdict and its reason, in words for the agent and the caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow(String),
    Ask(String),
    Deny(String),
}

impl Policy {
    pub fn judge(&self, _operation: &Operation, _files: &dyn Files) -> Verdict {
        match self.mode {
            Mode::Full => Verdict::Allow("mode full runs everything".to_owned()),
            Mode::ReadOnly => Verdict::Deny("mode read-only".to_owned()),
            Mode::Ask | Mode::Edit => Verdict::Ask("it is not known to be safe".to_owned()),
        }
    }
}
