use serde_json::json;

use super::{items, outcome};
use crate::{
    driver::{
        Action, Ask, Ending, Reply, Setup,
        testing::{Run, setup},
    },
    task::{Mode, Operation, Protocol, Reason, Usage},
};

fn start(recording: &str, variant: &'static str, mode: Mode, prompt: &str) -> Run {
    let mut run = Run::new(recording, variant, setup(Protocol::Codex, mode));
    run.say(1, prompt);
    run
}

fn until_a_tool_call(run: &mut Run) {
    run.until(|action| matches!(action, Action::ToolCall { .. }).then_some(()));
}

#[test]
fn text_streams_once_and_the_answer_is_every_message_since_the_last_tool_call() {
    let mut run = start("answer", "base", Mode::Edit, "THINK: hm\nRUN: echo hi\nSAY: ab\nSAY: cd");
    assert_eq!(run.success(), "ab\n\ncd");
    let story = ["delivered 1", "(hm)", "shell: echo hi", "ok", "a", "b", "\n\nc", "d", "ended"];
    assert_eq!(run.story(), story);
    assert!(run.actions.iter().any(|action| matches!(action, Action::Session(_))));

    run.say(2, "SAY: again");
    run.success();
    let (input_tokens, output_tokens) = (Some(300), Some(30));
    assert_eq!(
        run.spent(),
        Usage { input_tokens, output_tokens, cached_input_tokens: Some(0), ..Usage::default() }
    );
}

#[test]
fn in_ask_mode_everything_is_asked_and_the_agent_hears_why_it_was_denied() {
    let mut run =
        start("approvals", "permissive", Mode::Ask, "WRITE: a\nRUN: ls -l\nSAY: {{heard}}");
    let Ask::Approval { detail, operation, .. } = run.answer(Reply::Allow) else { panic!() };
    assert_eq!(detail, "--- /dev/null\n+++ /project/a\n+hello\n");
    assert_eq!(operation, Operation::Edit(vec!["/project/a".into()]));

    let denial = Reply::Deny { note: Some("not today".to_owned()), automatic: false };
    let Ask::Approval { operation, .. } = run.answer(denial) else { panic!() };
    let (script, dir) = ("ls -l".to_owned(), Some("/project".into()));
    assert_eq!(operation, Operation::Command { script, dir });
    assert!(run.success().ends_with("not today"));
}

#[test]
fn in_edit_mode_only_leaving_the_sandbox_is_asked_even_with_no_reason_given() {
    let input = json!({"cmd": "ls", "sandbox_permissions": "require_escalated"});
    let script = format!("RUN: touch a\nTOOL: exec_command {input}\nSAY: done");
    let mut run = start("escalation", "permissive", Mode::Edit, &script);
    let Ask::Approval { operation, .. } = run.answer(Reply::Allow) else { panic!() };
    let (script, dir) = ("ls".to_owned(), Some("/project".into()));
    assert_eq!(operation, Operation::Unsandboxed { script, dir });
    run.success();
}

