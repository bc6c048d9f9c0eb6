//! What a caller may see and do. Every right is decided here, whichever way the call came.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use reqwest::Url;

use super::{
    Entry,
    shelf::{Clues, Tag},
};
use crate::{
    api::{Code, Grant, Refusal, TaskSummary},
    config::McpRights,
    store::TaskDir,
    task::{HostPattern, Mode, PrivateOption, Record, Spec, Tool},
};

/// The holder of a valid token, and whatever narrows its rights.
#[derive(Debug, Clone)]
pub struct Caller {
    grant: Arc<Grant>,
    /// Of the named token that it has shown.
    pub(super) sha256: Option<Arc<str>>,
    /// Set for a call through MCP.
    mcp: Option<McpRights>,
    /// The task that the call comes from, if what it hands on must keep within its own rights.
    parent: Option<Arc<Record>>,
    /// The task out of whose sandbox the call comes.
    confinement: Option<Arc<Record>>,
}

impl Caller {
    pub const MAIN: &str = "main";

    pub fn new(grant: Grant) -> Self {
        Self { grant: Arc::new(grant), sha256: None, mcp: None, parent: None, confinement: None }
    }

    pub fn through_mcp(self, rights: McpRights) -> Self {
        Self { mcp: Some(rights), ..self }
    }

    /// For a call through MCP that comes from inside the task `parent`.
    pub fn inside(&self, parent: Option<&Arc<Record>>) -> Self {
        let binds = |parent: &&Arc<Record>| {
            parent.spec().mode != Mode::Full && self.lacks_full() && self.confinement.is_none()
        };
        Self { parent: parent.filter(binds).cloned(), ..self.clone() }
    }

    pub(super) fn confined_to(self, task: Arc<Record>) -> Self {
        Self { confinement: Some(task), ..self }
    }

    pub fn confinement(&self) -> Option<&Arc<Record>> {
        self.confinement.as_ref()
    }

    /// Whether every task of it is confined.
    pub fn is_sandboxed(&self) -> bool {
        self.grant.sandboxed || self.confinement.is_some()
    }

    pub fn grant(&self) -> &Arc<Grant> {
        &self.grant
    }

    pub fn name(&self) -> &str {
        &self.grant.name
    }

    pub fn is_main(&self) -> bool {
        self.name() == Self::MAIN && self.confinement.is_none()
    }

    pub fn sees_all(&self) -> bool {
        self.is_main() || self.grant.read_only && self.confinement.is_none()
    }

    pub fn sees(&self, entry: &Entry) -> bool {
        let is_own = |spec: &Spec| {
            let is_child =
                |parent: &Arc<Record>| spec.parent == Some(parent.id()) && spec.is_sandboxed();
            spec.owner == self.name() && self.confinement.as_ref().is_none_or(is_child)
        };
        self.sees_all() || entry.peek(|state| is_own(state.record.spec()))
    }

    /// What all the tasks that it sees have in common.
    pub(super) fn clues(&self) -> Clues {
        let owner = (!self.sees_all()).then(|| Tag::field("owner", self.name()));
        let parent = self.confinement.as_ref().map(|it| Tag::field("parent", &it.id().to_string()));
        Clues { tags: owner.into_iter().chain(parent).collect(), ..Clues::default() }
    }

    /// A confined task hands work on only within its own node.
    pub fn sees_remote(&self, task: &TaskSummary) -> bool {
        self.sees_all() || task.owner == self.name() && self.confinement.is_none()
    }

    /// A project lies at another path on each node, and its token may work in each of those.
    pub(super) fn with_root(mut self, root: PathBuf) -> Self {
        if !self.grant.roots.contains(&root) {
            Arc::make_mut(&mut self.grant).roots.push(root);
        }
        self
    }

    fn refuse(&self, what: impl std::fmt::Display) -> Result<(), Refusal> {
        Err(Code::Forbidden.because(match self.confinement {
            Some(_) => format!("a sandboxed task {what}"),
            None => format!("the token {:?} {what}", self.name()),
        }))
    }

    pub fn may_use_route(&self, path: &str) -> Result<(), Refusal> {
        let delegates = ["/mcp", "/v1/agents", "/v1/token"].contains(&path)
            || ["/v1/tasks", "/v1/races"].iter().any(|start| path.starts_with(start));
        match self.confinement {
            Some(_) if !delegates => self.refuse("may only start tasks, and call on those"),
            _ => Ok(()),
        }
    }

    fn lacks_full(&self) -> bool {
        self.mcp.is_some_and(|rights| !rights.allow_full)
    }

