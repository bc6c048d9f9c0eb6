//! Git as a supervised child. It can hang on a FIFO, a lock or a dead mount, so neither keeper nor
//! daemon runs it directly: a helper process does each job, under limits, and leaves nothing.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{Error, checkout};
use crate::{
    os::{self, Overdue, Supervised, TimeLimits},
    task::{Worktree, text},
};

const SUBCOMMAND: &str = "git-job";

/// Each is the function of that name in the parent module, and replies with its result.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Plan { cwd: PathBuf, path: PathBuf, branch: String },
    Create(Worktree, PathBuf),
    Diff(Worktree),
    Count(Worktree),
    Remove(Worktree),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum JobError {
    #[error("{0}")]
    Failed(String),
    /// It ran out of time or resources, so the same job may work later.
    #[error("{0}")]
    Unfinished(String),
}

impl Job {
    /// Enough for a reply, which holds a few paths or a message.
    pub const REPLY_BYTES: usize = 32 * 1024;

    /// The helper. Its stdin must be a pipe, whose closing ends it. It writes a diff to its stdout,
    /// and its reply to its stderr.
    pub fn command(&self, limits: TimeLimits) -> io::Result<Command> {
        let mut command = os::own_binary();
        os::environment::clean(&mut command);
        command.arg(SUBCOMMAND).arg(serde_json::to_string(&(self, limits))?).current_dir("/");
        Ok(command)
    }

    /// Dropping the future ends the job.
    pub async fn run<T: DeserializeOwned>(
        self,
        limits: TimeLimits,
        patch: Option<File>,
    ) -> Result<T, JobError> {
        let run = async {
            let mut command = tokio::process::Command::from(self.command(limits)?);
            command.stdin(Stdio::piped()).stdout(patch.map_or_else(Stdio::null, Stdio::from));
            let mut helper = command.stderr(Stdio::piped()).spawn()?;
            let (_leash, mut reply) = (helper.stdin.take(), Vec::with_capacity(Self::REPLY_BYTES));
            helper.wait().await?;
            // One read, of what is there: a git that cannot be killed would keep the pipe open.
            if let Some(mut stderr) = helper.stderr.take() {
                let _ = timeout(Duration::from_secs(5), stderr.read_buf(&mut reply)).await;
            }
            io::Result::Ok(reply)
        };
        let unfinished = |error| JobError::Unfinished(format!("cannot run git: {error}"));
        parse_reply(&run.await.map_err(unfinished)?)
    }

    fn worktree(&self) -> Option<&Worktree> {
        match self {
            Self::Plan { .. } => None,
            Self::Create(it, _) | Self::Diff(it) | Self::Count(it) | Self::Remove(it) => Some(it),
        }
    }

    fn work(&self) -> Result<Value, Error> {
        Ok(match self {
            Self::Plan { cwd, path, branch } => json!(super::plan(cwd, path, branch)?),
            Self::Create(worktree, cwd) => json!(super::create(worktree, cwd)?),
            Self::Diff(worktree) => {
                let out = io::stdout().as_fd().try_clone_to_owned()?;
                json!(super::diff(worktree, &out.into())?)
            }
            Self::Count(worktree) => json!(super::changes(worktree)?),
            Self::Remove(worktree) => json!(super::remove(worktree)?),
        })
    }
}

fn parse_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, JobError> {
    // If the job was done just as its time ran out, the first of the two replies is the true one.
    let first = serde_json::Deserializer::from_slice(reply).into_iter().next();
    first.and_then(Result::ok).unwrap_or_else(|| {
        let said = text::one_line(&String::from_utf8_lossy(reply), 300);
        Err(JobError::Unfinished(if said.is_empty() { "git was killed".to_owned() } else { said }))
    })
}

/// The result in what a helper wrote to its stderr.
pub fn read_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, String> {
    parse_reply(reply).map_err(|error| error.to_string())
}

/// The helper's process.
pub fn main(json: &str) -> io::Result<ExitCode> {
    let (job, limits): (Job, TimeLimits) = serde_json::from_str(json)?;
    let reply = match os::fork_supervised(limits)? {
        Supervised::Worker => job.work().map_err(|error| match &error {
            Error::Io(cause) | Error::Spawn(cause) if os::is_shortage(cause) => {
                JobError::Unfinished(error.to_string())
            }
            _ => JobError::Failed(error.to_string()),
        }),
        Supervised::Supervisor { worker, overdue } => {
            job.worktree().inspect(|worktree| checkout::remove_scratch(worktree, worker));
            Err(JobError::Unfinished(match overdue {
                None => return Ok(ExitCode::SUCCESS),
                Some(Overdue::Total) => {
                    format!("git took over {}; raise `limits.git_timeout`", limits.total)
                }
                Some(Overdue::Stalled) => format!(
                    "git did nothing for {} (`limits.git_stall_timeout`); look for a FIFO in \
                     place of a file such as .gitignore, or a mount that does not answer",
                    limits.stall
                ),
            }))
        }
    };
    io::stderr().write_all(&serde_json::to_vec(&reply)?)?;
    Ok(ExitCode::SUCCESS)
}
