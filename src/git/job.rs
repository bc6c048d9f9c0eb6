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

use super::{
    Error, Extras, Merge, Push, Subject,
    changes::InPlace,
    create,
    landing::{self, Landing},
    save, snapshot,
};
use crate::{
    os::{self, Overdue, Supervised, TimeLimits},
    task::{Prepared, Record, ScriptState, Worktree, text},
};

const SUBCOMMAND: &str = "git-job";

/// See [`Job::work`] for what each does, and replies with.
#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Plan {
        cwd: PathBuf,
        path: PathBuf,
        branch: String,
        base: Option<String>,
    },
    Create(Worktree, PathBuf, Extras),
    Baseline(InPlace),
    /// With the patterns of protected files.
    Count(Subject, Vec<String>),
    Diff(Subject, Option<String>),
    Files(Subject),
    /// With the message.
    Commit(Worktree, String),
    Build(Merge),
    /// These two have the file for the landing's intent.
    Land(Landing, PathBuf),
    Recover(PathBuf),
    Push(Push),
    Discard(Worktree),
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

    /// What comes before the agent, if the task is in a repository.
    pub fn to_prepare(record: &Record) -> Option<Self> {
        let (spec, is_set_up) = (record.spec(), record.state().setup == Some(ScriptState::Passed));
        let extras = Extras { copy: spec.copy.clone(), is_set_up, ..Extras::default() };
        Subject::of(spec, false).map(|subject| match subject {
            Subject::Worktree(worktree) => Self::Create(worktree, spec.cwd.clone(), extras),
            Subject::InPlace(in_place) => Self::Baseline(in_place),
        })
    }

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
            command.stdout(patch.map_or_else(Stdio::null, Stdio::from));
            await_reply(command).await
        };
        let unfinished = |error| JobError::Unfinished(format!("cannot run git: {error}"));
        parse_reply(&run.await.map_err(unfinished)?)
    }

    fn work(&self) -> Result<Value, Error> {
        let stdout = || io::stdout().as_fd().try_clone_to_owned().map(File::from);
        Ok(match self {
            Self::Plan { cwd, path, branch, base } => {
                json!(create::plan(cwd, path, branch, base.as_deref())?)
            }
            Self::Create(worktree, cwd, extras) => json!(create::create(worktree, cwd, extras)?),
            Self::Baseline(in_place) => {
                json!(in_place.take_baseline().map(|()| Prepared::default())?)
            }
            Self::Count(subject, protect) => json!(subject.count(protect)?),
            Self::Diff(subject, path) => json!(subject.diff(path.as_deref(), &stdout()?)?),
            Self::Files(subject) => {
                json!(
                    stdout()?
                        .write_all(json!({"files": subject.files()?}).to_string().as_bytes())?
                )
            }
            Self::Commit(worktree, message) => json!(save::commit(worktree, message, &[])?),
            Self::Build(merge) => json!(merge.build()?),
            Self::Land(landing, intent) => json!(landing.land(intent)?),
            Self::Recover(intent) => json!(landing::recover(intent)?),
            Self::Push(push) => json!(push.run()?),
            Self::Discard(worktree) => json!(create::discard(worktree)?),
            Self::Remove(worktree) => json!(save::remove(worktree)?),
        })
    }

    /// Clears away what the process `worker` has left, if it was killed.
    fn clear_up(&self, worker: u32) {
        let beside = match self {
            Self::Count(it, _) | Self::Diff(it, _) | Self::Files(it) => it.beside(),
            Self::Baseline(in_place) => in_place.store.with_file_name(""),
            Self::Commit(worktree, _)
            | Self::Remove(worktree)
            | Self::Build(Merge { worktree, .. })
            | Self::Push(Push { worktree, .. }) => worktree.path.with_file_name(""),
            // If this fails too, the next merge or the next daemon does it.
            Self::Land(_, intent) => return drop(landing::recover(intent)),
            Self::Plan { .. } | Self::Create(..) | Self::Recover(_) | Self::Discard(_) => return,
        };
        snapshot::remove_scratch(&beside, worker);
    }
}

/// Runs a helper, and returns what it has written to its stderr. Dropping the future ends it.
pub async fn await_reply(mut command: tokio::process::Command) -> io::Result<Vec<u8>> {
    let mut helper = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (_leash, mut reply) = (helper.stdin.take(), Vec::with_capacity(Job::REPLY_BYTES));
    helper.wait().await?;
    // One read, of what is there: a process that cannot be killed would keep the pipe open.
    if let Some(mut stderr) = helper.stderr.take() {
        let _ = timeout(Duration::from_secs(5), stderr.read_buf(&mut reply)).await;
    }
    Ok(reply)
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
            job.clear_up(worker);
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
