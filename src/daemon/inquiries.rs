//! Asking a CLI for its sessions and its models.

use std::{path::Path, sync::Arc};

use tokio::runtime::Handle;

use super::{Caller, Daemon, plan::resolve_dir};
use crate::{
    api::{Code, Model, Refusal, Session},
    driver::Capabilities,
    inquiry,
    profile::Profile,
    task::{Failure, Problem},
};

impl Daemon {
    pub async fn sessions(
        self: &Arc<Self>,
        caller: Caller,
        agent: String,
        cwd: String,
    ) -> Result<Vec<Session>, Refusal> {
        let _turn = self.inquiries.enter(&agent).await;
        self.blocking(move |it| it.list_sessions(&caller, &agent, &resolve_dir("cwd", &cwd)?)).await
    }

    /// Leaves out the sessions of tasks that the caller may not see. Blocks.
    pub(super) fn list_sessions(
        &self,
        caller: &Caller,
        agent: &str,
        cwd: &Path,
    ) -> Result<Vec<Session>, Refusal> {
        let profile =
            self.able_to(caller, agent, "listing its sessions", |can| can.list_sessions)?;
        caller.may_inquire_in(cwd)?;
        let listed = Handle::current().block_on(inquiry::sessions(&profile, cwd));
        let mut sessions = listed.map_err(|failure| failed(agent, failure))?;
        sessions.retain(|Session { id, .. }| {
            let tasks = self.tasks_with_session(id, |record| record.state().has_had_session(id));
            tasks.iter().all(|task| caller.sees(task))
        });
        Ok(sessions)
    }

    /// With `cwd`, that project's settings count too.
    pub async fn models(
        self: &Arc<Self>,
        caller: Caller,
        agent: String,
        cwd: Option<String>,
    ) -> Result<Vec<Model>, Refusal> {
        let _turn = self.inquiries.enter(&agent).await;
        let list = move |daemon: &Arc<Self>| {
            let profile =
                daemon.able_to(&caller, &agent, "listing its models", |can| can.list_models)?;
            let cwd = cwd.map(|cwd| resolve_dir("cwd", &cwd)).transpose()?;
            // A project's settings can make the CLI run programs.
            cwd.iter().try_for_each(|cwd| caller.may_inquire_in(cwd))?;
            let cwd = cwd.unwrap_or_else(|| daemon.home.staging());
            let listed = Handle::current().block_on(inquiry::models(&profile, &cwd));
            listed.map_err(|failure| failed(&agent, failure))
        };
        self.blocking(list).await
    }

    fn able_to(
        &self,
        caller: &Caller,
        agent: &str,
        what: &str,
        can: fn(&Capabilities) -> bool,
    ) -> Result<Profile, Refusal> {
        let profile = self.installed_profile(agent)?;
        caller.may_use_agent(agent)?;
        self.require(caller, (agent, &profile), what, can).map(|()| profile)
    }
}

fn failed(agent: &str, failure: Failure) -> Refusal {
    let Problem { message, hint, .. } = failure.problem;
    Code::AgentFailed.because(format!("agent {agent:?} could not be asked: {message}; {hint}"))
}
