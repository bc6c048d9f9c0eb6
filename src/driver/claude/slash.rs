//! Claude Code's commands and skills, for a task with `commands`.

use super::turn::Turn;
use crate::{
    driver::{Action, Ending, commands},
    task::{Failure, Reason},
};

/// Commands that change the user's settings or the task's, or that read or write files unasked.
/// Some of them exist only in a terminal so far.
const BARRED: &[&str] = &[
    "__remote-workflow",
    "add-dir",
    "allowed-tools",
    "auto-mode-setup",
    "autocompact",
    "cd",
    "config",
    "effort",
    "export",
    "fast",
    "focus",
    "heapdump",
    "hooks",
    "insights",
    "login",
    "logout",
    "mcp",
    "model",
    "output-style",
    "permissions",
    "plugin",
    "plugins",
    "remote-control",
    "sandbox",
    "settings",
    "team-onboarding",
    "workflow-launch-exec",
];

/// Whether the message is to run as a command. If it only looks like one, the caller is told.
pub fn is_command(message: &str, is_enabled: bool, out: &mut Vec<Action>) -> bool {
    let Some((name, arguments)) = commands::parse(message).filter(|_| is_enabled) else {
        out.extend(commands::notice(message));
        return false;
    };
    let why = if BARRED.contains(&name.to_lowercase().as_str()) {
        "it changes settings or reaches files without asking"
    } else if acts_unasked(arguments) {
        "an @path or a !`command` in its arguments would be used without asking"
    } else {
        return true;
    };
    out.push(commands::refusal(name, why));
    false
}

/// Claude puts the arguments into a command's text, and then reads in each `@path` there and runs
/// each !`command`. It may take quotes and backslashes away first, so no escape would hold.
pub fn acts_unasked(arguments: &str) -> bool {
    commands::mentions(arguments).next().is_some()
        || arguments.contains('!') && arguments.contains('`')
}

/// The end of a turn in which Claude ran a command by itself, which it always calls a success.
pub fn end(mut turn: Turn, result: &str, out: &mut Vec<Action>) -> Action {
    out.push(Action::OwnCommand);
    let said = if result.is_empty() { &turn.printed } else { result };
    let first_line = said.lines().next().unwrap_or_default();
    let failure = if first_line.contains("permission check failed for pattern") {
        let hint = "Claude Code cannot ask about a !`command` in a command's text; \
            have that text tell the model to run it";
        Some(Failure::new(Reason::Denied, said).with_hint(hint))
    } else {
        let has_failed = ["Error:", "Unknown skill", "Unknown command"]
            .iter()
            .any(|start| said.starts_with(start))
            || said.ends_with("isn't available in this environment.");
        let failure = Failure::new(Reason::Incomplete, said);
        has_failed.then(|| failure.with_hint("correct the command, and send it again"))
    };
    if failure.is_none() {
        turn.speech.say(said, out);
    }
    turn.speech.end(failure.map_or(Ending::Success, Ending::Failed), false)
}