#[test]
fn a_question_is_put_to_the_caller() {
    let mut run = start("question", "inquisitive", Mode::Edit, "ASK: Which?");
    let Ask::Question { options, .. } = run.answer(Reply::Answer("Blue".into())) else { panic!() };
    assert_eq!(options, ["Red", "Blue"]);
    assert_eq!(run.success(), r#"RESULT: {"answers":{"colour":{"answers":["Blue"]}}}"#);
}

#[test]
fn a_message_during_a_tool_call_joins_the_turn() {
    let mut run = start("steer", "base", Mode::Edit, "RUN: sleep 1");
    until_a_tool_call(&mut run);
    run.say(2, "SAY: ab");
    run.success();
    let story = ["delivered 1", "shell: sleep 1", "ok", "delivered 2", "a", "b", "ended"];
    assert_eq!(run.story(), story);
}

#[test]
fn an_interrupt_ends_the_command_and_returns_the_unread_message() {
    let mut run = start("interrupt", "base", Mode::Edit, "RUN: sleep 60");
    until_a_tool_call(&mut run);
    run.say(2, "SAY: lost");
    run.interrupt();
    run.until(|action| matches!(action, Action::ToolResult { .. }).then_some(()));
    assert_eq!(run.story(), ["delivered 1", "shell: sleep 60", "returned 2", "ended", "not ok"]);
}

#[test]
fn an_interrupt_during_the_handshake_returns_the_prompt() {
    let mut run = start("early_interrupt", "base", Mode::Edit, "SAY: lost");
    run.interrupt();
    assert_eq!(run.turn_end(), (Ending::Interrupted, None));
    run.say(2, "SAY: ab");
    run.success();
    assert_eq!(run.story(), ["returned 1", "ended", "delivered 2", "a", "b", "ended"]);

    // Nor is an interrupt lost between asking for a turn and its start.
    run.say(3, "WAIT: never");
    run.interrupt();
    assert_eq!(run.turn_end(), (Ending::Interrupted, None));
}

#[test]
fn a_sub_agent_is_background_work_that_must_ask_and_what_it_says_is_not_shown() {
    let input = json!({"message": "RUN: sleep 1\nSAY: secret"});
    let script = format!("TOOL: spawn_agent {input}\nSAY: mine");
    let mut run = start("sub_agent", "base", Mode::Ask, &script);
    run.answer(Reply::Allow);
    run.until_it_does(&Action::Background(false));
    let said = run.actions.iter().filter_map(|action| match action {
        Action::Text(text) => Some(text.as_str()),
        _ => None,
    });
    assert_eq!(said.collect::<String>(), "mine");
    assert_eq!(run.spent().input_tokens, Some(400));
}

#[test]
fn a_rate_limit_fails_the_turn() {
    let (reason, message) = start("rate_limit", "base", Mode::Edit, "FAIL: 429").failure();
    assert_eq!(reason, Reason::RateLimit);
    assert!(message.contains("429"), "{message}");
}

#[test]
fn a_rejected_key_fails_once_the_patience_has_run_out() {
    let mut run = start("rejected_key", "base", Mode::Edit, "FAIL: 401");
    run.until_it_does(&Action::WakeAfter(super::AUTH_PATIENCE));
    run.call(|driver, out| driver.wake(out));
    let (reason, message) = run.failure();
    assert_eq!(reason, Reason::Auth);
    assert!(message.contains("Invalid API key"), "{message}");
}

#[test]
fn an_unknown_thread_is_reported_as_forgotten() {
    let session = Some("0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77".to_owned());
    let setup = Setup { session, ..setup(Protocol::Codex, Mode::Edit) };
    let mut run = Run::new("forgotten", "base", setup);
    run.say(1, "SAY: hello");
    run.until_it_does(&Action::SessionForgotten);
    assert_eq!(run.story(), [""; 0]);
}

#[test]
fn errors_without_an_http_status_have_their_reasons_too() {
    for (info, message, reason) in [
        ("unauthorized", "", Reason::Auth),
        ("other", "Missing environment variable: `KEY`.", Reason::Auth),
        ("usageLimitExceeded", "", Reason::RateLimit),
        ("usageLimitExceeded", "Quota exceeded. Check your plan and billing.", Reason::Billing),
        ("projectSpendLimitExceeded", "", Reason::Billing),
        ("cyberPolicy", "", Reason::Blocked),
        ("contextWindowExceeded", "", Reason::Provider),
    ] {
        let error = json!({"codexErrorInfo": info, "message": message});
        assert_eq!(outcome::failure(&error, &mut Vec::new()).reason, reason, "{error}");
    }
}

#[test]
fn only_a_system_shell_is_looked_through() {
    assert_eq!(items::script(r#"/bin/bash -lc "echo 'a b'""#), "echo 'a b'");
    assert_eq!(items::script(r#"/usr/bin/zsh -c "echo \"\\n"'$a"'"#), r#"echo "\n$a""#);
    for whole in
        ["./bash -lc ls", "/bin/../tmp/bash -c ls", "/bin/bash -c ls extra", "/bin/sh -c '"]
    {
        assert_eq!(items::script(whole), whole);
    }
}

#[test]
fn a_move_is_an_edit_of_both_paths() {
    let change =
        json!({"path": "/a", "kind": {"type": "update", "move_path": "/b"}, "diff": "@@\n"});
    let item = json!({"changes": [change]});
    assert_eq!(items::paths(&item), ["/a", "/b"].map(std::path::PathBuf::from));
    assert_eq!(items::patch(&item), "--- /a\n+++ /b\n@@\n");
}

#[test]
fn a_change_of_model_and_what_is_unknown_are_notices() {
    let (mut driver, mut out) =
        (crate::driver::new(setup(Protocol::Codex, Mode::Edit)), Vec::new());
    for method in ["model/rerouted", "thread/archived", "novelty", "novelty"] {
        let params = json!({"fromModel": "big", "toModel": "small"});
        driver.line(json!({"method": method, "params": params}), &mut out);
    }
    let notices =
        ["the model changed from big to small", "ignored a message of an unknown kind: novelty"];
    assert_eq!(out, notices.map(|text| Action::Notice(text.to_owned())));
    assert!(matches!(outcome::ending(&json!({"status": "paused"}), &mut out), Ending::Failed(_)));
}
