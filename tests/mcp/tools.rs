//! What each tool does and returns.

use serde_json::json;

use crate::{
    client::{Connect, Mcp, request},
    support::{BINARY, Daemon, GATE, Machine, PUPPET, assert_has, id, pluck, roles},
};

crate::on_both_transports!(
    the_tools_are_described_with_plain_schemas,
    a_task_is_started_awaited_resumed_and_stopped,
    a_long_answer_comes_in_parts,
    mistakes_are_explained_to_the_model,
    a_race_is_started_awaited_and_stopped,
);

const FULL: &str = "mcp.allow_full = true";

fn the_tools_are_described_with_plain_schemas(connect: Connect) {
    let daemon = Daemon::new(PUPPET);
    let mut mcp = connect(&daemon, &daemon.token);
    let tools = mcp.tools();
    assert_eq!(pluck(&tools, "name"), json!(["agents", "race", "send", "start", "status", "stop"]));
    for tool in &tools {
        assert!(tool["description"].is_string(), "{tool}");
        for field in tool["inputSchema"]["properties"].as_object().unwrap().values() {
            assert!(field["description"].is_string() && field["type"].is_string(), "{field}");
        }
    }
    assert_eq!(tools[3]["inputSchema"]["required"], json!(["prompt"]));

    let listed = mcp.call("agents", json!({}));
    let agent =
        |name| listed["agents"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(listed["default_agent"], "puppet");
    assert_has(
        agent("shell"),
        json!({"ready": true, "modes": ["read-only", "ask", "edit", "auto"]}),
    );
    assert_has(agent("codex"), json!({"ready": false, "modes": null}));
}

#[test]
fn every_start_option_is_in_the_schema_a_flag_and_a_parameter() {
    let daemon = Daemon::new("");
    let document = daemon.get("/openapi.json").json();
    let options = document["components"]["schemas"]["Start"]["properties"].as_object().unwrap();
    let help = daemon.machine.cli_ok(&["start", "--help"]);
    let tools = Mcp::http(&daemon, &daemon.token).tools();
    let parameters = &tools[3]["inputSchema"]["properties"];
    for name in options.keys().filter(|name| *name != "prompt") {
        let flag = name.replace("attachments", "attach").replace('_', "-");
        let flag = flag.trim_end_matches('s');
        assert!(help.contains(&format!("--{flag}")), "{name} has no flag");
        let withheld = "parent attachments webhook metadata env mcp_servers session";
        let withheld = withheld.split(' ').any(|it| it == name);
        assert_eq!(parameters[name].is_null(), withheld, "{name}");
    }
    assert_has(&parameters["mode"], json!({"enum": ["read-only", "ask", "edit", "auto", "full"]}));
    assert_has(&parameters["timeout"], json!({"type": "string"}));
    assert_has(&parameters["allow"], json!({"type": "array", "items": {"type": "string"}}));
}

fn a_task_is_started_awaited_resumed_and_stopped(connect: Connect) {
    let daemon = Daemon::new(FULL);
    let mut mcp = connect(&daemon, &daemon.token);
    let (prompt, cwd) = (format!("echo up; {GATE}; echo one"), daemon.path("project"));
    let id = id(&mcp
        .call("start", json!({"agent": "shell", "prompt": prompt, "cwd": cwd, "wait_seconds": 0})));
    daemon.wait_for_output(&id, "up");
    let running = mcp.call("status", json!({"task_id": id[..6], "wait_seconds": 0}));
    assert_has(&running, json!({"status": "running", "stdout_tail": "up\n", "final": null}));
    assert!(running["next"].as_str().unwrap().contains("`status`"));
    daemon.open_gate("go");
    let done = json!({"task_id": id, "status": "success", "agent": "shell", "mode": "full", "cwd": cwd, "final": "up\none\n"});
    assert_eq!(mcp.call("status", json!({"task_id": id})), done);

    let sent = mcp.call("send", json!({"task_id": id, "message": "echo two"}));
    assert_has(&sent, json!({"delivery": "resumed", "status": "success", "final": "two\n"}));
    let sent = mcp.call("send", json!({"task_id": id, "message": "sleep 3000", "wait_seconds": 0}));
    assert_eq!(sent["final"], json!(null), "the last turn's answer is not this one's");
    assert_eq!(mcp.call("stop", json!({"task_id": id}))["status"], "stopped");
    assert_has(
        &mcp.call("status", json!({}))["tasks"][0],
        json!({"task_id": id, "status": "stopped"}),
    );
}

fn a_long_answer_comes_in_parts(connect: Connect) {
    let daemon = Daemon::new(FULL);
    let mut mcp = connect(&daemon, &daemon.token);
    let mut part = mcp
        .call("start", json!({"agent": "shell", "prompt": "printf x; printf '語%.0s' {1..30000}"}));
    let mut whole = String::new();
    loop {
        assert!(part.to_string().len() < 16_000);
        whole.push_str(part["final"].as_str().unwrap());
        let Some(offset) = part["next_offset"].as_u64() else { break };
        part = mcp.call("status", json!({"task_id": part["task_id"], "offset": offset}));
    }
    assert_eq!(whole, format!("x{}", "語".repeat(30_000)));
    let beyond = mcp.call("status", json!({"task_id": part["task_id"], "offset": u64::MAX}));
    assert_has(&beyond, json!({"final": null, "next_offset": null}));
}

fn mistakes_are_explained_to_the_model(connect: Connect) {
    let daemon = Daemon::new(FULL);
    let mut mcp = connect(&daemon, &daemon.token);
    mcp.refuses("start", json!({"agent": "nobody", "prompt": "x"}), "use one of claude");
    mcp.refuses("start", json!({"agent": "codex", "prompt": "x"}), "npm install");
    mcp.refuses("start", json!({"promt": "x"}), "`prompt`");
    mcp.refuses("start", json!({"prompt": "x", "timeout": "soon"}), "not a duration");
    mcp.refuses("status", json!({"task_id": "../x"}), "there is no task");
    mcp.refuses("launch", json!({}), "not found");
    let failed = mcp.call("start", json!({"agent": "shell", "prompt": "echo why >&2; exit 3"}));
    assert_has(&failed, json!({"status": "error", "reason": "exit", "stderr_tail": "why\n"}));
}

#[test]
fn stdio_starts_before_the_daemon_and_finds_it_after_a_restart() {
    let machine = Machine::new(FULL);
    let mut early = Mcp::spawn(&mut machine.program(BINARY));
    assert_eq!(early.tools().len(), 6);
    early.refuses("agents", json!({}), "subagentd serve");
    let mut daemon = machine.serve();
    // Bound again, so that it leaves before the machine is checked for processes.
    let mut mcp = early;
    let task = mcp.call("start", json!({"agent": "shell", "prompt": "echo hello"}));
    daemon.crash_and_restart();
    assert_eq!(mcp.call("status", json!({"task_id": task["task_id"]})), task);
}

#[test]
fn on_stdio_the_agents_own_directory_is_the_default() {
    let daemon = Daemon::new(FULL);
    std::fs::create_dir(daemon.path("project/sub")).unwrap();
    let mut mcp = Mcp::stdio(&daemon, &daemon.token);
    for (cwd, expected) in [(None, "project"), (Some("sub"), "project/sub"), (Some("~/"), "user")] {
        let task = mcp.call("start", json!({"agent": "shell", "prompt": "true", "cwd": cwd}));
        assert_eq!(task["cwd"], json!(daemon.path(expected)));
    }
}

#[test]
fn a_wait_holds_up_no_other_call_and_cancelling_it_leaves_the_task() {
    let daemon = Daemon::new(FULL);
    let (id, mut mcp) = (daemon.shell(GATE, json!({})), Mcp::stdio(&daemon, &daemon.token));
    let arguments = json!({"task_id": id, "wait_seconds": 3600});
    let mut wait = request("tools/call", json!({"name": "status", "arguments": arguments}));
    wait["id"] = json!(7);
    mcp.notify(&wait);
    assert_eq!(mcp.tools().len(), 6);
    mcp.notify(
        &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}),
    );
    drop(mcp);
    daemon.open_gate("go");
    daemon.wait(&id, "success");
}

fn a_race_is_started_awaited_and_stopped(connect: Connect) {
    let daemon = Daemon::new(&format!("{FULL}{}", roles(&["a", "b"])));
    daemon.machine.init_repository();
    daemon.cast("a", "echo two > a; result mended");
    daemon.cast("b", "gate never");
    let (mut mcp, cwd) = (connect(&daemon, &daemon.token), daemon.path("project"));
    let race = |agents: &[&str], wait: u32| json!({"agents": agents, "prompt": "fix it", "cwd": cwd, "check": "true", "wait_seconds": wait});
    let won = mcp.call("race", race(&["a", "b"], 90));
    assert_has(&won["winner"], json!({"agent": "a", "final": "mended"}));
    let diff = mcp.call("status", json!({"task_id": won["race_id"], "diff": true}));
    assert!(diff["diff"].as_str().unwrap().contains("+two"), "{diff}");

    let open = mcp.call("race", race(&["b", "b"], 0))["race_id"].clone();
    assert_eq!(
        mcp.call("status", json!({"task_id": open, "wait_seconds": 0}))["status"],
        "running"
    );
    assert_eq!(mcp.call("stop", json!({"task_id": open}))["status"], "stopped");
}
