//! What a task was asked to do.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Budget, Check, Choice, EventKind, HostPattern, Metadata, Mode, OnLimit, PrivateOption,
    Protocol, Span, TaskId, Time, or_unknown,
};

/// A start's options, with the defaults filled in. A field that is added needs a serde default,
/// since older records lack it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub task_id: TaskId,
    pub title: String,
    pub agent: String,
    #[serde(deserialize_with = "or_unknown")]
    pub protocol: Protocol,
    pub cwd: PathBuf,
    #[serde(deserialize_with = "or_unknown")]
    pub mode: Mode,
    /// It is confined whatever its mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sandbox: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostPattern>,
    /// The project whose lists apply, as the config has them when a keeper starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_tools: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_dirs: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub commands: bool,
    /// The session that the task began from, until it moves to an unrelated one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<Box<Adoption>>,
    /// What `options.json` holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private: Vec<PrivateOption>,
    pub timeouts: Timeouts,
    /// The name of the token that started it.
    pub owner: String,
    pub conversation: Option<String>,
    pub parent: Option<TaskId>,
    /// How many ancestors it has.
    pub depth: u32,
    pub worktree: Option<Box<Worktree>>,
    /// With no worktree: the checkout whose changes are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place: Option<PathBuf>,
    /// Its worktree may begin with files that an agent wrote and nobody has read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_agents_work: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copy: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<Check>>,
    #[serde(default, skip_serializing_if = "FromProject::is_neither")]
    pub from_project: FromProject,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub artifacts: bool,
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
    /// Every agent that it may run on, in order, from the one that it began with. Or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback: Vec<Choice>,
    /// Its token's, for when that has been revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daily_cost: Option<f64>,
    #[serde(default, skip_serializing_if = "OnLimit::fails", deserialize_with = "or_unknown")]
    pub on_limit: OnLimit,
    /// These two hold it back until it has first started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Time>,
    /// The one among `after` whose work is yet to become its worktree's base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<TaskId>,
    pub metadata: Metadata,
    pub created_at: Time,
    pub stdout_file: PathBuf,
    pub final_file: PathBuf,
}

/// Which scripts are the user's own, from the config, and so take no right of the caller's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FromProject {
    pub setup: bool,
    pub check: bool,
}

impl FromProject {
    fn is_neither(&self) -> bool {
        !self.setup && !self.check
    }
}

/// A session of the CLI's own to go on from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    pub id: String,
    /// Go on in a copy, and leave the original as it is.
    #[serde(default)]
    pub fork: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    pub turn: Span,
    pub stall: Span,
    pub request: Span,
    pub keep_alive: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Worktree {
    #[schema(value_type = String)]
    pub path: PathBuf,
    pub branch: String,
    /// The commit that it started from.
    pub base: String,
    /// The branch that it is merged into, unless another is named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub onto: Option<String>,
    /// The checkout that it was made from.
    #[schema(value_type = String)]
    pub repository: PathBuf,
    /// Counted when the task last finished; null if that failed.
    pub changes: Option<Changes>,
}

impl Worktree {
    pub const TRIAL: &str = "merged";

