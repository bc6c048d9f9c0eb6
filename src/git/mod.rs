//! A task's own git worktree and branch: making it, showing its changes, merging them, and putting
//! it away.
//!
//! Every function blocks on the user's own `git`, so each runs as a [`Job`] in a helper process.
//! None runs a hook, or any program that the repository did not name before the agent began.

mod changes;
mod checkout;
mod command;
mod commit;
mod copy;
mod create;
mod job;
mod landing;
mod merge;
mod notes;
mod push;
mod save;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf};

pub use changes::Subject;
pub use checkout::Linked;
pub use create::{Extras, Plan};
pub use job::{Job, JobError, await_reply, main, read_reply};
pub use landing::Landed;
pub use merge::{Built, Merge};
pub use push::Push;

#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    #[error("{0}")]
    Refused(String),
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
