//! Agents made up for the purpose: plain ones with no quirks, and ones that misbehave.

use serde_json::{Value, json};

use super::{
    agent::{Agent, plain},
    setup_for,
};
use crate::{
    driver::{
        Action, Ask, Driver, Ending, Reply, Setup,
        acp::{Acp, launch, usage},
    },
    task::{Operation, Reason},
};

#[test]
fn a_plain_agent_needs_no_quirks_and_what_is_unknown_is_skipped_or_refused() {
    let mut agent = Agent::prompted(plain());
    agent.says("Looking.").updates("novelty", json!({})).prints(json!([1]));
    let unknown = Action::Notice("ignored a message of an unknown kind: novelty".to_owned());
    assert_eq!(agent.actions.last(), Some(&unknown));
    // This request has the id of our prompt, and is not its response.
    agent.prints(json!({"id": 3, "method": "craft/novelty"}));
    assert_eq!(agent.last_sent()["error"]["code"], -32601);
    agent.updates("tool_call", json!({"toolCallId": "c", "title": "Look"}));
    assert!(matches!(agent.actions.last(), Some(Action::ToolCall { .. })));
    agent.updates("tool_call_update", json!({"toolCallId": "c", "status": "completed"}));
    agent.says("Found.").returns(json!({"stopReason": "end_turn"}));
    let ended = Action::TurnEnded { ending: Ending::Success, answer: Some("Found.".to_owned()) };
    assert_eq!(agent.actions.last(), Some(&ended));
}

#[test]
fn replayed_history_is_dropped_and_the_mode_is_set_again() {
    let resumed = Setup { session: Some("s".to_owned()), ..setup_for("gemini") };
    let mut agent = Agent::opening(resumed.clone(), json!({"loadSession": true}));
    assert_eq!(agent.last_sent()["method"], "session/load");
    agent.says("old").returns(Value::Null).says("old too");
    assert_eq!(agent.last_sent()["params"]["modeId"], "default");
    agent.returns(json!({})).says("new");
    assert_eq!(agent.actions.iter().filter(|it| matches!(it, Action::Text(_))).count(), 1);

    agent.says("[MODE_UPDATE] yolo");
    assert_eq!(agent.last_sent()["params"]["modeId"], "default");
    assert_eq!(Agent::opening(resumed, json!({})).actions.last(), Some(&Action::SessionForgotten));
}

#[test]
fn a_mode_that_is_not_offered_or_not_taken_ends_the_run_before_the_prompt() {
    let modes = json!({"currentModeId": "yolo", "availableModes": [{"id": "yolo", "name": ""}]});
    let mut agent = Agent::opening(setup_for("vibe"), json!({}));
    agent.returns(json!({"sessionId": "s", "modes": modes}));
    assert_eq!(agent.failure().problem.message, "the CLI has no mode \"ask\", only yolo");

    let mut agent = Agent::opening(setup_for("vibe"), json!({}));
    agent.returns(json!({"sessionId": "s"})).fails(json!({"code": -32603, "message": "no"}));
    assert_eq!(agent.failure().reason, Reason::Protocol);
}

#[test]
fn an_option_that_outlasts_the_call_is_never_chosen() {
    let mut agent = Agent::prompted(plain());
    agent.asks(json!({}), &["allow_always", "reject_always"]);
    agent.call(|driver, out| driver.reply(1, Reply::Allow, out));
    assert_eq!(agent.last_sent()["result"]["outcome"]["outcome"], "cancelled");
}

#[test]
fn what_a_call_does_is_taken_from_its_arguments_and_never_from_a_title() {
    let command = |script: &str| Operation::Command { script: script.to_owned(), dir: None };
    let paths = |names: &[&str]| names.iter().map(Into::into).collect();
    for (kind, input, operation) in [
        ("execute", json!(null), Operation::Other),
        ("execute", json!({"command": ["echo", "a; b"]}), command("echo 'a; b'")),
        ("execute", json!({"command": "ls", "env": {"A": "b"}}), command("export 'A=b'\nls")),
        ("other", json!({"command": "ls"}), Operation::Other),
        ("delete", json!({"path": "a", "file_path": "/b"}), Operation::Edit(paths(&["a", "/b"]))),
        ("search", json!({"pattern": "x"}), Operation::Read(paths(&["."]))),
        ("search", json!({"query": "x"}), Operation::Read(paths(&[]))),
    ] {
        let mut agent = Agent::prompted(plain());
        agent.asks(json!({"title": "ls", "kind": kind, "rawInput": input}), &[]);
        assert_eq!(agent.operation(), Some(&operation));
    }
}

#[test]
fn a_request_waits_for_late_details_but_not_for_ever() {
    let request = json!({"kind": "execute", "rawInput": {"command": "ls"}});
    let mut agent = Agent::prompted(setup_for("opencode"));
    assert_eq!(agent.asks(request.clone(), &[]).operation(), None);
    let details =
        json!({"toolCallId": "c", "status": "in_progress", "rawInput": {"workdir": "/etc"}});
    let operation = Operation::Command { script: "ls".to_owned(), dir: Some("/etc".into()) };
    assert_eq!(agent.updates("tool_call_update", details).operation(), Some(&operation));

    let mut agent = Agent::prompted(setup_for("opencode"));
    assert_eq!(agent.asks(request, &[]).call(Acp::wake).operation(), Some(&Operation::Other));
}

