//! A task's options, steering and questions, with agents that the tests play.

use serde_json::{Value, json};

use super::{
    agent::{Agent, plain},
    setup_for,
};
use crate::{
    driver::{
        Action, Ask, Driver, Ending, Reply, Setup,
        acp::{Acp, launch, names::McpNames},
    },
    task::{McpServer, Operation, Reason, Usage},
};

fn text(value: &str) -> Option<String> {
    Some(value.to_owned())
}

fn with_servers(mut setup: Setup, names: &[&str]) -> Setup {
    let headers = [("Key".to_owned(), "a$b".to_owned())].into();
    let server = McpServer { url: text("http://a/"), headers, ..McpServer::default() };
    setup.mcp_servers = names.iter().map(|name| ((*name).to_owned(), server.clone())).collect();
    setup
}

fn setting(category: &str, current: &str, values: &[&str]) -> Value {
    let options: Vec<_> = values.iter().map(|it| json!({"value": it, "name": it})).collect();
    json!({"id": category, "name": "", "category": category, "type": "select",
           "currentValue": current, "options": options})
}

fn prompt_of(agent: &Agent) -> &str {
    agent.last_sent()["params"]["prompt"][0]["text"].as_str().unwrap()
}

/// An agent between turns that has listed `commands`.
fn commanding(setup: Setup, commands: &[(&str, &str)]) -> Agent {
    let mut agent = Agent::opening(Setup { commands: true, ..setup }, json!({}));
    agent.returns(json!({"sessionId": "s"})).returns(json!({}));
    assert!(matches!(agent.actions.last(), Some(Action::WakeAfter(_))), "it waits for the list");
    let entry = |(name, source): &(&str, &str)| json!({"name": name, "description": "", "_meta": {"source": source}});
    let list: Vec<_> = commands.iter().map(entry).collect();
    agent.updates("available_commands_update", json!({"availableCommands": list}));
    agent.says("Hello.").returns(json!({"stopReason": "end_turn"}));
    agent
}

#[test]
fn a_plain_agent_gets_its_options_by_protocol_or_is_told_what_it_lacks() {
    let setup = Setup { instructions: text("Be brief."), add_dirs: vec!["/a,b".into()], ..plain() };
    let can = json!({"sessionCapabilities": {"systemPrompt": {}, "additionalDirectories": {}},
                     "mcpCapabilities": {"http": true}});
    let mut agent = Agent::opening(with_servers(setup.clone(), &["web"]), can);
    let params = &agent.last_sent()["params"];
    assert_eq!(params["systemPrompt"]["content"][0]["text"], "Be brief.");
    assert_eq!(params["additionalDirectories"], json!(["/a,b"]));
    assert_eq!(params["mcpServers"][0]["headers"], json!([{"name": "Key", "value": "a$b"}]));
    assert_eq!(prompt_of(agent.returns(json!({"sessionId": "s"}))), "hi");

    let mut agent = Agent::prompted(setup);
    assert!(prompt_of(&agent).ends_with("Be brief.\n\nMessage:\nhi"));
    assert_eq!(prompt_of(agent.returns(json!({"stopReason": "end_turn"})).is_told(2, "a")), "a");
    let agent = Agent::opening(with_servers(plain(), &["web"]), json!({}));
    assert!(agent.failure().problem.message.contains("over HTTP"));
}

