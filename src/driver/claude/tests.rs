mod unusual;

use serde_json::json;

use super::tools::Call;
use crate::{
    driver::{
        Action, Ask, Ending, Reply, Setup,
        testing::{Run, setup},
    },
    task::{Mode, Operation, Protocol, Reason, Usage},
};

fn start(recording: &str, variant: &'static str, prompt: &str) -> Run {
    let mut run = Run::new(recording, variant, setup(Protocol::Claude, Mode::Edit));
    run.say(1, prompt);
    run
}

#[test]
fn text_streams_once_and_the_answer_is_what_follows_the_last_tool_call() {
    let mut run = start("answer", "base", "THINK: hm\nSAY: look\nRUN: echo hi\nSAY: {{result}}!!");
    run.answer(Reply::Allow);
    assert_eq!(run.success(), "hi!!");
    let story = ["delivered 1", "(hm)", "lo", "ok", "shell: echo hi", "ok", "hi", "!!", "ended"];
    assert_eq!(run.story(), story);
    assert!(run.actions.iter().any(|action| matches!(action, Action::Session(_))));

    run.say(2, "SAY: again");
    run.success();
    let (input_tokens, output_tokens) = (Some(300), Some(30));
    assert_eq!(
        run.spent(),
        Usage {
            input_tokens,
            output_tokens,
            cached_input_tokens: Some(0),
            ..Usage::costing(0.0018)
        }
    );
}

#[test]
fn permissive_settings_skip_no_approval_and_the_agent_hears_why_it_was_denied() {
    let script = "RUN: mkdir a && cd a\nWRITE: .claude/b\nRUN: ls";
    let mut run = start("approvals", "permissive", script);
    run.answer(Reply::Allow);

    // Claude has a prompt of its own for this file, which the first answer covers.
    let Ask::Approval { detail, operation, .. } = run.answer(Reply::Allow) else { panic!() };
    assert!(detail.ends_with("/.claude/b\n@@ the whole file @@\n+hello\n"), "{detail}");
    assert_eq!(operation, Operation::Edit(vec!["/project/a/.claude/b".into()]));

    let denial = Reply::Deny { note: Some("not today".to_owned()), automatic: false };
    let Ask::Approval { operation, .. } = run.answer(denial) else { panic!() };
    let (script, dir) = ("ls".to_owned(), Some("/project/a".into()));
    assert_eq!(operation, Operation::Command { script, dir });
    assert!(run.success().ends_with("not today"));
}

#[test]
fn bare_mode_skips_no_approval_either() {
    let mut run = start("bare", "bare", "RUN: ls");
    assert!(matches!(run.answer(Reply::Allow), Ask::Approval { summary, .. } if summary == "ls"));
    run.success();
}