    pub fn may_write(&self) -> Result<(), Refusal> {
        match self.grant.read_only {
            true => self.refuse("is read-only; use one that may write"),
            false => Ok(()),
        }
    }

    pub fn may_administer(&self) -> Result<(), Refusal> {
        if self.is_main() { Ok(()) } else { self.refuse("may not do this; use the main token") }
    }

    pub fn may_answer_questions(&self) -> Result<(), Refusal> {
        self.may_write()?;
        if self.grant.no_answer {
            return self
                .refuse("may not answer requests or pass `allow`; use another token for that");
        }
        Ok(())
    }

    pub fn may_approve(&self) -> Result<(), Refusal> {
        self.may_approve_by("`allow`")
    }

    /// For an option that approves in advance.
    fn may_approve_by(&self, option: &str) -> Result<(), Refusal> {
        self.may_write()?;
        if self.grant.no_answer {
            return self.refuse(format_args!(
                "may not answer requests or pass {option}; use another token for that"
            ));
        } else if self.confinement.is_some() {
            return self
                .refuse(format_args!("may not approve, or pass {option}; the user does that"));
        } else if self.mcp.is_some_and(|rights| !rights.allow_answers) {
            let what = format!("{option} answers approvals in advance, which");
            return off_for_mcp(&what, "allow_answers");
        }
        Ok(())
    }

    /// For an option with which a task can do what `mode` allows, whatever its own mode is.
    pub(super) fn may_widen_by(&self, option: &str, mode: Mode) -> Result<(), Refusal> {
        self.may_use_mode(mode).map_err(|Refusal { code, detail, .. }| {
            code.because(format!("{option} takes the right to mode {mode}, but {detail}"))
        })
    }

    pub(super) fn may_replace_projects_check(&self) -> Result<(), Refusal> {
        self.may_approve_by("a `check` in place of the project's")
    }

    /// Nobody is asked about what they run. A confined setup may reach any host, too.
    fn may_run_scripts(&self, spec: &Spec) -> Result<(), Refusal> {
        let mode = if spec.is_sandboxed() { Mode::Auto } else { Mode::Full };
        if spec.setup.is_some() && !spec.from_project.setup {
            self.may_widen_by("`setup`", mode)?;
            spec.is_sandboxed().then(|| self.may_approve_by("`setup`")).transpose()?;
        }
        match &spec.check {
            Some(_) if !spec.from_project.check => self.may_widen_by("`check`", mode),
            Some(_)
                if !spec.is_sandboxed()
                    && spec.mode != Mode::ReadOnly
                    && !self.may_run_anything() =>
            {
                self.may_widen_by("the project's `check` with no `sandbox`", Mode::Full)
            }
            _ => Ok(()),
        }
    }

    /// So that a check, which runs what the agent has written, gives it nothing new.
    pub(super) fn may_run_anything(&self) -> bool {
        self.may_use_mode(Mode::Full).is_ok() || self.may_approve().is_ok()
    }

    pub(super) fn may_merge(&self) -> Result<(), Refusal> {
        self.may_write()?;
        match self.grant.no_merge || self.confinement.is_some() {
            true => self.refuse("may not merge or push; the user does that"),
            false => self.may_widen_by("a merge or a push", Mode::Edit),
        }
    }

    /// It acts with the user's credentials.
    pub(super) fn may_push(&self) -> Result<(), Refusal> {
        self.may_merge().and(self.may_approve_by("a push"))
    }

    /// Only who could have the agent read them. Blocks.
    pub(super) fn may_read_files(&self, entry: &Entry) -> Result<(), Refusal> {
        self.may_continue(entry)
    }

    /// Blocks.
    pub(super) fn sees_project(&self, name: &str, path: &Path) -> bool {
        self.grant.project.as_ref().is_none_or(|own| own == name) && self.may_reach(path).is_ok()
    }

    pub fn may_use_agent(&self, agent: &str) -> Result<(), Refusal> {
        let agents = &self.grant.agents;
        if !agents.is_empty() && !agents.iter().any(|name| name == agent) {
            return self.refuse(format_args!("may set `agent` only to {}", agents.join(", ")));
        }
        Ok(())
    }

