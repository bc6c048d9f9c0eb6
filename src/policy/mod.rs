//! One policy for every CLI: what runs, what is asked and what is denied.
//!
//! An operation is first given a [`Class`], which does not depend on the mode; a script gets the
//! worst class of its parts. One table then turns mode and class into a verdict. Whatever is not
//! understood is [`Class::Other`], so the user is asked and nothing is written unasked.
//! Nothing here runs a program or reads a clock, and the work on any input is bounded.

mod awk;
mod denied;
mod disk;
mod parser;
mod paths;
mod prefixes;
mod readers;
mod script;
mod substitutions;
mod syntax;
#[cfg(test)]
mod tests;
mod word;
mod wrappers;

use std::path::{Path, PathBuf};

use self::paths::{Access, PathResolver};
pub use disk::Disk;
pub use prefixes::usual_prefix;

use crate::task::{Mode, Operation, text};

/// Everything that a verdict depends on, except the file system.
#[derive(Debug, Clone)]
pub struct Policy {
    pub mode: Mode,
    pub cwd: PathBuf,
    /// More directories that count as `cwd` does.
    pub add_dirs: Vec<PathBuf>,
    /// The user's home directory, for `~`.
    pub user_home: Option<PathBuf>,
    pub allow: Vec<String>,
    /// Names of other tools, with `*`.
    pub allow_tools: Vec<String>,
    pub deny: Vec<String>,
    /// The daemon's home, then its config: denied in every mode.
    pub protected: Vec<PathBuf>,
    /// The task's own workspace, which is exempt from `protected`.
    pub workspace: PathBuf,
    /// So is the directory for its artifacts.
    pub artifacts: Option<PathBuf>,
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
    pub fn judge(&self, operation: &Operation, files: &dyn Files) -> Verdict {
        let resolver = PathResolver::new(self, files);
        let Finding { class, reason } = match operation {
            Operation::Command { script, dir } => {
                script::judge(&resolver, script, dir.as_deref(), false).0
            }
            Operation::Unsandboxed { script, dir } => {
                script::judge(&resolver, script, dir.as_deref(), true).0
            }
            Operation::Read(paths) => resolver.judge_all(paths, Access::Search),
            Operation::Edit(paths) => resolver.judge_all(paths, Access::Edit),
            Operation::Tool(name) if self.allow_tools.iter().any(|it| matches(it, name)) => {
                Finding::new(Class::Read, "the tool is in `allow_tools`")
            }
            Operation::Tool(_) | Operation::Other => {
                Finding::other("it is not a read, an edit or a command")
            }
        };
        match (self.mode, class) {
            (_, Class::Forbidden) => Verdict::Deny(reason),
            (Mode::Full, _) => Verdict::Allow("mode full runs all that is not denied".to_owned()),
            (Mode::Auto, _) => Verdict::Allow("it runs inside the sandbox".to_owned()),
            (_, Class::Read)
            | (Mode::Ask | Mode::Edit, Class::Listed)
            | (Mode::Edit, Class::Edit) => Verdict::Allow(reason),
            (Mode::ReadOnly | Mode::Unknown, _) => {
                Verdict::Deny(format!("the task is read-only, and {reason}"))
            }
            (Mode::Ask, Class::Edit) | (Mode::Ask | Mode::Edit, Class::Other) => {
                Verdict::Ask(reason)
            }
        }
    }

    /// Entries for the allow list with which `operation` would run unasked, if a few would do.
    pub fn suggest(&self, operation: &Operation, files: &dyn Files) -> Vec<String> {
        let (Operation::Command { script, dir } | Operation::Unsandboxed { script, dir }) =
            operation
        else {
            return Vec::new();
        };
        let unsandboxed = matches!(operation, Operation::Unsandboxed { .. });
        let resolver = PathResolver::new(self, files);
        let (_, prefixes) = script::judge(&resolver, script, dir.as_deref(), unsandboxed);
        let widened = Self { allow: [&self.allow[..], &prefixes].concat(), ..self.clone() };
        let helps =
            !prefixes.is_empty() && matches!(widened.judge(operation, files), Verdict::Allow(_));
        if helps { prefixes } else { Vec::new() }
    }
}

/// The kinds of operation, from the most harmless to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Read,
    /// On the user's allow list.
    Listed,
    Edit,
    Other,
    Forbidden,
}

#[derive(Debug, Clone)]
struct Finding {
    class: Class,
    reason: String,
}

impl Finding {
    fn new(class: Class, reason: impl Into<String>) -> Self {
        Self { class, reason: reason.into() }
    }

    fn read() -> Self {
        Self::new(Class::Read, "it only reads, within the working directory")
    }

    fn other(reason: impl Into<String>) -> Self {
        Self::new(Class::Other, reason)
    }

    /// The finding with the worse class; `self` if the classes are equal.
    fn worse(self, other: Self) -> Self {
        if other.class > self.class { other } else { self }
    }
}

/// Only `*` is special in `pattern`.
pub fn matches(pattern: &str, name: &str) -> bool {
    let literals: Vec<_> = pattern.split('*').map(glob::Pattern::escape).collect();
    glob::Pattern::new(&literals.join("*")).is_ok_and(|pattern| pattern.matches(name))
}

/// Shortens and quotes an agent's text for use in a reason.
fn quote(words: &str) -> String {
    format!("`{}`", text::one_line(words, 80))
}

/// Whether `word` is in a list that is written with spaces between its entries.
fn in_list(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}
