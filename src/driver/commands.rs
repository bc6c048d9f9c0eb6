//! Messages that a CLI's own terminal would take as something other than words.

use super::Action;
use crate::task::text;

/// The name and the arguments of the command that a message looks like.
pub fn parse(message: &str) -> Option<(&str, &str)> {
    let rest = message.trim().strip_prefix('/')?;
    let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let is_name =
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    is_name.then_some((name, arguments.trim_start()))
}

/// Tells the caller that what looks like one of the CLI's commands is not run as one.
pub fn notice(message: &str) -> Option<Action> {
    parse(message).map(|(name, _)| not_run(name, ""))
}

/// The same, in a task that does run commands. `why` is a clause.
pub fn refusal(name: &str, why: &str) -> Action {
    not_run(name, &format!(", as {why}"))
}

fn not_run(name: &str, why: &str) -> Action {
    let name = text::one_line(name, 100);
    Action::Notice(format!("/{name} was not run as a command{why}; the model gets it as text"))
}

/// The words that could be taken for a file to read in: `@path`, but not `name@host`.
pub fn mentions(message: &str) -> impl Iterator<Item = &str> {
    let starts = message.match_indices('@').map(|(at, _)| message.split_at(at));
    let starts = starts.filter(|(before, _)| !before.ends_with(char::is_alphanumeric));
    starts.filter_map(|(_, rest)| rest.split_whitespace().next()).filter(|word| word.len() > 1)
}

#[test]
fn a_path_is_no_command_and_an_address_no_mention() {
    assert!(notice(" /ship-it v2").is_some());
    assert_eq!([notice("/etc/hosts is wrong"), notice("/"), notice("a /b")], [None, None, None]);
    assert!(mentions("@a, me@host, (@b/c) @ d").eq(["@a,", "@b/c)"]));
}
