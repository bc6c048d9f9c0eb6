//! A start's project and the defaults that follow from it, and what an answer adds to one.

use std::path::Path;

use super::{Caller, Daemon, plan::resolve_dir};
use crate::{
    api::{Code, ProjectSummary, Projects, Refusal, Start},
    config::{self, Config},
    driver::Capabilities,
    profile::Profile,
    task::{Budget, CheckOption, FromProject, Mode, Spec, Tool, text},
};

/// The mode that the config or the task that calls would have, if the start names none.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct UsualMode {
    nearest: Option<Mode>,
    general: Option<Mode>,
}

/// What a start has from the config, besides its options.
#[derive(Debug, Default)]
pub(super) struct Defaults {
    pub usual: UsualMode,
    pub from_project: FromProject,
    /// For the limits that the start does not name.
    pub budget: Budget,
    pub has_projects_fallback: bool,
    /// The config file is wrong.
    pub warning: Option<String>,
}

impl UsualMode {
    pub(super) fn is_auto(self) -> bool {
        self.nearest == Some(Mode::Auto)
    }

    /// The widest up to that which the agent has and the caller may use, and whether it is to be
    /// confined although that is not `auto`.
    pub(super) fn for_agent(self, caller: &Caller, profile: &Profile) -> (Mode, bool) {
        let Capabilities { modes, default_mode, .. } = Capabilities::of(profile);
        let own = profile.default_mode.filter(|_| !profile.script);
        let wanted = self.nearest.or(own).or(self.general).unwrap_or(default_mode);
        // Narrowing `full` to `auto` would confine callers that know of no sandbox.
        let means_auto = wanted == Mode::Auto || caller.grant().max_mode == Some(Mode::Auto);
        let fits = |mode: &Mode| {
            *mode <= wanted
                && (*mode != Mode::Auto || means_auto)
                && caller.may_use_mode(*mode).is_ok()
        };
        let mode = modes.into_iter().rfind(fits).unwrap_or(wanted);
        (mode, wanted == Mode::Auto && mode != Mode::Auto)
    }
}

impl Daemon {
    /// What a start gets with the main token, outside any project. Blocks.
    pub fn default_mode(&self, agent: &str) -> Option<Mode> {
        let config = self.current_config();
        let usual = UsualMode { nearest: None, general: config.default_mode };
        Some(usual.for_agent(&self.tokens.main_caller(), config.agents.get(agent)?).0)
    }

    /// Blocks.
    pub fn projects(&self, caller: &Caller) -> Projects {
        let (config, problem) = self.live.current();
        let visible =
            config.projects.iter().filter(|(name, it)| caller.sees_project(name, &it.path));
        let projects = visible.map(|(name, project)| ProjectSummary::new(name, project)).collect();
        Projects { projects, problem }
    }

