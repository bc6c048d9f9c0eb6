//! A task's own git worktree and branch: making it, showing its changes, and putting it away.
//!
//! Every function blocks on the user's own `git`, so each runs as a [`Job`] in a helper process.
//! None runs a program that a repository names, and none writes to an index that the user or the
//! agent has.

mod checkout;
mod command;
mod job;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub use checkout::Linked;
use fs_err as fs;
pub use job::{Job, JobError, main, read_reply};
use serde::{Deserialize, Serialize};

use self::{
    checkout::Checkout,
    command::{Git, records},
};
use crate::{
    os,
    task::{Changes, Worktree},
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot run `git`: {0}; install it, or start the task without `worktree`")]
    NoGit(io::Error),
    #[error("cannot run `git`: {0}")]
    Spawn(io::Error),
    #[error(
        "{} is not in a git repository; set `cwd` to one, or start the task without `worktree`",
        .0.display()
    )]
    NoRepository(PathBuf),
    #[error("the repository at {} has no commit yet; commit something first", .0.display())]
    NoCommit(PathBuf),
    #[error(
        "the repository at {0} no longer knows the worktree {1}; if either has moved, run \
         `git worktree repair {1}` in the repository, or else delete the worktree by hand to give \
         its work up",
        repository.display(), path.display()
    )]
    Orphaned { repository: PathBuf, path: PathBuf },
    #[error("this is a copy of the worktree {}, which the original home uses", .0.display())]
    Copied(PathBuf),
    #[error("`git {command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    fn spawn(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound {
            Self::NoGit(error)
        } else {
            Self::Spawn(error)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub worktree: Worktree,
    /// Where the task runs: the directory in the worktree that answers to the one asked for.
    pub cwd: PathBuf,
}

/// Decides on a worktree at `path` from the `HEAD` of `cwd`'s repository. Writes nothing.
fn plan(cwd: &Path, path: &Path, branch: &str) -> Result<Plan, Error> {
    let git = Git::within(cwd);
    let repository = git.path(&["rev-parse", "--show-toplevel"]).map_err(|error| match error {
        Error::Failed { message, .. }
            if message.contains("not a git repository") || message.contains("a work tree") =>
        {
            Error::NoRepository(cwd.to_owned())
        }
        error => error,
    })?;
    let base = git.commit("HEAD")?.ok_or_else(|| Error::NoCommit(repository.clone()))?;
    let real = fs::canonicalize(cwd)?;
    let below = real.strip_prefix(&repository).map_err(|_| Error::NoRepository(cwd.to_owned()))?;
    let (path, branch) = (path.to_owned(), branch.to_owned());
    Ok(Plan {
        cwd: path.iter().chain(below).collect(),
        worktree: Worktree { path, branch, base, repository, changes: None },
    })
}

/// Makes the worktree and `cwd` unless they are there. Returns warnings for the task.
fn create(worktree: &Worktree, cwd: &Path) -> Result<Vec<String>, Error> {
    let mut warnings = Vec::new();
    let found = Checkout::find(worktree)?;
    if !found.as_ref().is_some_and(Checkout::is_whole) {
        if let Some(remains) = found {
            os::remove_tree(&worktree.path)?;
            remains.unregister()?;
        }
        Checkout::add(worktree)?;
        warnings = left_behind(worktree)?;
    }
    fs::create_dir_all(cwd)?;
    Ok(warnings)
}

/// What the user's checkout has and a new worktree lacks.
fn left_behind(worktree: &Worktree) -> Result<Vec<String>, Error> {
    let git = Git::within(&worktree.repository).without_filters()?;
    let status = git.run(&["status", "--porcelain", "-unormal", "--ignore-submodules=dirty"])?;
    let uncommitted = format!(
        "{} has uncommitted changes, which the worktree does not have",
        worktree.repository.display()
    );
    let warnings = [
        (!status.is_empty(), uncommitted.as_str()),
        (
            worktree.path.join(".gitmodules").exists(),
            "the worktree's submodules are empty until `git submodule update --init` is run in it",
        ),
        (
            has_filters(&worktree.path)?,
            "git's filters are off for this worktree: Git LFS files are pointers and git-crypt \
             files are encrypted; such a file that the task leaves uncommitted goes into the diff, \
             and onto the branch when the task is deleted, as it is: whole and not encrypted",
        ),
    ];
    Ok(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect())
}

