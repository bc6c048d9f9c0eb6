//! From a start's options to a task's spec: the defaults, the checks and the caller's rights.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Caller, Daemon, Identity, options, projects::Defaults, supervise::SHARED_DIRECTORY,
    worktree::checkout_around,
};
use crate::{
    api::{Code, Refusal, Start},
    config,
    driver::{Abilities, takes_prose},
    profile::Profile,
    store::TaskDir,
    task::{Budget, CheckOption, Metadata, Mode, PrivateOptions, Record, Spec, Timeouts, text},
};

const SCRATCH: &str =
    "no `cwd` was given, so the task works in a scratch directory that is deleted with it";
const LATE_REPORTS: &str = "the agent reports its spending only when a turn ends, so a turn can go \
    over the `budget`; give it a `timeout` too";
const UNCONFINED: &str =
    "`hosts` limits nothing, as the task has no sandbox; use the mode `auto`, or `sandbox: true`";

impl Daemon {
    /// Decides everything about a new task, and writes nothing. Blocks.
    pub(super) fn plan(
        self: &Arc<Self>,
        caller: &Caller,
        (start, private): (&Start, &PrivateOptions),
        Defaults { usual, from_project, budget, has_projects_fallback, warning }: Defaults,
        Identity { task_id, created_at, conversation }: Identity,
    ) -> Result<Record, Refusal> {
        let (agent, profile) = self.choose_agent(caller, start.agent.as_deref())?;
        let profile = &profile;
        let (has_worktree, has_turns) =
            (start.worktree == Some(true), !Abilities::of_agent(profile).on_terminal());
        let check = start.check.clone().filter(|_| has_turns || !from_project.check);
        let (mode, is_confined) =
            start.mode.map_or_else(|| usual.for_agent(caller, profile), |it| (it, false));
        // A narrower mode must not take the project's check out of the sandbox.
        let is_checked =
            from_project.check && check.is_some() && [Mode::Ask, Mode::Edit].contains(&mode);
        let is_confined =
            is_confined || is_checked && (usual.is_auto() || !caller.may_run_anything());
        self.check_metadata(start.metadata.as_ref())?;
        let parent = start.parent.as_deref().map(|id| self.check_parent(caller, id)).transpose()?;
        let cwd = start.cwd.as_deref().map(|cwd| resolve_dir("cwd", cwd)).transpose()?;

        // A script calls no model, so a project's limits on that are not meant for it.
        let budget = if profile.script {
            Budget { memory: budget.memory, ..Budget::default() }
        } else {
            budget
        };

        let dir = self.home.task(task_id);
        let usual = Abilities::of(profile.protocol).default_timeouts();
        let mut spec = Spec {
            task_id,
            title: text::one_line(&start.prompt, 80),
            agent,
            protocol: profile.protocol,
            cwd: cwd.clone().unwrap_or_else(|| dir.file(TaskDir::WORKSPACE)),
            mode,
            sandbox: start.sandbox.unwrap_or(is_confined || caller.is_sandboxed()),
            hosts: start.hosts.clone().unwrap_or_default(),
            project: start.project.clone(),
            model: start.model.clone(),
            effort: start.effort.clone(),
            allow: start.allow.clone().unwrap_or_default(),
            allow_tools: start.allow_tools.clone().unwrap_or_default(),
            add_dirs: resolve_added(start)?,
            commands: start.commands == Some(true),
            session: start.session.clone().map(Box::new),
            private: private.given(),
            timeouts: Timeouts {
                turn: start.timeout.unwrap_or(usual.turn),
                stall: start.stall_timeout.unwrap_or(usual.stall),
                request: start.request_timeout.unwrap_or(usual.request),
                keep_alive: start.keep_alive.unwrap_or(usual.keep_alive),
            },
            owner: caller.name().to_owned(),
            conversation,
            parent: parent.as_ref().map(|parent| parent.id()),
            depth: parent.map_or(0, |parent| parent.spec().depth + 1),
            worktree: None,
            in_place: cwd
                .as_deref()
                .filter(|_| !has_worktree)
                .and_then(|cwd| checkout_around(cwd, mode)),
            on_agents_work: false,
            copy: start.copy.clone().unwrap_or_default(),
            setup: start.setup.clone().filter(|script| !script.trim().is_empty()),
            check: check.and_then(CheckOption::into_check).map(Box::new),
            from_project,
            artifacts: start.artifacts == Some(true),
            budget: start.budget.map_or(budget, |own| own.over(budget)),
            fallback: Vec::new(),
            daily_cost: caller.grant().daily_cost,
            on_limit: start.on_limit.unwrap_or_default(),
            after: self.plan_after(caller, start.after.as_deref().unwrap_or_default())?,
            start_at: start.start_at,
            base_task: None,
            race: None,
            metadata: start.metadata.clone().unwrap_or_default(),
            created_at,
            stdout_file: dir.file(TaskDir::STDOUT),
            final_file: dir.file(TaskDir::FINAL),
        };
        self.inherit_memory_limit(&mut spec);
        self.check_spec(caller, &spec, profile)?;
        caller.may_start(&spec, cwd.as_deref()).map_err(|refusal| match &spec.project {
            Some(name) => refusal
                .code
                .because(format!("{refusal} (the options of the project {name:?} count as given)")),
            None => refusal,
        })?;
        options::check_private(private)?;
        match has_worktree {
            true => self.plan_worktree(caller, &mut spec, (cwd, start.base.as_deref()))?,
            false => check_in_place(&spec, start)?,
        }
        self.check_sandbox(caller, &spec, profile)?;
        let fallback = (start.fallback.as_deref().unwrap_or_default(), has_projects_fallback);
        let mut warnings = self.plan_fallback(caller, &mut spec, fallback)?;
        warnings.extend(warning);
        if !spec.hosts.is_empty() && !spec.is_sandboxed() {
            warnings.push(UNCONFINED.to_owned());
        }
        if spec.budget.ceilings().next().is_some()
            && !Abilities::of_agent(profile).reports_each_call
        {
            warnings.push(LATE_REPORTS.to_owned());
        }
        if start.cwd.is_none() {
            warnings.push(SCRATCH.to_owned());
        }
        if !self.sharing_directory(&spec).is_empty() {
            warnings.push(SHARED_DIRECTORY.to_owned());
        }
        Ok(Record::new(spec, profile.command.clone(), warnings))
    }