#[test]
fn several_questions_are_asked_one_at_a_time() {
    let options =
        json!([{"label": "A", "description": "first"}, {"label": "B", "description": ""}]);
    let question =
        |text| json!({"question": text, "header": "h", "multiSelect": false, "options": options});
    let input = json!({"questions": [question("One?"), question("Two?")]});
    let mut run = start("questions", "base", &format!("TOOL: AskUserQuestion {input}"));

    let (text, options) = ("One?\n- A: first".to_owned(), vec!["A".to_owned(), "B".to_owned()]);
    assert_eq!(
        run.answer(Reply::Answer("B".to_owned())),
        Ask::Question { text, options, multiple: false }
    );
    run.answer(Reply::Answer("neither".to_owned()));
    let answer = run.success();
    assert!(answer.contains(r#""One?"="B""#) && answer.contains(r#""Two?"="neither""#), "{answer}");
}

#[test]
fn a_message_during_a_tool_call_joins_the_turn() {
    let mut run = start("steer", "base", "RUN: sleep 1");
    run.answer(Reply::Allow);
    run.say(2, "SAY: ab");
    run.success();
    let story = ["delivered 1", "shell: sleep 1", "ok", "delivered 2", "a", "b", "ended"];
    assert_eq!(run.story(), story);
}

#[test]
fn an_interrupt_returns_the_unread_message_which_can_then_be_sent_again() {
    let mut run = start("interrupt", "base", "RUN: true");
    run.ask();
    run.say(2, "SAY: again");
    run.interrupt();
    assert_eq!(run.turn_end(), (Ending::Interrupted, None));
    assert!(run.actions.contains(&Action::Returned(2)));
    run.say(2, "SAY: again");
    assert_eq!(run.success(), "again");
}

#[test]
fn an_interrupt_that_overtakes_its_turn_still_ends_it() {
    let mut run = start("early_interrupt", "base", "WAIT: never");
    run.interrupt();
    assert_eq!(run.turn_end(), (Ending::Interrupted, None));
    assert_eq!(run.story(), ["returned 1", "ended"]);
}

#[test]
fn background_work_lasts_until_the_turn_that_reports_it_and_its_output_is_free_to_read() {
    let mut run =
        start("background", "base", "SPAWN: sleep 1\nREAD: {{match:(/\\S+output)}}\nSAY: ab");
    run.answer(Reply::Allow);
    assert_eq!(run.success(), "ab");
    run.until_it_does(&Action::Background(false));
    let marks = ["background true", "ended", "began", "background false"];
    let story: Vec<_> = run.story().into_iter().filter(|it| marks.contains(&&**it)).collect();
    assert_eq!(story, ["background true", "ended", "began", "ended", "background false"]);
}

#[test]
fn a_sub_agent_must_ask_too_and_what_it_says_is_not_shown() {
    let input = json!({"description": "help", "prompt": "RUN: ls\nSAY: secret"});
    let mut run = start("sub_agent", "permissive", &format!("TOOL: Agent {input}\nSAY: mine"));
    assert!(matches!(run.answer(Reply::Allow), Ask::Approval { summary, .. } if summary == "ls"));
    run.until_it_does(&Action::Background(false));
    assert!(!run.story().concat().contains("secret"), "{:?}", run.story());
}

#[test]
fn an_api_error_labelled_success_is_a_failure_and_not_the_agent_s_text() {
    let mut run = start("rate_limit", "impatient", "FAIL: 429");
    let (reason, message) = run.failure();
    assert_eq!(reason, Reason::RateLimit);
    assert!(message.contains("Rate limit reached"), "{message}");
    assert!(run.actions.contains(&Action::Retrying("HTTP 429 (rate_limit); retry 1 of 1".into())));
    assert_eq!(run.story(), ["delivered 1", "ended"]);
}

#[test]
fn a_rejected_key_fails_without_waiting_for_ten_retries() {
    let mut run = start("rejected_key", "base", "FAIL: 401");
    assert_eq!(run.failure().0, Reason::Auth);
    run.call(|driver, out| driver.close(out));
}

#[test]
fn an_unknown_session_is_reported_as_forgotten() {
    let session = Some("0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77".to_owned());
    let setup = Setup { session, ..setup(Protocol::Claude, Mode::Edit) };
    let mut run = Run::new("forgotten", "base", setup);
    run.say(1, "SAY: hello");
    run.until_it_does(&Action::SessionForgotten);
    assert_eq!(run.actions, [Action::SessionForgotten]);
}

#[test]
fn tools_are_judged_by_what_they_can_touch() {
    let read = |paths: &[&str]| Operation::Read(paths.iter().map(Into::into).collect());
    let tool = |name: &str| Operation::Tool(name.to_owned());
    let unsandboxed = Operation::Unsandboxed { script: "ls".into(), dir: Some("/p".into()) };
    for (name, input, expected) in [
        ("Grep", json!({"pattern": "/x/.."}), read(&["/p"])),
        ("Grep", json!({"pattern": "x", "path": "~/.ssh"}), read(&["~/.ssh"])),
        ("Glob", json!({"pattern": "../*"}), read(&[])),
        ("Glob", json!({"pattern": "/etc/*", "path": "src"}), read(&[])),
        ("Read", json!({}), read(&[])),
        ("NotebookEdit", json!({"notebook_path": "/n"}), Operation::Edit(vec!["/n".into()])),
        ("Bash", json!({"command": "ls", "dangerouslyDisableSandbox": true}), unsandboxed),
        ("Agent", json!({"isolation": "worktree"}), tool("Agent")),
        ("mcp__files__read", json!({"file_path": "/p/a"}), tool("mcp__files__read")),
    ] {
        let call = Call { id: "1", name, input: &input };
        let Ask::Approval { operation, .. } = call.approval(Some("/p".as_ref())) else { panic!() };
        assert_eq!((operation, call.is_inward()), (expected, false), "{name} {input}");
    }
}