    /// Gives `start` its project's name and options. Blocks.
    pub(super) fn apply_project(
        &self,
        caller: &Caller,
        start: &mut Start,
    ) -> Result<Defaults, Refusal> {
        if let Some(parent) = caller.confinement() {
            start.project = start.project.take().or(parent.spec().project.clone());
            start.hosts.get_or_insert_with(|| parent.hosts().collect());
            start.parent = Some(parent.id().to_string());
            let usual = UsualMode { nearest: Some(parent.spec().mode), general: None };
            return Ok(Defaults { usual, ..Defaults::default() });
        }
        let (config, problem) = self.live.current();
        let warning =
            problem.map(|it| format!("the config's last valid version was used, as {it}"));
        let mut usual = UsualMode { nearest: None, general: config.default_mode };
        let cwd = start.cwd.as_deref().map(|cwd| resolve_dir("cwd", cwd)).transpose()?;
        start.project = start.project.take().or(caller.grant().project.clone());
        let found = match (&start.project, &cwd) {
            (Some(name), _) => {
                Some(config.projects.get_key_value(name).ok_or_else(|| unknown(&config, name))?)
            }
            (None, Some(cwd)) => self.origin_of(cwd).and_then(|dir| config.project_around(&dir)),
            (None, None) => None,
        };
        let Some((name, project)) = found else {
            return Ok(Defaults { usual, warning, ..Defaults::default() });
        };
        let path = project.path.to_string_lossy().into_owned();
        let real = resolve_dir(&format!("projects.{name}.path"), &path)?;
        // Or a caller could take one project's hosts and commands into another.
        if cwd
            .as_ref()
            .is_some_and(|cwd| self.origin_of(cwd).is_none_or(|it| !it.starts_with(&real)))
        {
            return Err(Refusal::invalid(
                "cwd",
                format!("lies outside the project {name:?}; leave one of them out"),
            ));
        }
        // The lists add to the task's, and are read for each run.
        let asked = (start.allow.clone(), start.hosts.clone(), start.mode);
        let wants_worktree = start.worktree.or(project.worktree) == Some(true);
        let for_worktree = (start.base.clone(), start.copy.clone(), start.setup.clone());
        let (own_budget, has_projects_fallback) = (start.budget, start.fallback.is_none());
        let is_another_agent =
            start.agent.iter().zip(&project.agent).any(|(own, usual)| own != usual);
        let for_agent = (start.model.clone(), start.effort.clone());
        project.fill_in(start);
        start.budget = own_budget;
        // One CLI's names mean nothing to another.
        if is_another_agent {
            (start.model, start.effort) = for_agent;
        }
        if !wants_worktree {
            (start.base, start.copy, start.setup) = for_worktree;
        }
        let [own, used] =
            [&project.check, &start.check].map(|it| it.clone().and_then(CheckOption::into_check));
        let setup = start.setup.is_some() && start.setup == project.setup;
        let from_project = FromProject { setup, check: own.is_some() && own == used };
        if own.is_some() && own != used {
            caller.may_replace_projects_check()?;
        }
        (start.allow, start.hosts, start.mode) = asked;
        (start.project, usual.nearest) = (Some(name.clone()), project.mode);
        start.cwd.get_or_insert(path);
        let budget = project.budget.unwrap_or_default();
        Ok(Defaults { usual, from_project, budget, has_projects_fallback, warning })
    }

    /// `dir`, or if that is in a task's worktree, its counterpart in the repository.
    fn origin_of(&self, dir: &Path) -> Option<std::path::PathBuf> {
        let Some(workspace) = self.home.workspace_around(dir) else { return Some(dir.to_owned()) };
        let id = crate::task::TaskId::parse(workspace.parent()?.file_name()?.to_str()?)?;
        let repository =
            self.registry.get(id)?.record().spec().worktree.as_ref()?.repository.clone();
        Some(repository.join(dir.strip_prefix(workspace).ok()?))
    }

    /// Writes an answer's rules to the task's project, which is made if there is none. Blocks.
    pub(super) fn add_to_project(
        &self,
        spec: &Spec,
        tool: Tool,
        rules: &[String],
    ) -> Result<(), Refusal> {
        let config = self.current_config();
        let dir = spec.worktree.as_ref().map_or(&spec.cwd, |worktree| &worktree.repository);
        let dir = self.origin_of(dir).ok_or_else(|| {
            Refusal::invalid("scope", "cannot be `project` in a scratch directory; use `task`")
        })?;
        let own = spec.project.clone().filter(|name| config.projects.contains_key(name));
        let around = || config.project_around(&dir).map(|(name, _)| name.clone());
        let name = own.or_else(around).unwrap_or_else(|| config.free_project_name(&dir));
        let list = match tool {
            Tool::Network => "hosts",
            Tool::Outside => "outside",
            _ => "allow",
        };
        let added = self.live.edit(|file| config::add_to_project(file, (&name, &dir), list, rules));
        added.map_err(|error| {
            let remedy = "mend that, or answer with the `scope` `task`";
            Code::WrongState
                .because(format!("the config file cannot be changed ({error}); {remedy}"))
        })
    }
}

fn unknown(config: &Config, name: &str) -> Refusal {
    let known: Vec<_> = config.projects.keys().map(String::as_str).collect();
    let remedy = match known.is_empty() {
        true => "add it under [projects] in the daemon's config".to_owned(),
        false => format!("use one of {}", known.join(", ")),
    };
    Refusal::invalid("project", format!("{:?} is unknown; {remedy}", text::head(name, 60)))
}
