//! Where a new task works, as far as git goes; and the git jobs that the daemon waits for.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::{Caller, Daemon, merge::worktree_of};
use crate::{
    api::{Code, Refusal},
    git::{self, Job, JobError},
    store::TaskDir,
    task::{Mode, Spec},
};

impl Daemon {
    /// Gives `spec` its worktree, and a `cwd` in that. Blocks.
    pub(super) fn plan_worktree(
        self: &Arc<Self>,
        caller: &Caller,
        spec: &mut Spec,
        (cwd, base): (Option<PathBuf>, Option<&str>),
    ) -> Result<(), Refusal> {
        let needs_cwd = || Refusal::invalid("worktree", "needs a `cwd` inside a git repository");
        let (cwd, path) =
            (cwd.ok_or_else(needs_cwd)?, self.home.task(spec.task_id).file(TaskDir::WORKSPACE));
        // In a directory of its own, the branch can be made writable and no other with it.
        let end = if spec.is_sandboxed() { "/work" } else { "" };
        let branch = format!("subagentd/{}{end}", spec.task_id.short());
        let (base, onto) = match base.map(|base| (base, base.strip_prefix("task:"))) {
            Some((_, Some(id))) => {
                self.base_on(caller, id, spec).map(|(commit, onto)| (Some(commit), Some(onto)))?
            }
            Some((name, None))
                if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) =>
            {
                return Err(Refusal::invalid("base", "must be a branch, a commit, or task:ID"));
            }
            named => (named.map(|(name, _)| name.to_owned()), None),
        };
        // Only a branch of the user's own is known to hold nothing that a task has left unread.
        let is_named = base.is_some();
        let job = Job::Plan { cwd, path, branch, base: base.clone() };
        let git::Plan { mut worktree, cwd } =
            self.run_git(job, Code::InvalidValue, "`worktree` cannot be made")?;
        caller.may_branch_from(&worktree.repository)?;
        let is_users =
            |it: &String| !it.starts_with("subagentd") && (!is_named || base.as_ref() == Some(it));
        let is_users = worktree.onto.as_ref().map_or(!is_named, is_users);
        spec.on_agents_work = !is_users || worktree.repository.starts_with(self.home.path());
        worktree.onto = onto.unwrap_or(worktree.onto);
        (spec.cwd, spec.worktree) = (cwd, Some(Box::new(worktree)));
        Ok(())
    }

    /// As [`Self::work_of`]. If that task is still at work, `spec` is made to wait for it, and has
    /// its base until then. Blocks.
    fn base_on(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        spec: &mut Spec,
    ) -> Result<(String, Option<String>), Refusal> {
        let entry = self.find(caller, id).map_err(wrong_base)?;
        if entry.peek(|it| it.status().is_done()) && !spec.after.contains(&entry.id) {
            return self.work_of(caller, id);
        }
        caller.may_continue(&entry).map_err(wrong_base)?;
        let worktree = worktree_of(&entry.record()).map_err(wrong_base)?.clone();
        spec.base_task = Some(entry.id);
        spec.after.retain(|other| *other != entry.id);
        spec.after.push(entry.id);
        Ok((worktree.base, worktree.onto))
    }

    /// Commits another task's work. Also returns the branch that it is meant for. Blocks.
    pub(super) fn work_of(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
    ) -> Result<(String, Option<String>), Refusal> {
        let entry = self.find(caller, id).map_err(wrong_base)?;
        let _held =
            Handle::current().block_on(self.hold_finished(caller, &entry)).map_err(wrong_base)?;
        let worktree = worktree_of(&entry.record()).map_err(wrong_base)?.clone();
        let (onto, job) = (worktree.onto.clone(), Job::Commit(worktree, entry.commit_message()));
        Ok((self.run_git(job, Code::InvalidValue, "`base` cannot be used")?, onto))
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

fn wrong_base(refusal: Refusal) -> Refusal {
    Refusal::invalid("base", format_args!("is wrong: {refusal}"))
}

/// The checkout in which a task with no worktree would make its changes. Blocks.
pub(super) fn checkout_around(cwd: &Path, mode: Mode) -> Option<PathBuf> {
    let top =
        cwd.ancestors().find(|dir| dir.join(".git").exists()).filter(|_| mode != Mode::ReadOnly)?;
    // A repository of dotfiles would have us read the whole home.
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    home.is_none_or(|home| !home.starts_with(top)).then(|| top.to_owned())
}

pub(super) fn refusal(code: Code, what: &str, error: &JobError) -> Refusal {
    let code = if matches!(error, JobError::Unfinished(_)) { Code::Unavailable } else { code };
    code.because(format!("{what}: {error}"))
}