    /// The one beside it in which a merge is checked. It is on no branch.
    pub fn for_trial(&self, commit: &str) -> Self {
        let (path, base) = (self.path.with_file_name(Self::TRIAL), commit.to_owned());
        Self { path, base, branch: String::new(), onto: None, ..self.clone() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub files_changed: u64,
    pub insertions: u64,
    pub deletions: u64,
    /// Those of the files that have no lines to count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binary_files: Option<u32>,
}

impl Spec {
    /// With no agent and no options, in the directory `dir`.
    pub fn bare(task_id: TaskId, dir: &std::path::Path) -> Self {
        let (turn, stall, request) = (Span::secs(7200), Span::secs(600), Span::secs(1800));
        Self {
            task_id,
            title: String::new(),
            agent: String::new(),
            protocol: Protocol::Claude,
            cwd: dir.join("workspace"),
            mode: Mode::ReadOnly,
            sandbox: false,
            hosts: Vec::new(),
            project: None,
            model: None,
            effort: None,
            allow: Vec::new(),
            allow_tools: Vec::new(),
            add_dirs: Vec::new(),
            commands: false,
            session: None,
            private: Vec::new(),
            timeouts: Timeouts { turn, stall, request, keep_alive: Span::ZERO },
            owner: "main".to_owned(),
            conversation: None,
            parent: None,
            depth: 0,
            worktree: None,
            in_place: None,
            on_agents_work: false,
            copy: Vec::new(),
            setup: None,
            check: None,
            from_project: FromProject::default(),
            artifacts: false,
            budget: Budget::default(),
            fallback: Vec::new(),
            daily_cost: None,
            on_limit: OnLimit::Fail,
            after: Vec::new(),
            start_at: None,
            base_task: None,
            race: None,
            metadata: Metadata::default(),
            created_at: Time::now(),
            stdout_file: dir.join("stdout.jsonl"),
            final_file: dir.join("final.md"),
        }
    }

    /// Whether it asks for something of a later release. Such a task is shown, but never written.
    pub fn is_from_later_release(&self) -> bool {
        self.mode == Mode::Unknown
            || self.protocol == Protocol::Unknown
            || self.has(PrivateOption::Unknown)
    }

    pub fn is_sandboxed(&self) -> bool {
        self.sandbox || self.mode == Mode::Auto
    }

    /// The directories that it works in: all of its worktree or else `cwd`, and the added ones.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        let top = self.worktree.as_ref().map_or(&self.cwd, |worktree| &worktree.path);
        [top].into_iter().chain(&self.add_dirs)
    }

    /// Patterns of the files that it must leave as they are.
    pub fn protected(&self) -> Vec<String> {
        self.check.as_ref().map(|check| check.protect.clone()).unwrap_or_default()
    }

    /// Where it leaves files for the caller, if it is to.
    pub fn artifacts_dir(&self) -> Option<PathBuf> {
        self.artifacts.then(|| self.stdout_file.with_file_name("artifacts"))
    }

    pub fn artifacts_variable(&self) -> Option<(&'static str, PathBuf)> {
        self.artifacts_dir().map(|dir| ("SUBAGENTD_ARTIFACTS", dir))
    }

    pub fn has(&self, option: PrivateOption) -> bool {
        self.private.contains(&option)
    }

    /// A reader of format 1 would run the task without these options.
    pub(super) fn format(&self) -> u32 {
        let is_plain = self.effort.is_none()
            && !self.is_sandboxed()
            && self.hosts.is_empty()
            && self.allow_tools.is_empty()
            && self.add_dirs.is_empty()
            && !self.commands
            && self.session.is_none()
            && self.copy.is_empty()
            && self.setup.is_none()
            && self.check.is_none()
            && !self.artifacts
            && self.budget.is_empty()
            && self.fallback.is_empty()
            && self.on_limit.fails()
            && self.after.is_empty()
            && self.start_at.is_none()
            && self.private.is_empty();
        if is_plain { 1 } else { 2 }
    }

    /// The directory that the caller named: for a worktree, its counterpart in the repository.
    pub fn asked_cwd(&self) -> PathBuf {
        let Some(worktree) = &self.worktree else { return self.cwd.clone() };
        worktree.repository.join(self.cwd.strip_prefix(&worktree.path).unwrap_or(&self.cwd))
    }

    /// The few events that change what was asked.
    pub(super) fn apply(&mut self, event: &EventKind) {
        match (event, &mut self.worktree) {
            (EventKind::Message { metadata: Some(metadata), .. }, _) => {
                self.metadata = metadata.clone();
            }
            (EventKind::Changes { changes }, Some(worktree)) => worktree.changes = *changes,
            (EventKind::Settings(change), _) => change.apply_to(self),
            (EventKind::Session { session_id: None }, _) => self.session = None,
            _ => {}
        }
    }

    /// Every path that may lie in the daemon's home.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let worktree = self.worktree.iter_mut().flat_map(|it| [&mut it.path, &mut it.repository]);
        let own = [&mut self.cwd, &mut self.stdout_file, &mut self.final_file];
        own.into_iter().chain(worktree).chain(&mut self.add_dirs).chain(&mut self.in_place)
    }
}