    pub fn may_use_mode(&self, mode: Mode) -> Result<(), Refusal> {
        if let Some(parent) = self.parent.as_ref().filter(|parent| mode > parent.spec().mode) {
            return beyond(parent.spec());
        }
        let limits = self.confinement.iter().map(|it| it.spec().mode).chain(self.grant.max_mode);
        if let Some(max) = limits.min().filter(|max| mode > *max) {
            return self.refuse(format_args!("may not use `mode` {mode}; its widest is {max}"));
        } else if mode >= Mode::Full && self.lacks_full() {
            return off_for_mcp("mode `full`, for a new task or one that has it,", "allow_full");
        }
        Ok(())
    }

    /// Whether a task may work in `dir`, or make a worktree from it. Blocks.
    fn may_reach(&self, dir: &Path) -> Result<(), Refusal> {
        let roots = &self.grant.roots;
        if let Some(parent) = &self.confinement {
            // Its roots are as they were stored: it could have put a link in the place of one.
            let real = dir.canonicalize().unwrap_or_default();
            if !parent.spec().roots().any(|root| real.starts_with(root)) {
                return self.refuse("may hand work on only within its own directories");
            }
        } else if self.grant.sandboxed && roots.is_empty() && is_among_dotfiles(dir) {
            return self.refuse("may not work among the user's dotfiles, unless `--root` says so");
        } else if !roots.is_empty() && !roots.iter().any(|root| lies_under(dir, root)) {
            let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
            return self.refuse(format_args!(
                "may have its `cwd` and `add_dirs` only under {}",
                roots.join(", ")
            ));
        }
        Ok(())
    }

    /// A worktree can write to its repository, which a confined task can only from one of its own.
    pub(super) fn may_branch_from(&self, repository: &Path) -> Result<(), Refusal> {
        let is_own =
            |it: &Arc<Record>| it.spec().worktree.as_ref().is_some_and(|it| it.path == repository);
        match self.confinement.as_ref().is_none_or(is_own) {
            true => self.may_reach(repository),
            false => {
                self.refuse("may ask for a `worktree` only of its own worktree; leave that out")
            }
        }
    }

    /// The CLI runs there with no sandbox, and a project's settings can make it run programs.
    pub(super) fn may_inquire_in(&self, dir: &Path) -> Result<(), Refusal> {
        match self.is_sandboxed() {
            true => self.refuse("may not have a CLI run in a `cwd` outside the sandbox"),
            false => self.may_write().and(self.may_work_in(dir)),
        }
    }

    /// For an approval that opens the sandbox.
    pub(super) fn may_let_out(&self, tool: Tool, hosts: &[HostPattern]) -> Result<(), Refusal> {
        match self.is_sandboxed()
            && (tool == Tool::Outside || hosts.iter().any(HostPattern::names_addresses))
        {
            true => self.refuse(
                "may not let a task out to this machine or to an address; use another token",
            ),
            false => Ok(()),
        }
    }

    fn may_confine_as(&self, spec: &Spec) -> Result<(), Refusal> {
        // Its MCP servers and its variables could name any host and any file.
        let unbounded = spec.has(PrivateOption::Env) || spec.has(PrivateOption::McpServers);
        if self.is_sandboxed() && (!spec.is_sandboxed() || unbounded) {
            return self.refuse(
                "may have only tasks with `sandbox`, and none with `env` or `mcp_servers`",
            );
        }
        match &self.confinement {
            Some(it) if spec.project != it.spec().project || spec.session.is_some() => {
                self.refuse("may not pass another `project`, or a `session`")
            }
            Some(it) if !spec.hosts.iter().all(|host| it.hosts().any(|own| own == *host)) => {
                self.refuse("may pass on only its own `hosts`")
            }
            None if !spec.hosts.is_empty() => {
                self.may_approve_by("`hosts`").and(self.may_let_out(Tool::Network, &spec.hosts))
            }
            _ => Ok(()),
        }
    }

    fn stays_within_parent(&self, dir: &Path) -> Result<(), Refusal> {
        let holds = |it: &Spec| it.add_dirs.iter().chain([&it.cwd]).any(|own| lies_under(dir, own));
        let parent = self.parent.as_ref().map(|parent| parent.spec());
        parent.filter(|parent| !holds(parent)).map_or(Ok(()), beyond)
    }

    fn may_work_in(&self, dir: &Path) -> Result<(), Refusal> {
        self.stays_within_parent(dir).and(self.may_reach(dir))
    }

