//! The four real CLIs, replayed. `unusual` has what none of them does.

mod agent;
mod options;
mod unusual;

use std::path::Path;

use crate::{
    config::Config,
    driver::{
        Action, Ask, Ending, Reply, Setup,
        testing::{Run, setup},
    },
    task::{Mode, Operation, Protocol, Reason, Usage},
};

const CLIS: [&str; 4] = ["qwen", "opencode", "gemini", "vibe"];

fn setup_for(cli: &str) -> Setup {
    let mut profile = Config::parse("", Path::new("")).unwrap().agents[cli].clone();
    // Or a recording would depend on whether this machine has a proxy.
    profile.acp.calls_loopback = false;
    Setup { profile, ..setup(Protocol::Acp, Mode::Ask) }
}

fn start(cli: &'static str, recording: &str, variant: &'static str, prompt: &str) -> Run {
    let mut run = Run::of(cli, recording, variant, setup_for(cli));
    run.say(1, prompt);
    run
}

fn deny(note: &str, automatic: bool) -> Reply {
    Reply::Deny { note: Some(note.to_owned()), automatic }
}

/// Adds up both kinds of report, as the keeper does.
fn total(run: &Run) -> Usage {
    let mut session = Usage::default();
    run.actions.iter().fold(run.spent(), |sum, action| match action {
        Action::SpentInSession(total) => sum + session.advance_to(*total),
        _ => sum,
    })
}

#[test]
fn commands_and_edits_are_asked_under_permissive_settings_and_tokens_are_counted_once() {
    for cli in CLIS {
        let script = "RUN: touch a && echo hi\nWRITE: /project/b\nSAY: done";
        let mut run = start(cli, "approvals", "permissive", script);
        let Ask::Approval { operation, .. } = run.answer(Reply::Allow) else { panic!() };
        let script = "touch a && echo hi".to_owned();
        assert_eq!(operation, Operation::Command { script, dir: None }, "{cli}");
        let Ask::Approval { operation, detail, .. } = run.answer(Reply::Allow) else { panic!() };
        assert_eq!(operation, Operation::Edit(vec!["/project/b".into()]), "{cli}");
        assert!(detail.contains("+++ /project/b") && detail.ends_with("+hello\n"), "{detail}");
        assert_eq!(run.success(), "done");
        let story = "delivered 1|shell: touch a && echo hi|ok|edit: /project/b|ok|do|ne|ended";
        assert_eq!(run.story().join("|"), story, "{cli}");

        run.say(2, "SAY: again");
        assert_eq!(run.success(), "again");
        let counted_calls = if cli == "opencode" { 2 } else { 4 };
        assert_eq!(total(&run).input_tokens, Some(100 * counted_calls), "{cli}");
        assert_eq!(total(&run).cost_usd.is_some(), setup_for(cli).profile.reports_cost, "{cli}");
    }
}

#[test]
fn a_command_is_judged_in_the_directory_that_it_names() {
    for (cli, tool, key) in [
        ("qwen", "run_shell_command", "directory"),
        ("opencode", "bash", "workdir"),
        ("gemini", "run_shell_command", "dir_path"),
    ] {
        let input =
            format!(r#"{{"command": "rm a", "description": "d", "{key}": "/project/sub"}}"#);
        let script = format!("RUN: mkdir sub\nTOOL: {tool} {input}");
        let mut run = start(cli, "directory", "base", &script);
        run.answer(Reply::Allow);
        let (_, Ask::Approval { operation, .. }) = run.ask() else { panic!() };
        let (script, dir) = ("rm a".to_owned(), Some("/project/sub".into()));
        assert_eq!(operation, Operation::Command { script, dir }, "{cli}");
        run.interrupt();
        assert_eq!(run.turn_end().0, Ending::Interrupted, "{cli}");
    }
}

#[test]
fn the_reason_for_a_denial_follows_within_the_turn_and_the_policy_gives_it_once() {
    for cli in CLIS {
        let mut run = start(cli, "denials", "base", "RUN: touch a");
        run.answer(deny("RUN: touch b", true));
        run.answer(deny("SAY: a second word from the policy", true));
        let (ending, answer) = run.turn_end();
        assert_eq!(ending, Ending::Success);
        // Two of them stop at a denial; the other two let the model go on.
        assert_eq!(answer.is_some(), matches!(cli, "gemini" | "vibe"), "{cli}: {answer:?}");
        assert!(!run.story().concat().contains("second word"));

        run.say(2, "RUN: touch c");
        run.answer(deny("RUN: touch d", true));
        run.answer(deny("SAY: the caller's note", false));
        assert_eq!(run.success(), "the caller's note", "{cli}");
    }
}

#[test]
fn a_cancel_answers_the_open_request_and_the_session_goes_on() {
    for cli in CLIS {
        let mut run = start(cli, "cancel", "base", "RUN: touch a");
        run.ask();
        run.interrupt();
        assert_eq!(run.turn_end(), (Ending::Interrupted, None), "{cli}");
        assert_eq!(run.story(), ["delivered 1", "shell: touch a", "not ok", "ended"], "{cli}");
        assert_eq!(run.actions.contains(&Action::KillCommands), cli == "vibe");
        run.say(2, "SAY: next");
        assert_eq!(run.success(), "next");
    }
}

#[test]
fn a_rejected_key_is_an_auth_failure() {
    for cli in CLIS {
        let (reason, message) = start(cli, "rejected_key", "base", "FAIL: 401").failure();
        assert_eq!(reason, Reason::Auth, "{cli}: {message}");
        assert!(!message.contains('{'), "{message}");
    }
}

#[test]
fn a_retry_is_reported_as_one() {
    for cli in ["gemini", "vibe"] {
        let mut run = start(cli, "retry", "base", "FAIL: 500");
        run.until(|action| matches!(action, Action::Retrying(_)).then_some(()));
        run.interrupt();
        assert_eq!(run.turn_end(), (Ending::Interrupted, None), "{cli}");
        assert_eq!(run.story(), ["delivered 1", "ended"]);
    }
}

#[test]
fn an_unknown_session_is_reported_as_forgotten() {
    for cli in CLIS {
        let session = Some("0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77".to_owned());
        let mut run = Run::of(cli, "forgotten", "base", Setup { session, ..setup_for(cli) });
        run.say(1, "SAY: hello");
        run.until_it_does(&Action::SessionForgotten);
        assert_eq!(run.story(), ["returned 1"], "{cli}");
    }
}

#[test]
fn an_unknown_model_is_refused_with_the_known_ones() {
    for cli in ["opencode", "vibe"] {
        let model = Some("nonesuch".to_owned());
        let mut run = Run::of(cli, "unknown_model", "base", Setup { model, ..setup_for(cli) });
        run.say(1, "SAY: hello");
        let (reason, message) = run.failure();
        assert_eq!(reason, Reason::Spawn);
        assert!(message.contains("nonesuch") && message.contains("mock"), "{message}");
    }
}