#[test]
fn additions_are_filled_in_once_and_merged() {
    let setup = Setup {
        instructions: text("Say {model}."),
        effort: text("low"),
        model: text("m.1"),
        session: text("s"),
        ..setup_for("vibe")
    };
    let invocation = launch::invocation(&setup).unwrap();
    let [(_, agent), (path, instructions)] = &invocation.files[..] else { panic!() };
    assert!(path.ends_with("AGENTS.md") && instructions == "Say {model}.");
    let expected = json!({"active_model": "m.1", "models": {"m.1": {"thinking": "low"}}});
    assert_eq!(toml::from_str::<Value>(agent).unwrap(), expected);
    let paths = ("VIBE_AGENT_PATHS".to_owned(), r#"["/task/agent-files/agents"]"#.to_owned());
    assert!(invocation.env.contains(&paths), "{:?}", invocation.env);

    let split = Setup { add_dirs: vec!["/a,/etc".into()], ..setup_for("gemini") };
    assert_eq!(launch::invocation(&split).unwrap_err().reason, Reason::Spawn);
}

#[test]
fn an_effort_is_chosen_among_those_of_the_chosen_model() {
    let models = setting("model", "a", &["a", "b"]);
    for (effort, is_known) in [("max", true), ("low", false)] {
        let setup = Setup { model: text("b"), effort: text(effort), ..plain() };
        let mut agent = Agent::opening(setup, json!({}));
        let efforts = |values| json!([models, setting("thought_level", "off", values)]);
        agent.returns(json!({"sessionId": "s", "configOptions": efforts(&["off", "low"])}));
        agent.returns(json!({"configOptions": efforts(&["off", "max"])}));
        if is_known {
            assert_eq!(agent.last_sent()["params"]["value"], "max");
        } else {
            assert!(agent.failure().problem.message.ends_with("only off, max"));
        }
    }
}

#[test]
fn a_fork_closes_the_original_and_counts_from_what_the_copy_has_spent() {
    let setup = Setup { session: text("old"), fork: true, adopted: true, ..plain() };
    let can = json!({"loadSession": true, "sessionCapabilities": {"close": {}}});
    let mut agent = Agent::opening(setup, can);
    agent.returns(json!({}));
    let cost = json!({"amount": 2.0, "currency": "USD"});
    agent.updates("usage_update", json!({"used": 0, "size": 0, "cost": cost}));
    agent.returns(json!({"sessionId": "s"}));
    let sent = agent.sent.iter().skip(1);
    let sent: Value = sent.map(|it| json!([it["method"], it["params"]["sessionId"]])).collect();
    let expected = json!([
        ["session/load", "old"],
        ["session/fork", "old"],
        ["session/close", "old"],
        ["session/prompt", "s"]
    ]);
    assert_eq!(sent, expected);
    assert!(agent.actions.contains(&Action::Session("s".to_owned())));
    let before = Usage { cost_usd: Some(2.0), ..Usage::default() };
    assert!(agent.actions.contains(&Action::SpentBefore(before)));
}

#[test]
fn an_mcp_tool_has_one_name_unless_it_could_be_of_two_servers() {
    let names = |cli, users: Value| {
        let setup = Setup { users_rules: vec![users], ..setup_for(cli) };
        McpNames::new(&with_servers(setup, &["git", "my-db"]))
    };
    let opencode = names("opencode", json!({"mcp": {"git_hub": {}}}));
    assert_eq!(opencode.translate("git_get_x"), text("mcp__git__get_x"));
    assert_eq!(opencode.translate("git_hub_get"), None);
    assert_eq!(opencode.translate("apply_patch"), text("apply_patch"));
    let vibe = names("vibe", json!({}));
    assert_eq!(vibe.translate("mcp_my_db.get"), text("mcp__my-db__get"));
    assert_eq!(vibe.translate("mcp_git_hub.get"), text("mcp__git_hub__get"));
}

#[test]
fn a_tools_name_is_never_one_that_the_model_chose() {
    let tool = |name: &str| Some(Operation::Tool(name.to_owned()));
    let mut agent = Agent::prompted(setup_for("qwen"));
    let wrapper = json!({"toolCallId": "c", "title": "Call", "_meta": {"toolName": "tool_call"}});
    let read =
        json!({"kind": "read", "rawInput": {"path": "a"}, "_meta": {"toolName": "mcp__a__b"}});
    assert_eq!(
        agent.updates("tool_call", wrapper).asks(read, &[]).operation().cloned(),
        tool("mcp__a__b")
    );

    let mut agent = Agent::prompted(plain());
    assert_eq!(agent.asks(json!({"title": "mcp__a__b"}), &[]).operation(), Some(&Operation::Other));

    for (asked, operation) in [("webfetch", tool("webfetch")), ("a_b", Some(Operation::Other))] {
        let mut agent = Agent::prompted(setup_for("opencode"));
        agent.updates("tool_call", json!({"toolCallId": "c", "title": "webfetch", "rawInput": {}}));
        agent.updates("tool_call_update", json!({"toolCallId": "c", "status": "in_progress"}));
        agent.asks(json!({"title": asked, "kind": "other"}), &[]);
        assert_eq!(agent.operation().cloned(), operation);
    }
}

#[test]
fn only_a_listed_command_runs_and_it_need_not_answer() {
    let listed = [("ship", "user"), ("config", "builtin-command"), ("compress", "builtin-command")];
    let mut agent = commanding(setup_for("qwen"), &listed);
    let succeeded = |agent: &Agent| {
        matches!(agent.actions.last(), Some(Action::TurnEnded { ending: Ending::Success, .. }))
    };
    assert_eq!(prompt_of(agent.is_told(2, " /ship it")), "/ship it");
    assert!(succeeded(agent.returns(json!({"stopReason": "end_turn"}))));
    assert_eq!(agent.is_told(3, "/config a=b").failure().reason, Reason::Blocked);
    let nothing_to_do = json!({"code": -32603, "message": "Compression was not beneficial."});
    assert!(succeeded(agent.is_told(4, "/compress").fails(nothing_to_do)));
    assert_eq!(prompt_of(agent.is_told(5, "/CONFIG a=b")), "Message:\n/CONFIG a=b");

    let mut agent = Agent::opening(Setup { commands: true, ..plain() }, json!({}));
    assert_eq!(prompt_of(agent.returns(json!({"sessionId": "s"})).call(Acp::wake)), "hi");
}

#[test]
fn a_command_that_opencode_would_run_without_asking_is_refused() {
    let commands = json!({"command": {
        "plan": {"agent": "plan"},
        "apart": {"subtask": true},
        "log": {"agent": "build", "template": "!`git log $1`"},
        "status": {"template": "!`git status` $ARGUMENTS"},
    }});
    let listed = ["plan", "a/apart", "log", "status"].map(|name| (name, ""));
    for (message, runs) in [
        ("/plan", false),
        ("/a/apart", false),
        ("/log ; rm a", false),
        ("/log", true),
        ("/status for me@host", true),
        ("/status !`rm a`", false),
        ("/status @/etc/passwd", false),
        ("/compact", true),
    ] {
        let setup = Setup { users_rules: vec![commands.clone()], ..setup_for("opencode") };
        let mut agent = commanding(setup, &listed);
        assert_eq!(prompt_of(agent.is_told(2, message)) == message, runs, "{message}");
    }
}

#[test]
fn a_steer_is_delivered_when_it_is_fetched_and_returned_if_it_never_is() {
    let fetch = json!({"id": "f", "method": "craft/drainMidTurnQueue"});
    let mut agent = Agent::prompted(setup_for("qwen"));
    assert_eq!(agent.is_told(2, "left").actions, []);
    assert_eq!(agent.prints(fetch.clone()).actions, [Action::Delivered(2)]);
    assert_eq!(agent.last_sent()["result"]["messages"], json!(["\nleft"]));

    // It stops after a denial, and would not answer what it fetched.
    agent.is_told(3, "right").asks(json!({}), &["reject_once"]);
    agent.call(|driver, out| driver.reply(1, Reply::Deny { note: None, automatic: false }, out));
    assert_eq!(agent.prints(fetch).last_sent()["result"]["messages"], json!([]));
    agent.returns(json!({"stopReason": "end_turn"}));
    assert!(agent.actions.contains(&Action::Returned(3)));

    let mut agent = Agent::opening(setup_for("qwen"), json!({}));
    agent.is_told(2, "early").call(Acp::interrupt);
    assert_eq!(agent.actions[1..3], [Action::Returned(1), Action::Returned(2)]);
}

#[test]
fn a_form_is_asked_field_by_field_and_is_always_answered() {
    let fields = json!({
        "a": {"type": "array", "description": "Which?", "items": {"enum": ["x", "y"]}},
        "b": {"type": "boolean", "title": "Sure"},
    });
    let params = json!({"message": "Tell me", "requestedSchema": {"properties": fields}});
    let form = json!({"id": "e", "method": "elicitation/create", "params": params});
    let mut agent = Agent::prompted(setup_for("vibe"));
    let options = vec!["x".to_owned(), "y".to_owned()];
    let question =
        Action::Ask(1, Ask::Question { text: "Which?".to_owned(), options, multiple: true });
    assert_eq!(agent.prints(form.clone()).actions, [question]);
    for (ask, answer) in [(1, "x, y"), (2, "no")] {
        agent.call(|driver, out| driver.reply(ask, Reply::Answer(answer.to_owned()), out));
    }
    assert_eq!(agent.last_sent()["result"]["content"], json!({"a": ["x", "y"], "b": false}));

    let unanswered = Reply::Deny { note: None, automatic: true };
    agent.prints(form.clone()).call(|driver, out| driver.reply(3, unanswered, out));
    assert_eq!(agent.last_sent()["result"]["action"], "decline");
    assert_eq!(agent.prints(form).call(Acp::interrupt).last_sent()["result"]["action"], "cancel");
}