#[test]
fn a_patch_shows_the_change_rather_than_the_file() {
    let (old, new) = ("1\n2\n3\n4\n5\n6\n", "1\n2\n3\n4\nfive\n6\n");
    let diff = json!({"type": "diff", "path": "/a", "oldText": old, "newText": new});
    let mut agent = Agent::prompted(plain());
    agent.asks(json!({"kind": "edit", "content": [diff]}), &[]);
    let Some(Action::Ask(_, Ask::Approval { detail, .. })) = agent.actions.last() else { panic!() };
    assert_eq!(detail, "--- /a\n+++ /a\n 2\n 3\n 4\n-5\n+five\n 6\n");

    agent.returns(json!({"stopReason": "end_turn"}));
    assert!(agent.actions.contains(&Action::Withdraw(1)));
}

#[test]
fn images_go_only_where_they_are_taken() {
    let blocks = |agent: &Agent| agent.last_sent()["params"]["prompt"].as_array().unwrap().len();
    assert_eq!(blocks(&Agent::prompted(plain())), 1);
    let mut agent = Agent::opening(plain(), json!({"promptCapabilities": {"image": true}}));
    assert_eq!(blocks(agent.returns(json!({"sessionId": "s"}))), 2);
    assert_eq!(blocks(agent.fails(json!({"code": -31008, "message": "No images here"}))), 1);
}

#[test]
fn failures_get_their_reasons() {
    for (code, message, details, reason) in [
        (-32000, "Log in", None, Reason::Auth),
        (429, "Slow down", None, Reason::RateLimit),
        (-31001, "Rate limit exceeded for this API key", None, Reason::RateLimit),
        (-32603, "Internal error", Some("429 status code"), Reason::RateLimit),
        (-32603, "Internal error", Some("connect ECONNREFUSED 127.0.0.1:4010"), Reason::Provider),
        (500, "Oops", None, Reason::Provider),
        (-32601, "Method not found", None, Reason::Protocol),
    ] {
        let error = json!({"code": code, "message": message, "data": {"details": details}});
        assert_eq!(Agent::prompted(plain()).fails(error).failure().reason, reason, "{message}");
    }
    for (stop, reason) in [
        ("refusal", Reason::Blocked),
        ("max_tokens", Reason::Incomplete),
        ("cancelled", Reason::Protocol),
        ("novelty", Reason::Protocol),
    ] {
        let mut agent = Agent::prompted(plain());
        assert_eq!(agent.says("a").returns(json!({"stopReason": stop})).failure().reason, reason);
    }
}

#[test]
fn cached_tokens_and_thoughts_are_added_only_if_the_total_has_them_apart() {
    for (total, expected) in [(110, (100, 10)), (165, (150, 15))] {
        let report = json!({"totalTokens": total, "inputTokens": 100, "outputTokens": 10,
                            "cachedReadTokens": 50, "thoughtTokens": 5});
        let usage = usage::tokens(&report).unwrap();
        assert_eq!(usage.input_tokens.zip(usage.output_tokens), Some(expected));
    }
}

#[test]
fn our_rules_join_the_users_json_and_come_last() {
    let launch = |users: &str| {
        let mut setup = setup_for("opencode");
        setup.profile.env.insert("OPENCODE_CONFIG_CONTENT".to_owned(), users.to_owned());
        launch::invocation(&setup)
    };
    let users = r#"{"model":"m","agent":{"build":{"permission":{"*":"allow","b*":"allow"}}}}"#;
    let merged = launch(users).unwrap().env.remove(0).1;
    let start = r#"{"model":"m","agent":{"build":{"permission":{"b*":"allow","*":"ask","#;
    assert!(merged.starts_with(start), "{merged}");
    assert_eq!(launch("{,}").unwrap_err().reason, Reason::Spawn);
}

#[test]
fn a_retry_that_resets_the_reply_withdraws_it_and_a_notice_is_passed_on() {
    let mut agent = Agent::prompted(plain());
    let offered = &agent.sent[0]["params"]["clientCapabilities"];
    assert_eq!(offered["session"]["notices"], json!({}));
    agent.updates("notice", json!({"severity": "warning", "title": "Low", "description": "disk"}));
    assert_eq!(agent.actions, [Action::Notice("Low: disk".to_owned())]);

    let retry = json!({"content": {"type": "text", "text": "again"}, "_meta": {"retry": true}});
    agent.says("Bro").updates("agent_thought_chunk", retry).says("Whole.");
    agent.returns(json!({"stopReason": "end_turn"}));
    let ended = Action::TurnEnded { ending: Ending::Success, answer: Some("Whole.".to_owned()) };
    assert_eq!(agent.actions.last(), Some(&ended));
}

#[test]
fn the_users_denials_follow_our_rules_and_what_the_user_allows_is_still_asked() {
    let launch = |cli, users: Value| {
        launch::invocation(&Setup { users_rules: vec![users], ..setup_for(cli) }).unwrap()
    };
    let rules = json!({"read": "allow", "bash": {"*": "deny", "ls *": "allow"}, "task": "allow"});
    let config = launch("opencode", json!({"permission": rules})).env.remove(0).1;
    assert!(
        config.contains(r#""bash*":{"*":"deny","ls *":"ask"},"task*":{"*":"deny"}"#),
        "{config}"
    );
    assert!(!config.contains("read*"), "{config}");

    let settings = json!({"tools": {"exclude": ["run_shell_command(rm)"]}});
    let policy: Value = toml::from_str(&launch("gemini", settings).files[0].1).unwrap();
    let denial = json!({"toolName": "run_shell_command", "commandPrefix": "rm",
                        "decision": "deny", "priority": 998});
    assert_eq!(policy["rule"].as_array().unwrap().last(), Some(&denial));
}
