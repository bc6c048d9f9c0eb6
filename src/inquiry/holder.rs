//! Which process has a session open. A wrong answer would lock a session for nothing, so each
//! sign here is one that only the CLI gives, and a CLI that gives none goes unseen.

use std::path::Path;

use super::{claude, transcripts};
use crate::{
    os::{self, Process},
    profile::Profile,
    task::Protocol,
};

/// What comes before a session's id, beside the word that the profile's `attach` has there.
const RESUMING: &[&str] = &["--resume", "-r", "--session", "--session-id", "-s"];
const FORKING: &[&str] = &["--fork", "--fork-session"];
const INTERPRETERS: &[&str] = &["bash", "bun", "node", "python", "sh"];

/// A live process of the CLI that has this session open, as far as can be seen. Blocks.
///
/// Some agents give every session the same name. So a task's process, perhaps of another daemon,
/// counts only for a session that is adopted, and only in the directory where it is.
pub fn holder(profile: &Profile, session: &str, adopted_in: Option<&Path>) -> Option<u32> {
    let registry = claude::config_dir(profile).join("sessions");
    let holds = |process: &Process| {
        let argv = || process.arguments();
        match profile.protocol {
            // Its arguments say only which session it began with.
            Protocol::Claude => match registered(&registry, process) {
                Some(open) => open == session,
                None => resumes(profile, &argv(), session),
            },
            Protocol::Codex => {
                let end = format!("-{session}.jsonl");
                let is_rollout = |path: &Path| path.to_string_lossy().ends_with(&end);
                argv().first().is_some_and(|program| base_name(program).starts_with("codex"))
                    && process.written_files().iter().any(|path| is_rollout(path))
            }
            _ => resumes(profile, &argv(), session),
        }
    };
    let counts = |process: &Process| {
        !process.is_in_a_task() || adopted_in.is_some() && process.cwd().as_deref() == adopted_in
    };
    os::all_processes().find(|it| holds(it) && counts(it) && it.is_alive()).map(|it| it.pid)
}

/// The session that a process of Claude Code says that it is in. Older versions keep no such file.
fn registered(registry: &Path, process: &Process) -> Option<String> {
    let entry = transcripts::document(&registry.join(format!("{}.json", process.pid))).ok()?;
    // The file outlasts a process that was killed.
    let is_its = entry["procStart"].as_str()?.parse() == Ok(process.started);
    entry["sessionId"].as_str().filter(|_| is_its).map(str::to_owned)
}

/// Whether `argv` is that of the CLI, told to go on in the session.
fn resumes(profile: &Profile, argv: &[String], session: &str) -> bool {
    let is_interpreter =
        |word: &str| INTERPRETERS.contains(&word.trim_end_matches(|c: char| !c.is_alphabetic()));
    let mut programs = argv.iter().filter(|word| !word.starts_with('-')).map(|it| base_name(it));
    let program =
        programs.next().filter(|first| !is_interpreter(first)).or_else(|| programs.next());
    let names = [profile.command.first(), profile.attach.first()];
    let is_cli = names.into_iter().flatten().any(|name| Some(base_name(name)) == program);

    let (given, own) = (flag_before(argv, session), flag_before(&profile.attach, "{session}"));
    is_cli
        && given.is_some_and(|flag| RESUMING.contains(&flag) || given == own)
        && !argv.iter().any(|word| FORKING.contains(&word.as_str()))
}

/// The flag in `FLAG VALUE` or `FLAG=VALUE`.
fn flag_before<'a>(argv: &'a [String], value: &str) -> Option<&'a str> {
    argv.windows(2).find_map(|pair| match pair[1].split_once('=') {
        Some((flag, given)) if given == value => Some(flag),
        _ => (pair[1] == value).then_some(&*pair[0]),
    })
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[test]
fn only_the_cli_that_goes_on_in_the_session_holds_it() {
    let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let (command, attach) = (words("vibe-acp"), words("vibe open {session}"));
    let profile = Profile { command, attach, ..Profile::default() };
    for (line, holds) in [
        ("vibe open ID", true),
        ("/bin/vibe --model x --resume=ID", true),
        ("/bin/python3.12 -B /bin/vibe -r ID", true),
        ("vibe --resume ID --fork-session", false),
        ("vibe --resume ID2", false),
        ("vibe --prompt ID", false),
        ("subagentd start vibe --session ID", false),
        ("curl -s ID", false),
        ("node tool.js vibe --resume ID", false),
    ] {
        assert_eq!(resumes(&profile, &words(line), "ID"), holds, "{line}");
    }
}
