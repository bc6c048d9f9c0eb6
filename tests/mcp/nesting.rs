//! Tasks that start tasks through MCP, with none of our variables to go by.

use std::fs;

use serde_json::{Value, json};

use crate::{
    client::{initialize, initialized, request},
    support::{BINARY, Daemon, assert_has, id, until},
};

/// Makes a script that makes a call and prints the reply.
type Delegate = fn(&Daemon, &Value) -> String;

fn on_stdio(_: &Daemon, call: &Value) -> String {
    let (initialize, initialized) = (initialize(), initialized());
    format!(
        r#"coproc env -i {BINARY} mcp
        printf '%s\n' '{initialize}' '{initialized}' '{call}' >&"${{COPROC[1]}}"
        read -ru "${{COPROC[0]}}"; read -ru "${{COPROC[0]}}"; echo "$REPLY""#
    )
}

fn over_http(daemon: &Daemon, call: &Value) -> String {
    let (socket, length) =
        (daemon.url.replace("http://", "").replace(':', "/"), call.to_string().len());
    let headers = format!(
        "POST /mcp HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {}\r\ncontent-length: {length}\r\n\
         content-type: application/json\r\naccept: application/json, text/event-stream\r\nconnection: close",
        daemon.token
    );
    format!("exec 3<>/dev/tcp/{socket}; printf %s '{headers}\r\n\r\n{call}' >&3; tail -n1 <&3")
}

/// Starts a task that delegates `prompt`, and waits for it for as long as that takes.
fn delegating(daemon: &Daemon, delegate: Delegate, prompt: &str) -> String {
    let arguments = json!({"agent": "shell", "prompt": prompt, "wait_seconds": 3600});
    let call = request("tools/call", json!({"name": "start", "arguments": arguments}));
    fs::write(daemon.path("project/delegate"), delegate(daemon, &call)).unwrap();
    daemon.shell("bash delegate", json!({}))
}

fn tasks(daemon: &Daemon) -> Vec<Value> {
    daemon.get("/v1/tasks").json()["tasks"].as_array().unwrap().clone()
}

fn nests_to_the_limit_with_one_place(delegate: Delegate) {
    let daemon = Daemon::new("max_running = 1\nmcp.allow_full = true");
    let root = daemon.wait(&delegating(&daemon, delegate, "bash delegate"), "success");
    assert!(root["final"].as_str().unwrap().contains("already 3 tasks deep"), "{root:#}");
    let [grandchild, child, _] = &tasks(&daemon)[..] else { panic!("{:#?}", tasks(&daemon)) };
    assert_has(child, json!({"parent": id(&root), "status": "success", "cwd": root["cwd"]}));
    assert_has(grandchild, json!({"parent": id(child), "status": "success"}));
}

#[test]
fn tasks_nest_to_the_limit_with_one_place_on_stdio() {
    nests_to_the_limit_with_one_place(on_stdio);
}

#[test]
fn tasks_nest_to_the_limit_with_one_place_over_http() {
    nests_to_the_limit_with_one_place(over_http);
}

#[test]
fn stopping_the_parent_stops_its_child() {
    let daemon = Daemon::new("mcp.allow_full = true");
    let parent = delegating(&daemon, on_stdio, "touch up; sleep 3000");
    until("the child to run", || daemon.path("project/up").exists());
    daemon.stop(&parent);
    assert_has(&tasks(&daemon)[0], json!({"parent": parent, "status": "stopped"}));
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn a_child_may_work_in_its_parents_scratch_directory() {
    let daemon = Daemon::new("");
    let arguments = json!({"agent": "shell", "prompt": "cat notes"});
    let call = request("tools/call", json!({"name": "start", "arguments": arguments}));
    let script = daemon.path("project/delegate");
    fs::write(&script, on_stdio(&daemon, &call)).unwrap();
    let prompt = format!("echo shared > notes; bash {}", script.display());
    daemon.wait(&daemon.shell(&prompt, json!({"cwd": null})), "success");
    assert_has(
        &daemon.status(&id(&tasks(&daemon)[0])),
        json!({"mode": "edit", "final": "shared\n"}),
    );
}
