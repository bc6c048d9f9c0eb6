//! The environment that agents, and probes of them, run in.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    ffi::{OsStr, OsString},
    path::Path,
    process::Command,
};

use super::resources::{ORIGINAL, ORIGINAL_LIMIT};
use crate::task::TaskId;

/// The ids of the tasks that a process runs under, outermost first. A list, so that a daemon
/// inside a task adds to it.
const MARKER: &str = "SUBAGENTD_TASKS";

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

/// Marks `command`, and so all that it starts, as belonging to `task`.
pub fn mark(command: &mut Command, task: TaskId) {
    let outer = env::var(MARKER).map(|outer| outer + ":").unwrap_or_default();
    command.env(MARKER, format!("{outer}{task}")).env("SUBAGENTD_TASK_ID", task.to_string());
    command.env_remove(ORIGINAL_LIMIT);
}

pub(super) fn is_marked(variables: &HashMap<OsString, OsString>, task: TaskId) -> bool {
    let list = variables.get(OsStr::new(MARKER)).and_then(|list| list.to_str());
    list.is_some_and(|list| list.split(':').any(|id| TaskId::parse(id) == Some(task)))
}
