//! What an agent is told, since most denials look like ordinary failures from inside.

use super::{Rules, commits};
use crate::task::{Mode, Spec};

/// One line.
pub fn briefing(spec: &Spec, rules: &Rules) -> String {
    let writes = match (spec.mode, spec.add_dirs.is_empty()) {
        (Mode::ReadOnly, _) => "You can write only in",
        (_, true) => "You can write in the working directory, and in",
        (_, false) => "You can write in the working directory and the added ones, and in",
    };
    let git = match commits::are_possible(spec) {
        true => "You can commit on the current branch, but not stash or make other branches.",
        false => "`.git` is read-only, so leave your changes uncommitted.",
    };
    let unasked = match rules.outside.join("`, `") {
        none if none.is_empty() => none,
        some => format!(" These need no approval there: `{some}`."),
    };
    format!(
        "You are running in a sandbox. {writes} /tmp and a private home directory. The user's other \
         files, credentials and services are absent, and coding CLIs' settings are read-only. {git} \
         The network works only through the proxy in HTTPS_PROXY: a connection to a new host waits \
         while the user is asked, and a 403 from the proxy means that they said no. For a command \
         that needs the user's credentials or services, such as `git push`, `gh` or `docker`, run \
         `subagentd outside COMMAND ARGUMENTS...` with a long timeout: once the user approves, it \
         runs that one command outside, with no stdin, and returns its output.{unasked} Do not try \
         to get round these limits; if one blocks the work, say so."
    )
}
