//! Changing a task's settings.

use std::sync::Arc;

use super::{Caller, ChangeLock, Daemon, Entry};
use crate::{
    api::{Code, Patch, Refusal},
    driver::{Abilities, takes_prose},
    profile::Profile,
    store::{RecordError, TaskDir},
    task::{Command, SettingsChange, Spec, text},
};

impl Daemon {
    pub async fn patch(
        self: &Arc<Self>,
        caller: Caller,
        entry: &Arc<Entry>,
        patch: Patch,
    ) -> Result<(), Refusal> {
        let change = self.change_soon(entry).await?;
        if let Some(command) = change.run(move |it| it.patch(&caller, patch)).await? {
            entry.taken_up(command).await;
        }
        Ok(())
    }

    fn check_owner(&self, caller: &Caller, name: &str) -> Result<(), Refusal> {
        caller.may_administer()?;
        if name == Caller::MAIN || self.tokens.list()?.iter().any(|grant| grant.name == name) {
            return Ok(());
        }
        let name = text::head(name, 60);
        Err(Refusal::invalid(
            "owner",
            format!("{name:?} is no token; `subagentd token ls` lists them"),
        ))
    }
}

impl ChangeLock {
    /// The task's spec once its keeper has read what is posted.
    pub(super) fn coming_spec(&self) -> Result<Spec, Refusal> {
        let record = self.entry.record();
        let mut spec = record.spec().clone();
        if spec.is_from_later_release() {
            let why = RecordError::LaterName;
            return Err(Code::Unsupported.because(format!("the task cannot be changed: {why}")));
        }
        for (_, command) in self.entry.dir.unread(record.inbox_seen)? {
            if let Command::Settings(change) = command {
                change.apply_to(&mut spec);
            }
        }
        Ok(spec)
    }

    /// Returns the number of the command, if anything changes.
    fn patch(&self, caller: &Caller, patch: Patch) -> Result<Option<u64>, Refusal> {
        let (daemon, old) = (&self.daemon, self.coming_spec()?);
        caller.may_continue(&self.entry)?;
        patch.owner.iter().try_for_each(|name| daemon.check_owner(caller, name))?;
        let mut change = differences(patch, &old);
        if change.check.is_some() && daemon.is_racing(&old) {
            return Err(Code::WrongState
                .because("`check` judges the task's race; change it once that is over"));
        }
        if let Some(budget) = change.budget {
            let mut new = Spec { budget, ..old.clone() };
            daemon.inherit_memory_limit(&mut new);
            change.budget = Some(new.budget);
        }
        if change.owner.is_some() {
            daemon.close_account(&self.entry)?;
        }
        let reaches_agent = change.needs_new_run()
            || change.hosts.is_some()
            || change.check.is_some()
            || change.budget.is_some()
            || change.allow.is_some()
            || change.allow_tools.is_some();
        if reaches_agent {
            let profile = &daemon.installed_profile(change.agent.as_ref().unwrap_or(&old.agent))?;
            if change.agent.is_some() {
                let was_prose =
                    daemon.current_config().agents.get(&old.agent).is_none_or(takes_prose);
                changing_agent(&mut change, (&old, was_prose), profile)?;
            }
            self.check_reset(&change, profile)?;
            let mut new = old.clone();
            change.apply_to(&mut new);
            change.leaves_sandbox = old.is_sandboxed() && !new.is_sandboxed();
            if change.check.is_some() && old.from_project.check {
                caller.may_replace_projects_check()?;
            }
            caller.may_start(&new, None)?;
            daemon.check_spec(caller, &new, profile)?;
            daemon.check_sandbox(caller, &new, profile)?;
        }
        self.warn_of_lost_history(&old, &change);
        (!change.is_empty()).then(|| self.post_settings(caller, change)).transpose()
    }

