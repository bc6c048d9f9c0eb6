//! `session.json`: what a task was asked to do, what its events have made of that, and which
//! processes run it. The three parts share one flat object on disk.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    Event, EventKind, HostPattern, PrivateOption, Reason, Spec, State, Status, TaskId, Tool,
    TurnOutcome,
};

/// The newest format of a task directory that this release reads.
pub const FORMAT: u32 = 2;

/// A checkpoint: every event up to its state's `seq` has been applied. It holds no secrets.
///
/// Spec and state are private, so that nothing but [`Self::apply`] can change them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    #[serde(flatten)]
    spec: Spec,
    #[serde(flatten)]
    state: State,
    #[serde(flatten)]
    pub processes: Processes,
    /// The last inbox command that was read. After a crash it may lag, which does no harm: an
    /// accepted message raises it by its event, and any other command can be read twice.
    pub inbox_seen: u64,
}

/// What runs the task. No event tells of this, since it means nothing once they are gone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processes {
    /// The CLI's argv, without the prompt.
    pub command: Vec<String>,
    pub pid: Option<u32>,
    /// With `boot_id`, tells `pid` from a later process with the same number.
    pub pid_started: Option<u64>,
    pub boot_id: Option<String>,
    pub exit_code: Option<i32>,
    pub keeper_pid: Option<u32>,
    /// A keeper outlives an upgrade, so it may be older than the daemon. Version 1 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeper_version: Option<u32>,
}

impl Processes {
    /// Raised whenever the daemon must be able to tell what a keeper does.
    ///
    /// 2: marks the task's processes with its directory as well as its id, changes settings,
    /// and takes rules.
    pub const KEEPER_VERSION: u32 = 2;

    fn forget(&mut self) {
        let (command, exit_code) = (std::mem::take(&mut self.command), self.exit_code);
        *self = Self { command, exit_code, ..Self::default() };
    }
}

impl Record {
    /// A task that has had no event yet.
    pub fn new(spec: Spec, command: Vec<String>, warnings: Vec<String>) -> Self {
        let state = State::new(spec.created_at, warnings);
        let processes = Processes { command, ..Processes::default() };
        Self { format: spec.format(), spec, state, processes, inbox_seen: 0 }
    }

    /// The oldest format that can hold it, so that an older release reads all that it can.
    pub fn format(&self) -> u32 {
        self.format
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn id(&self) -> TaskId {
        self.spec.task_id
    }

    pub fn status(&self) -> Status {
        self.state.status
    }

    pub fn seq(&self) -> u64 {
        self.state.seq
    }

    /// The hosts that its caller has allowed, at the start or in answers.
    pub fn hosts(&self) -> impl Iterator<Item = HostPattern> {
        let answered = self.state.rules_for(Tool::Network).filter_map(|rule| rule.parse().ok());
        self.spec.hosts.iter().cloned().chain(answered)
    }

    /// The session that the next run opens, and whether it goes on in a copy of that.
    pub fn session_to_open(&self) -> Option<(&str, bool)> {
        let adopted = || self.spec.session.as_ref().map(|it| (it.id.as_str(), it.fork));
        self.state.session_id.as_deref().map(|id| (id, false)).or_else(adopted)
    }

    /// Brings the record up to date with the next event. Writing and recovery both use this, so
    /// a writer that dies between its events and its checkpoint loses nothing.
    pub fn apply(&mut self, event: &Event) {
        self.state.apply(event);
        self.spec.apply(&event.kind);
        match &event.kind {
            EventKind::Message { message_id, .. } => {
                self.inbox_seen = self.inbox_seen.max(*message_id);
            }
            EventKind::Settings(_) => self.format = self.format.max(self.spec.format()),
            EventKind::TurnEnd { outcome, .. } => {
                self.state.has_output =
                    *outcome == TurnOutcome::Success && self.spec.has(PrivateOption::OutputSchema);
            }
            EventKind::Status { status, reason, .. } => {
                self.format = self.format.max(reason.map_or(1, Reason::format));
                if !status.is_live() {
                    self.processes.forget();
                }
                if *status == Status::Queued {
                    self.processes.exit_code = None;
                }
            }
            _ => {}
        }
    }

    /// The record as it may be shown while the events after `seq` cannot be stored. Readers
    /// would wait for those events if it counted them.
    pub fn shown_at(mut self, seq: u64) -> Self {
        self.state.seq = seq;
        self
    }

    /// The task's directory when the record was written.
    pub fn written_in(&self) -> &Path {
        self.spec.stdout_file.parent().unwrap_or(Path::new(""))
    }

    /// For a copy whose worktree is not made yet, so that it does not take the original's branch.
    pub fn add_to_branch(&mut self, suffix: &str) {
        self.spec.worktree.iter_mut().for_each(|worktree| {
            let end = worktree.branch.strip_suffix("/work").unwrap_or(&worktree.branch).len();
            worktree.branch.insert_str(end, suffix);
        });
    }

    /// Follows a home that was moved or copied. The processes stay the original's.
    pub fn relocate(&mut self, old_tasks: &Path, new_tasks: &Path) {
        for path in self.spec.paths() {
            if let Ok(rest) = path.strip_prefix(old_tasks) {
                *path = new_tasks.iter().chain(rest).collect::<PathBuf>();
            }
        }
        self.processes.forget();
    }
}