/// Whether a filter applies to a file of a new worktree, or would to one that the task adds.
fn has_filters(path: &Path) -> Result<bool, Error> {
    let git = Git::within(path);
    let files: Vec<_> = records(&git.run(&["ls-files", "-z"])?).map(<[u8]>::to_vec).collect();
    let answers = git.run_on(&["check-attr", "filter"], &files)?;
    // Each answer is a path, the attribute and its value.
    let mut values = answers.split(|byte| *byte == 0).skip(2).step_by(3);
    let rule = ["grep", "-qE", "^[^#]*[[:space:]]filter=", "--", ":(glob)**/.gitattributes"];
    Ok(values.any(|value| !matches!(value, b"unspecified" | b"unset")) || git.ask(&rule)?.is_some())
}

/// Writes all changes since `base`, committed or not, as a patch that `git apply` takes.
fn diff(worktree: &Worktree, out: &File) -> Result<(), Error> {
    let Some(checkout) = made(worktree)? else { return Ok(()) };
    checkout.preview(u64::MAX)?.git.run_into(&comparison(worktree, "--binary"), out)
}

/// A larger file counts as changed, with no lines: git would take long to read it.
const LARGEST_COUNTED: u64 = 16 * 1024 * 1024;

fn changes(worktree: &Worktree) -> Result<Changes, Error> {
    let Some(checkout) = made(worktree)? else { return Ok(Changes::default()) };
    let counts = checkout.preview(LARGEST_COUNTED)?.git.text(&comparison(worktree, "--numstat"))?;
    Ok(counts.lines().fold(Changes::default(), |sum, line| {
        // A binary file has `-` for both.
        let count = |column| line.split('\t').nth(column).and_then(|n| n.parse().ok()).unwrap_or(0);
        Changes {
            files_changed: sum.files_changed + 1,
            insertions: sum.insertions + count(0),
            deletions: sum.deletions + count(1),
        }
    }))
}

/// Plumbing, so that the user's taste in diffs (prefixes, colour, context) does not apply.
fn comparison<'a>(worktree: &'a Worktree, format: &'a str) -> [&'a str; 8] {
    let base = &worktree.base;
    ["diff-index", "--cached", "--no-ext-diff", "--no-textconv", "-M", format, base, "--"]
}

/// `None` until the worktree is whole.
fn made(worktree: &Worktree) -> Result<Option<Checkout<'_>>, Error> {
    match Checkout::find(worktree)? {
        Some(checkout) => Ok(Some(checkout).filter(Checkout::is_whole)),
        None => checkout::ensure_vacant(worktree).map(|()| None),
    }
}

/// Puts all the work on the branch, then removes the worktree. The branch goes too if it holds
/// nothing new. After an error, no work has been lost and the call can be repeated.
fn remove(worktree: &Worktree) -> Result<(), Error> {
    let saved = worktree.path.with_extension("saved");
    if let Some(checkout) = Checkout::find(worktree)? {
        checkout.save()?;
        // First, so that a half-removed directory is never taken for the agent's deletions.
        checkout.unregister()?;
        // Nor for work that has lost its repository. On a full disk it is removed where it is.
        let _ = fs::rename(&worktree.path, &saved);
    } else if checkout::original_of(worktree).is_none() {
        checkout::ensure_vacant(worktree)?;
    }
    Ok(os::remove_tree(&saved).and_then(|()| os::remove_tree(&worktree.path))?)
}