    pub(super) fn warn_of_lost_history(&self, old: &Spec, change: &SettingsChange) {
        let was_attached = self.entry.dir.file(TaskDir::ATTACHED).exists();
        if change.ends_session() && (old.session.is_some() || was_attached) {
            let warning = "the new session is given only this task's own turns, not what was said in \
                           the session before them or in a terminal";
            self.warn(warning.to_owned());
        }
    }

    /// A resumed session keeps its model and its effort unless it is told others.
    fn check_reset(&self, change: &SettingsChange, profile: &Profile) -> Result<(), Refusal> {
        let record = self.entry.record();
        let has_session = record.session_to_open().is_some() || record.status().is_live();
        let keeps = has_session && change.agent.is_none() && Abilities::of_agent(profile).resumes;
        let fields = [("model", &change.model), ("effort", &change.effort)];
        match fields.into_iter().find(|(_, value)| keeps && value.as_deref() == Some("")) {
            Some((field, _)) => Err(Refusal::invalid(
                field,
                "cannot be emptied, as the CLI's session keeps the last one; name the one to use",
            )),
            None => Ok(()),
        }
    }

    /// Also keeps the index of conversations true.
    pub(super) fn post_settings(
        &self,
        caller: &Caller,
        mut change: SettingsChange,
    ) -> Result<u64, Refusal> {
        self.daemon.check_home()?;
        change.why = format!("the token {:?} asked for it", caller.name());
        let (conversation, registry) = (change.conversation.clone(), &self.daemon.registry);
        let number = self.post(&Command::Settings(Box::new(change)))?;
        match conversation {
            Some(key) if key.is_empty() => registry.close_conversation(&self.entry),
            Some(key) => registry.open_conversation(&self.entry, key, caller.name()),
            None => {}
        }
        Ok(number)
    }
}

/// Adds to `change` what follows from its new agent, whose profile this is.
pub(super) fn changing_agent(
    change: &mut SettingsChange,
    (old, was_prose): (&Spec, bool),
    profile: &Profile,
) -> Result<(), Refusal> {
    if !(was_prose && takes_prose(profile)) {
        return Err(Code::Unsupported.because(
            "`agent` cannot change to or from a shell or a terminal, which would run the \
             conversation as code; start a new task",
        ));
    }
    let usual = |protocol| Abilities::of(protocol).default_timeouts().stall;
    let (was, is) = (usual(old.protocol), usual(profile.protocol));
    change.stall_timeout = (old.timeouts.stall == was && is != was).then_some(is);
    change.protocol = Some(profile.protocol);
    Ok(())
}

/// What `patch` really changes.
fn differences(patch: Patch, spec: &Spec) -> SettingsChange {
    let agent = patch.agent.filter(|agent| *agent != spec.agent);
    // One CLI's names mean nothing to another.
    let name = |given: Option<String>, old: &Option<String>| {
        let given = given.or_else(|| agent.is_some().then(String::new));
        given.filter(|new| new != old.as_deref().unwrap_or_default())
    };
    let owner = patch.owner.filter(|owner| *owner != spec.owner);
    SettingsChange {
        model: name(patch.model, &spec.model),
        effort: name(patch.effort, &spec.effort),
        agent,
        mode: patch.mode.filter(|mode| *mode != spec.mode),
        sandbox: patch.sandbox.filter(|sandbox| *sandbox != spec.sandbox),
        hosts: patch.hosts.filter(|hosts| *hosts != spec.hosts),
        allow: patch.allow.filter(|allow| *allow != spec.allow),
        allow_tools: patch.allow_tools.filter(|tools| *tools != spec.allow_tools),
        check: patch
            .check
            .filter(|check| check.clone().into_check().as_ref() != spec.check.as_deref()),
        budget: patch.budget.map(|it| it.over(spec.budget)).filter(|it| *it != spec.budget),
        // A key is its owner's, and the new owner may use the same one for another task.
        conversation: (owner.is_some() && spec.conversation.is_some()).then(String::new),
        owner,
        ..SettingsChange::default()
    }
}