    /// The agent that a start without one gets. Blocks.
    pub fn default_agent(&self) -> Option<String> {
        let config = self.current_config();
        config.default_agent.clone().or_else(|| {
            let mut coding = config.profiles().filter(|(_, profile)| takes_prose(profile));
            Some(coding.find(|(_, profile)| profile.locate().is_some())?.0.to_owned())
        })
    }

    fn choose_agent(
        &self,
        caller: &Caller,
        asked: Option<&str>,
    ) -> Result<(String, Profile), Refusal> {
        let (granted, config) = (&caller.grant().agents, self.current_config());
        let default = || {
            let usual = self.default_agent().filter(|name| caller.may_use_agent(name).is_ok());
            let is_coding = |name: &&String| config.agents.get(*name).is_some_and(takes_prose);
            usual.or_else(|| granted.iter().find(is_coding).cloned())
        };
        let name = asked.map(str::to_owned).or_else(default).ok_or_else(|| {
            Code::AgentMissing.because(
                "`agent` is not given and no coding CLI is installed; install one (`subagentd doctor` \
                 says how), or pass \"agent\": \"shell\" to run a bash script",
            )
        })?;
        self.installed_profile(&name).map(|profile| (name, profile))
    }

    /// Blocks.
    pub(super) fn installed_profile(&self, name: &str) -> Result<Profile, Refusal> {
        let config = self.current_config();
        let profile = config.agents.get(name).ok_or_else(|| {
            let known: Vec<_> = config.profiles().map(|(name, _)| name).collect();
            let name = text::head(name, 60);
            Code::UnknownAgent
                .because(format!("`agent` {name:?} is unknown; use one of {}", known.join(", ")))
        })?;
        if profile.locate().is_none() {
            let remedy = match &profile.install {
                Some(command) => format!("install it with `{command}`"),
                None => "install it, or set `command` in its profile".to_owned(),
            };
            let program = profile.program();
            let detail =
                format!("`agent` {name:?} is not installed (`{program}` was not found); {remedy}");
            return Err(Code::AgentMissing.because(detail));
        }
        Ok(profile.clone())
    }

