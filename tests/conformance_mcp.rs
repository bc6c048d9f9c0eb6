//! Real Claude Code and real Codex delegate to each other through `subagentd mcp`, with the
//! scripted model of `conformance/model`. Run it with `tests/conformance/offline`.

mod support;

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::json;
use support::{BINARY, Machine, assert_has};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Points a CLI at the model, as the conformance suite does.
fn set_up(machine: &mut Machine, cli: &str, model: &str) {
    let text =
        fs::read_to_string(format!("{REPOSITORY}/tests/conformance/clis/{cli}.toml")).unwrap();
    let text = text.replace("{url}", model).replace("{root}", machine.path("").to_str().unwrap());
    let layers: toml::Table = text.replace("{chatty}", "false").parse().unwrap();
    let entries = |kind| {
        let table = layers["base"].get(kind).and_then(toml::Value::as_table).into_iter().flatten();
        table.map(|(name, value)| (name.clone(), value.as_str().unwrap().to_owned()))
    };
    machine.env.extend(entries("env"));
    for (name, content) in entries("files") {
        let path = machine.path("user").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// `register` is the CLI's own command for adding a server, as docs/mcp.md gives it.
fn delegates(parent: &str, register: &str, child: &str) {
    let devices = procfs::net::dev_status().unwrap().into_values();
    let online = devices.filter(|device| device.name != "lo").any(|it| it.sent_packets > 0);
    assert!(!online, "run this with tests/conformance/offline, or the CLIs phone home");

    let mut machine = Machine::new("max_running = 1");
    std::os::unix::fs::symlink(BINARY, machine.path("bin/subagentd")).unwrap();
    machine
        .env
        .entry("PATH".into())
        .and_modify(|path| *path += &format!(":{REPOSITORY}/.tools/bin"));
    let mut model = machine.program(format!("{REPOSITORY}/.tools/runtime/bin/python3.12"));
    model.args(["-B", &format!("{REPOSITORY}/tests/conformance/model"), "--log", "../model.jsonl"]);
    let mut model = model.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(model.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    for cli in [parent, child] {
        set_up(&mut machine, cli, &format!("http://127.0.0.1:{port}"));
    }
    let registered = machine.program(parent).args(register.split(' ')).output().unwrap();
    assert!(registered.status.success(), "{registered:?}");

    // Only ancestry can lead the server to this home.
    let mut serve = machine.program(BINARY);
    serve.env_remove("SUBAGENTD_HOME").args(["serve", "--home"]).arg(machine.path("home"));
    let daemon = machine.serve_with(serve);
    let call = json!({"agent": child, "prompt": format!("SAY: greetings from {child}")});
    // Claude Code offers an MCP tool only once it is searched for. Codex skips that line.
    let search = json!({"query": "select:mcp__subagentd__start"});
    let report = r"it said {{match:(greetings from \w+)}}";
    let script = format!("TOOL: ToolSearch {search}\nTOOL: start {call}\nSAY: {report}");
    let id = daemon.shell(&script, json!({"agent": parent}));
    let request = daemon.wait(&id, "waiting")["requests"][0].clone();
    assert!(request["summary"].as_str().unwrap().contains("subagentd__start"), "{request}");
    daemon.answer(&id, 1, &json!({"decision": "allow"})).expect(200);

    assert_eq!(daemon.wait(&id, "success")["final"], format!("it said greetings from {child}"));
    let expected =
        json!({"agent": child, "parent": id, "status": "success", "cwd": daemon.path("project")});
    assert_has(&daemon.get("/v1/tasks").json()["tasks"][0], expected);
    // Waiting closes its stdin first, at which it leaves.
    model.wait().unwrap();
}

#[test]
#[ignore = "needs the real CLIs"]
fn claude_delegates_to_codex() {
    delegates("claude", "mcp add -s user subagentd -- subagentd mcp", "codex");
}

#[test]
#[ignore = "needs the real CLIs"]
fn codex_delegates_to_claude() {
    delegates("codex", "mcp add subagentd -- subagentd mcp", "claude");
}
