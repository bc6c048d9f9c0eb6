//! The environment that agents, and probes of them, run in.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    ffi::{OsStr, OsString},
    path::Path,
    process::Command,
};

use super::resources::{ORIGINAL, ORIGINAL_LIMIT};
use crate::task::{TaskId, text};

/// The ids of the tasks that a process runs under, outermost first. A list, so that a daemon
/// inside a task adds to it.
pub(super) const TASKS: &str = "SUBAGENTD_TASKS";
/// The same, each with a digest of its directory.
const PLACES: &str = "SUBAGENTD_TASK_PLACES";

const REMOVED: &[&str] = &[
    // The daemon's own.
    "SUBAGENTD_TOKEN",
    "SUBAGENTD_LISTEN",
    "SUBAGENTD_LAUNCH",
    "SUBAGENTD_TASK_ID",
    // systemd's, with which a child could speak for the unit.
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "MAINPID",
    "MANAGERPID",
    "SYSTEMD_EXEC_PID",
    "CREDENTIALS_DIRECTORY",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
    "MEMORY_PRESSURE_WATCH",
    "MEMORY_PRESSURE_WRITE",
    // An enclosing CLI's, which make the inner one think that it is nested or sandboxed.
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_THREAD_ID",
    "CODEX_CI",
    "GEMINI_CLI",
    "QWEN_CODE",
    "OPENCODE",
    "OPENCODE_PID",
    // The terminal that the daemon was started from.
    "COLUMNS",
    "LINES",
    "TMUX",
    "TMUX_PANE",
];

/// Nobody is there to page, edit or type a password.
const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("CI", "true"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("SYSTEMD_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
];

/// Removes what no child of the daemon should see. For our own helper processes.
pub fn clean(command: &mut Command) {
    for name in REMOVED {
        command.env_remove(name);
    }
    if let Some(limit) = ORIGINAL.get() {
        command.env(ORIGINAL_LIMIT, limit.to_string());
    }
}

/// Gives `command` an agent's environment: `beside` leads its PATH, and `extra` has the last word.
pub fn prepare(
    command: &mut Command,
    on_terminal: bool,
    beside: Option<&Path>,
    extra: &BTreeMap<String, String>,
) {
    clean(command);
    if on_terminal {
        command.env("TERM", "xterm-256color");
    } else {
        command.envs(NON_INTERACTIVE.iter().copied());
    }
    add(command, beside, extra);
}

/// The part of [`prepare`] that also suits a CLI in the user's own terminal.
pub fn add(command: &mut Command, beside: Option<&Path>, extra: &BTreeMap<String, String>) {
    for (name, value) in extra {
        command.env(name, value.replace("{random}", &uuid::Uuid::new_v4().simple().to_string()));
    }
    let path = extra.get("PATH").map(OsString::from).or_else(|| env::var_os("PATH"));
    if let Some(beside) = beside {
        let rest = path.iter().flat_map(env::split_paths);
        if let Ok(path) = env::join_paths([beside.to_owned()].into_iter().chain(rest)) {
            command.env("PATH", path);
        }
    }
}

/// The variables that `command` would get. Of the inherited ones, only those that are `kept` count.
pub fn of(command: &Command, kept: impl Fn(&str) -> bool) -> BTreeMap<OsString, OsString> {
    let inherited = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&kept));
    let mut all: BTreeMap<_, _> = inherited.collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => all.insert(name.to_owned(), value.to_owned()),
            None => all.remove(name),
        };
    }
    all
}

/// Whether the variable is part of a [`Mark`].
pub fn is_mark(name: &OsStr) -> bool {
    name == TASKS || name == PLACES
}

/// What the processes of one task carry, so that they are found when guard and keeper are gone.
#[derive(Debug, Clone)]
pub struct Mark {
    task: TaskId,
    /// A digest of the task's directory, since a copied home has tasks of the same id.
    place: String,
    /// Whether to match processes that carry only the id, as a version 1 keeper marks them.
    pub id_suffices: bool,
}

impl Mark {
    pub fn new(task: TaskId, dir: &Path) -> Self {
        let place = text::head(&text::digest(&[&dir.to_string_lossy()]), 16).to_owned();
        Self { task, place, id_suffices: false }
    }

    /// Marks `command`, and so all that it starts.
    pub fn put_on(&self, command: &mut Command) {
        let Self { task, place, .. } = self;
        for (list, entry) in [(TASKS, task.to_string()), (PLACES, format!("{task}@{place}"))] {
            command.env(list, env::var(list).map(|outer| outer + ":").unwrap_or_default() + &entry);
        }
        command.env("SUBAGENTD_TASK_ID", task.to_string()).env_remove(ORIGINAL_LIMIT);
    }

    pub(super) fn is_in(&self, variables: &HashMap<OsString, OsString>) -> bool {
        let entries = |list: &str| {
            variables.get(OsStr::new(list)).and_then(|list| list.to_str()).unwrap_or("").split(':')
        };
        let id = self.task.to_string();
        let mut places =
            entries(PLACES).filter_map(|it| it.strip_prefix(&id)?.strip_prefix('@')).peekable();
        match places.peek() {
            Some(_) => places.any(|place| place == self.place),
            None => self.id_suffices && entries(TASKS).any(|entry| entry == id),
        }
    }
}