    fn check_parent(&self, caller: &Caller, id: &str) -> Result<Arc<Record>, Refusal> {
        let found = caller
            .confinement()
            .cloned()
            .map_or_else(|| self.find(caller, id).map(|it| it.record()), Ok);
        let parent = found
            .map_err(|refusal| Refusal::invalid("parent", format_args!("is wrong: {refusal}")))?;
        let limit = self.config.limits.task_depth;
        if parent.spec().depth + 1 >= limit {
            return Err(Code::TooDeep.because(format!(
                "`parent` is already {limit} tasks deep, the limit; do the work in that task, or \
                 raise `limits.task_depth`"
            )));
        }
        Ok(parent)
    }

    pub(super) fn check_metadata(&self, metadata: Option<&Metadata>) -> Result<(), Refusal> {
        let limit = self.config.limits.metadata_bytes;
        if metadata.is_some_and(|metadata| metadata.as_json().len() > limit) {
            return Err(Code::TooLarge
                .because(format!("`metadata` is over {limit} bytes; store a key to it instead")));
        }
        Ok(())
    }
}

/// Refuses what takes a worktree or a repository.
fn check_in_place(spec: &Spec, start: &Start) -> Result<(), Refusal> {
    let given = [
        ("base", start.base.is_some()),
        ("copy", !spec.copy.is_empty()),
        ("setup", spec.setup.is_some()),
    ];
    if let Some((field, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
        return Err(Refusal::invalid(field, "is for a worktree; pass `worktree: true` too"));
    } else if !spec.protected().is_empty() && spec.in_place.is_none() && spec.mode != Mode::ReadOnly
    {
        return Err(Refusal::invalid("check.protect", "needs a `cwd` inside a git repository"));
    }
    Ok(())
}

/// The options that go in `options.json`, not in the record.
pub(super) fn take_private(start: &mut Start) -> PrivateOptions {
    PrivateOptions {
        instructions: start.instructions.take().filter(|text| !text.trim().is_empty()),
        output_schema: start.output_schema.take(),
        env: start.env.take().unwrap_or_default(),
        mcp_servers: start.mcp_servers.take().unwrap_or_default(),
    }
}

pub(super) fn resolve_added(start: &Start) -> Result<Vec<PathBuf>, Refusal> {
    start.add_dirs.iter().flatten().map(|dir| resolve_dir("add_dirs", dir)).collect()
}

pub(super) fn resolve_dir(field: &str, dir: &str) -> Result<PathBuf, Refusal> {
    let refuse =
        |why: &str| Refusal::invalid(field, format_args!("{:?} {why}", text::head(dir, 300)));
    let expanded = config::expand_home(dir);
    if !Path::new(&expanded).is_absolute() {
        return Err(refuse("is relative; give an absolute path, or one that starts with ~/"));
    }
    match Path::new(&expanded).canonicalize() {
        Ok(path) if path.to_str().is_none() => {
            Err(refuse("leads to a path that is not UTF-8; rename it"))
        }
        Ok(path) if path.is_dir() => Ok(path),
        Ok(_) => Err(refuse("is not a directory; give the directory to work in")),
        Err(error) => {
            Err(refuse(&format!("cannot be used ({error}); give a directory that exists")))
        }
    }
}
