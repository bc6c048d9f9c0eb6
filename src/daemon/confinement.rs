//! What the daemon does for the sandbox: refusing a task that could not have one, and knowing a
//! call that comes out of one.

use std::{path::Path, sync::atomic::Ordering};

use fs_err as fs;
use subtle::ConstantTimeEq;

use super::{Caller, Daemon};
use crate::{
    api::{Code, Refusal},
    os,
    profile::Profile,
    sandbox::{self, Rules, gate},
    store::TaskDir,
    task::Spec,
};

impl Daemon {
    /// Blocks.
    pub(super) fn check_sandbox(
        &self,
        caller: &Caller,
        spec: &Spec,
        profile: &Profile,
    ) -> Result<(), Refusal> {
        if !spec.is_sandboxed() {
            return Ok(());
        }
        let dir = self.home.task(spec.task_id);
        let is_first_run = !Path::exists(&dir.file(TaskDir::SANDBOX));
        if spec.session.is_some() && is_first_run && profile.sandbox.sessions.is_empty() {
            return Err(Code::Unsupported.because(format!(
                "agent {:?} cannot take a `session` into the sandbox, as it keeps all of them in \
                 one store; start a new one",
                spec.agent
            )));
        }
        let rules = Rules::new(&self.current_config(), spec.project.as_deref());
        let unfit = |error| Refusal::invalid("cwd", format!("cannot be confined: {error}"));
        if let Some(parent) = caller.confinement()
            && let Some(path) = sandbox::protected_for_parent(
                &rules,
                &self.home.task(parent.id()),
                parent.spec(),
                spec,
            )
            .map_err(unfit)?
        {
            let shown = path.display();
            return Err(Code::Forbidden.because(format!(
                "a sandboxed task may not hand on {shown}, which it cannot write"
            )));
        }
        sandbox::check(&rules, &dir, spec).map_err(unfit)?;
        self.try_sandbox()
    }

    /// Blocks.
    pub fn try_sandbox(&self) -> Result<(), Refusal> {
        if !self.sandbox_works.load(Ordering::Relaxed) {
            sandbox::probe(&self.home.staging()).map_err(|error| {
                match os::is_shortage(&error) || os::is_storage_full(&error) {
                    true => error.into(),
                    false => {
                        Code::Unsupported.because(format!("the sandbox cannot be made: {error}"))
                    }
                }
            })?;
            self.sandbox_works.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// For the token of a task's gate: its owner, held to what that task may do. Blocks.
    pub(super) fn confined_caller(&self, token: &str) -> Result<Option<Caller>, Refusal> {
        let entry = gate::task_of_token(token).and_then(|id| self.registry.get(id));
        let is_its_own = |dir: &TaskDir| {
            fs::read(dir.file(TaskDir::SANDBOX_TOKEN))
                .is_ok_and(|it| it.ct_eq(token.as_bytes()).into())
        };
        let Some(entry) = entry.filter(|entry| is_its_own(&entry.dir)) else { return Ok(None) };
        // Ours may not yet have the rule or the setting that the task is acting on.
        let record = entry.dir.read_record().map_err(std::io::Error::from)?;
        let owner = self.tokens.caller_named(&record.spec().owner)?;
        Ok(owner.map(|it| it.confined_to(record.into())))
    }
}