    /// `cwd` is `None` for a scratch directory, which any caller may have. Blocks.
    pub(super) fn may_start(&self, spec: &Spec, cwd: Option<&Path>) -> Result<(), Refusal> {
        self.may_write()?;
        if !spec.allow.is_empty() {
            self.may_approve()?;
        }
        self.may_use_agent(&spec.agent)?;
        spec.fallback.iter().try_for_each(|choice| self.may_use_agent(&choice.agent))?;
        self.may_use_mode(spec.mode)?;
        self.may_confine_as(spec)?;
        self.may_run_scripts(spec)?;
        if let Some(own) =
            self.grant.project.as_ref().filter(|own| spec.project.as_ref() != Some(own))
        {
            return self.refuse(format_args!("may work only in the `project` {own:?}"));
        }
        // A tool may write, and a command of the CLI's may run a script without asking.
        let unasked =
            [("`allow_tools`", !spec.allow_tools.is_empty()), ("`commands`", spec.commands)];
        for (option, _) in unasked.into_iter().filter(|(_, is_given)| *is_given) {
            self.may_approve_by(option).and(self.may_widen_by(option, Mode::Ask))?;
        }
        // Either can make the CLI run any program, or send its key anywhere.
        let unbounded =
            [("`env`", PrivateOption::Env), ("`mcp_servers`", PrivateOption::McpServers)];
        for (option, _) in unbounded.into_iter().filter(|(_, option)| spec.has(*option)) {
            self.may_widen_by(option, Mode::Full)?;
        }
        let mut dirs = cwd.into_iter().chain(spec.add_dirs.iter().map(PathBuf::as_path));
        dirs.try_for_each(|dir| self.may_work_in(dir))
    }

    /// A task may be older than its owner's limits, since a name can be given to a new token.
    /// Blocks.
    pub(super) fn may_continue(&self, entry: &Entry) -> Result<(), Refusal> {
        let record = entry.record();
        let spec = record.spec();
        self.may_start(spec, None)?;
        // The caller's own child may be in a worktree, which lies elsewhere.
        if spec.parent != self.parent.as_ref().map(|parent| parent.id()) {
            self.stays_within_parent(&spec.cwd)?;
        }
        let origin = spec.worktree.as_ref().map_or(&spec.cwd, |worktree| &worktree.repository);
        if *origin == entry.dir.file(TaskDir::WORKSPACE) { Ok(()) } else { self.may_reach(origin) }
    }

    pub(super) fn may_adopt(&self, is_listed_for_it: bool) -> Result<(), Refusal> {
        match is_listed_for_it {
            true => Ok(()),
            false => {
                self.refuse("may use only a `session` that the agent lists for it in this `cwd`")
            }
        }
    }

    /// A webhook makes the daemon connect where the caller says, so a named token must be allowed
    /// that.
    pub(super) fn may_call(&self, url: &Url) -> Result<(), Refusal> {
        // As URLs, not as text: `http://host` must not admit `http://host.example`.
        let admits = |prefix: Url| {
            let rest = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            prefix.origin() == url.origin()
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if self.confinement.is_some() {
            return self.refuse("may not use a `webhook`");
        } else if self.is_main()
            || self.grant.webhooks.iter().filter_map(|prefix| prefix.parse().ok()).any(admits)
        {
            return Ok(());
        }
        self.refuse("may not use this `webhook`; create a token with `--webhook PREFIX`")
    }
}

/// Resolved on every call: a directory may have become a link since the task began.
fn lies_under(dir: &Path, root: &Path) -> bool {
    let real = dir.canonicalize().ok().zip(root.canonicalize().ok());
    real.is_some_and(|(dir, root)| dir.starts_with(root))
}

/// A task's workspace does not count, although the daemon's home is usually among them.
fn is_among_dotfiles(dir: &Path) -> bool {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let first = dir.strip_prefix(home).ok().and_then(|rest| rest.iter().next());
    let is_workspace =
        |it: &Path| it.ends_with(TaskDir::WORKSPACE) && it.with_file_name(TaskDir::RECORD).exists();
    first.is_some_and(|name| name.to_string_lossy().starts_with('.'))
        && !dir.ancestors().any(is_workspace)
}

fn off_for_mcp(what: &str, switch: &str) -> Result<(), Refusal> {
    Err(Code::Forbidden.because(format!(
        "{what} is off for MCP; only the user can turn it on, with `mcp.{switch}` in the daemon's \
         config"
    )))
}

fn beyond(parent: &Spec) -> Result<(), Refusal> {
    Err(Code::Forbidden.because(format!(
        "a task can hand work on only in its own `mode` ({}) or a narrower one, and with a `cwd` \
         that exists under its own ({}); only the user can lift that, with `mcp.allow_full` in the \
         daemon's config",
        parent.mode,
        parent.cwd.display()
    )))
}
