//! What an agent may not do through MCP, unless the user says so.

use serde_json::json;

use crate::{
    client::{Connect, Mcp, initialize},
    support::{Daemon, PUPPET, assert_has, id, pluck},
};

crate::on_both_transports!(
    mode_full_is_out_of_reach,
    no_approval_can_be_answered,
    a_question_is_answered_by_a_message,
    the_user_can_let_it_answer_approvals,
    a_tokens_limits_hold,
);

fn mode_full_is_out_of_reach(connect: Connect) {
    let daemon =
        Daemon::new(&format!("agents.raw = {{ protocol = 'text', command = ['cat'] }}{PUPPET}"));
    let mut mcp = connect(&daemon, &daemon.token);
    mcp.refuses(
        "start",
        json!({"agent": "shell", "mode": "full", "prompt": "true"}),
        "mcp.allow_full",
    );
    mcp.refuses(
        "start",
        json!({"agent": "raw", "prompt": "its only mode is full"}),
        "mcp.allow_full",
    );
    let script = mcp.call("start", json!({"agent": "shell", "prompt": "make"}));
    assert_has(&script, json!({"mode": "edit", "status": "waiting"}));

    let finished = id(&daemon.wait(&daemon.shell("true", json!({})), "success"));
    let asking =
        id(&daemon.wait(&daemon.puppet("question Which", json!({"mode": "full"})), "waiting"));
    for id in [finished, asking] {
        mcp.refuses("send", json!({"task_id": id, "message": "make"}), "mcp.allow_full");
    }
}

fn no_approval_can_be_answered(connect: Connect) {
    let daemon = Daemon::new(PUPPET);
    let mut mcp = connect(&daemon, &daemon.token);
    mcp.refuses("start", json!({"prompt": "try make", "allow": ["make"]}), "mcp.allow_answers");
    let task = mcp.call("start", json!({"prompt": "try make; result over"}));
    assert_has(&task["requests"][0], json!({"kind": "approval", "summary": "make"}));
    assert!(task["next"].as_str().unwrap().contains("Only the user"));

    let id = id(&task);
    mcp.refuses(
        "answer",
        json!({"task_id": id, "request_id": 1, "decision": "allow"}),
        "not found",
    );
    let sent = mcp.call("send", json!({"task_id": id, "message": "allow", "wait_seconds": 1}));
    assert_has(&sent, json!({"status": "waiting", "delivery": "steered"}));
    assert_eq!(daemon.events_of(&id, "answer").len(), 0);
}

fn a_question_is_answered_by_a_message(connect: Connect) {
    let daemon = Daemon::new(PUPPET);
    let mut mcp = connect(&daemon, &daemon.token);
    let task = mcp.call("start", json!({"prompt": "question Which; result over"}));
    assert_has(&task["requests"][0], json!({"kind": "question", "options": ["Red", "Blue"]}));
    let sent = mcp.call("send", json!({"task_id": task["task_id"], "message": "Blue"}));
    assert_has(&sent, json!({"delivery": "answered", "final": "over"}));
    assert_eq!(daemon.events_of(&id(&task), "answer")[0]["answer"], "Blue");
}

fn the_user_can_let_it_answer_approvals(connect: Connect) {
    let daemon = Daemon::new(&format!("mcp.allow_answers = true{PUPPET}"));
    let mut mcp = connect(&daemon, &daemon.token);
    assert_eq!(mcp.tools()[1]["name"], "answer");
    let id = id(&mcp.call(
        "start",
        json!({"prompt": "try make; try ninja; try rake; result over", "allow": ["make"]}),
    ));
    let next = mcp.call("answer", json!({"task_id": id, "request_id": 1, "decision": "allow"}));
    assert_eq!(next["requests"][0]["summary"], "rake");
    let done = mcp.call("answer", json!({"task_id": id, "request_id": 2, "decision": "deny"}));
    assert_has(&done, json!({"final": "over", "denied_count": 1}));
    mcp.refuses("start", json!({"mode": "full", "prompt": "x"}), "mcp.allow_full");
}

fn a_tokens_limits_hold(connect: Connect) {
    let daemon =
        Daemon::new(&format!("mcp = {{ allow_answers = true, allow_full = true }}{PUPPET}"));
    let token = |limits: &str| {
        let arguments: Vec<_> = ["token", "create"].into_iter().chain(limits.split(' ')).collect();
        daemon.machine.cli_ok(&arguments)
    };
    let others = daemon.shell("true", json!({}));
    let mut mcp =
        connect(&daemon, &token("bot --agent puppet --max-mode ask --no-answer --root ."));
    assert_eq!(
        pluck(mcp.call("agents", json!({}))["agents"].as_array().unwrap(), "name"),
        json!(["puppet"])
    );
    assert_eq!(mcp.tools().len(), 6);
    mcp.refuses("start", json!({"agent": "shell", "prompt": "true"}), "only to puppet");
    mcp.refuses("start", json!({"mode": "edit", "prompt": "x"}), "its widest is ask");
    mcp.refuses("start", json!({"cwd": daemon.path("user"), "prompt": "x"}), "only under");
    mcp.refuses("status", json!({"task_id": others}), "there is no task");
    let task = mcp.call("start", json!({"prompt": "question Which"}));
    let sent =
        mcp.call("send", json!({"task_id": task["task_id"], "message": "Blue", "wait_seconds": 0}));
    assert_eq!(sent["delivery"], "steered");

    let mut mcp = connect(&daemon, &token("viewer --read-only"));
    assert_eq!(mcp.call("status", json!({"task_id": others}))["status"], "success");
    mcp.refuses("stop", json!({"task_id": others}), "read-only");
    mcp.refuses("send", json!({"task_id": task["task_id"], "message": "Blue"}), "read-only");
}

#[test]
fn http_needs_a_token_and_keeps_to_the_body_limit() {
    let daemon = Daemon::new("limits.body_bytes = 1000");
    for token in ["", "wrong"] {
        daemon.with_token(token).post("/mcp", &initialize()).refused(401, "unauthorized", "token");
        daemon.with_token(token).get("/mcp").refused(401, "unauthorized", "token");
    }
    daemon.call("POST", "/mcp", &[b' '; 2000]).refused(413, "too_large", "1000 bytes");
}

#[test]
fn a_task_hands_on_no_more_than_its_own_mode_and_directory() {
    let daemon = Daemon::new("");
    daemon.machine.init_repository();
    let finished = |options| id(&daemon.wait(&daemon.shell("true", options), "success"));
    let parent = finished(json!({"mode": "read-only"}));
    let mut mcp = Mcp::over(&daemon.with_header("subagentd-parent", &parent));
    let agents = mcp.call("agents", json!({}));
    let shell = agents["agents"].as_array().unwrap().iter().find(|it| it["name"] == "shell");
    assert_eq!(shell.unwrap()["modes"], json!(["read-only"]));

    let child = mcp.call("start", json!({"agent": "shell", "prompt": "true", "worktree": true}));
    assert_has(&child, json!({"mode": "read-only", "status": "success"}));
    let sent = mcp.call("send", json!({"task_id": id(&child), "message": "echo again"}));
    assert_eq!(sent["final"], "again\n");

    let outside = daemon.path("project/../user");
    for mut wider in [json!({"mode": "edit"}), json!({"mode": "read-only", "cwd": outside})] {
        let other = finished(wider.clone());
        mcp.refuses("send", json!({"task_id": other, "message": "true"}), "mcp.allow_full");
        (wider["agent"], wider["prompt"]) = (json!("shell"), json!("true"));
        mcp.refuses("start", wider, "mcp.allow_full");
    }
}
