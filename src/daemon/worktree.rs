//! The git jobs that the daemon itself waits for.

use std::{fs::File, io::Seek, sync::Arc};

use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::{Daemon, Entry};
use crate::{
    api::{Code, Refusal},
    git::{Job, JobError},
};

impl Daemon {
    /// A task's changes, as a patch. Git is ended if the caller goes away.
    pub async fn diff(self: &Arc<Self>, entry: &Entry) -> Result<File, Refusal> {
        let worktree = entry.record().spec().worktree.clone().ok_or_else(|| {
            Code::WrongState.because("the task has no worktree; start one with `worktree: true`")
        })?;
        let mut patch = self.read(|daemon| daemon.temporary_file()).await?;
        let job =
            Job::Diff(*worktree).run::<()>(self.config.limits.git(), Some(patch.try_clone()?));
        job.await.map_err(|error| refusal(Code::Damaged, "cannot make the diff", &error))?;
        patch.rewind()?;
        Ok(patch)
    }

    /// Blocks. If git says no, the refusal has `code` and begins with `what`.
    pub(super) fn run_git<T: DeserializeOwned>(
        &self,
        job: Job,
        code: Code,
        what: &str,
    ) -> Result<T, Refusal> {
        let done = Handle::current().block_on(job.run(self.config.limits.git(), None));
        done.map_err(|error| refusal(code, what, &error))
    }
}

fn refusal(code: Code, what: &str, error: &JobError) -> Refusal {
    let code = if matches!(error, JobError::Unfinished(_)) { Code::Unavailable } else { code };
    code.because(format!("{what}: {error}"))
}
