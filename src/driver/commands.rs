//! Messages that a CLI's own terminal would take as something other than words.

use super::Action;
use crate::task::text;

/// Tells the caller that what looks like one of the CLI's commands is not run as one.
pub fn notice(message: &str) -> Option<Action> {
    let word = message.split_whitespace().next()?;
    let name = word.strip_prefix('/').filter(|name| !name.is_empty())?;
    name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c)).then(|| {
        let word = text::one_line(word, 100);
        Action::Notice(format!("{word} was not run as a command; the model gets it as text"))
    })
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
