//! The doctor, with real executables and a real MCP server.

mod examination;
mod support;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::{any, get, post},
};
use examination::{assert_says, named, serve_mcp};
use serde_json::{Value, json};
use support::{Daemon, Machine};

fn script(body: &str) -> String {
    format!("#!/bin/sh\n{body}\n")
}

fn agents(names: &[&str], settings: &str) -> String {
    let table =
        |name| format!("[agents.{name}]\nprotocol = 'text'\ncommand = ['{name}']\n{settings}\n");
    names.iter().map(table).collect()
}

/// A port that nothing listens on, for as long as the socket is held.
fn closed_port() -> (tokio::net::TcpSocket, u16) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[test]
fn every_state_has_its_hint_and_no_process_is_left() {
    let names = ["good", "gone", "shebang", "dangling", "locked", "inner", "failing", "flood"];
    let machine = Machine::new(
        &[
            agents(&names, "install = 'npm install -g thing'"),
            agents(&["hanging"], "probe_timeout = '2s'"),
            agents(&["flaky"], "probe_retries = 1"),
        ]
        .concat(),
    );
    let stray = "setsid sleep 600 & echo $! >> ~/strays";
    machine.plant("bin/good", &script(&format!("{stray}; echo \"good v1.2.3 $CI\"")));
    machine.plant("user/.local/share/pipx/venvs/thing/bin/shebang", "#!/no/such/python3\n");
    machine.link("bin/shebang", machine.path("user/.local/share/pipx/venvs/thing/bin/shebang"));
    machine.link("bin/dangling", "/no/such/lib/node_modules/@a/b/cli.js");
    fs::write(machine.path("bin/locked"), script("true")).unwrap();
    machine.plant("bin/inner", &script("exec /no/such/program"));
    machine.plant("bin/failing", &script(r"printf '\033[31mno licence' >&2; exit 3"));
    machine.plant("bin/flood", &script("echo 4.5; head -c 5000000 /dev/zero"));
    machine.plant("bin/hanging", &script(&format!("trap '' TERM; {stray}; wait")));
    machine.plant("bin/flaky", &script("test -e ~/tried || { touch ~/tried; exit 1; }"));

    let report = machine.report(&[]);
    for (name, state, words) in [
        ("good", "ok", r#""version":"1.2.3""#),
        ("flood", "ok", r#""version":"4.5""#),
        ("flaky", "ok", r#""source":"command""#),
        ("gone", "missing", "run `npm install -g thing`"),
        (
            "shebang",
            "broken",
            "`/no/such/python3`, which is gone; install that, or run `pipx reinstall thing`",
        ),
        ("dangling", "broken", "npm install -g --prefix /no/such @a/b"),
        ("locked", "broken", "chmod +x"),
        ("inner", "broken", "/no/such/program"),
        ("failing", "error", r#""output":"no licence""#),
        ("hanging", "timeout", "probe_timeout"),
    ] {
        let agent = named(&report["agents"], name);
        assert_eq!(
            (&agent["state"], &agent["ready"]),
            (&json!(state), &json!(state == "ok")),
            "{agent}"
        );
        assert_says(agent, words);
    }
    let strays = fs::read_to_string(machine.path("user/strays")).unwrap();
    assert_eq!(strays.lines().count(), 2);
    assert!(strays.lines().all(|pid| !Path::new("/proc").join(pid).exists()));
}

#[test]
fn probes_run_side_by_side() {
    let machine = Machine::new(&agents(&["ping", "pong"], ""));
    for (name, other) in [("ping", "pong"), ("pong", "ping")] {
        let meet = format!("touch ~/{name}; until test -e ~/{other}; do sleep 0.01; done");
        machine.plant(&format!("bin/{name}"), &script(&meet));
    }
    let report = machine.report(&[]);
    assert!(["ping", "pong"].iter().all(|name| named(&report["agents"], name)["state"] == "ok"));
}

#[test]
fn off_path_the_newest_version_is_found_and_gets_its_own_node() {
    let machine =
        Machine::new("[tools.finder]\ncommands = ['fd', 'fdfind']\nsearch_paths = ['$OPT/*']");
    for version in ["v9.11.2", "v22.3.0", "v22.10.1"] {
        let bin = format!("user/.nvm/versions/node/{version}/bin");
        machine.plant(&format!("{bin}/node"), &script(&format!("echo {version}")));
        machine.plant(&format!("{bin}/gemini"), "#!/usr/bin/env node\n");
    }
    machine.plant("user/.npmrc", "prefix = ~/npm\n");
    machine.plant("user/npm/bin/qwen", "#!/usr/bin/env node\n");
    machine.link("bin/gemini", "/no/such/file");
    machine.plant("[opt]/1/fdfind", &script("echo 10.2"));

    let report = machine.report(&[("OPT", machine.path("[opt]").to_str().unwrap())]);
    for name in ["gemini", "qwen"] {
        let agent = named(&report["agents"], name);
        assert_eq!((&agent["version"], &agent["source"]), (&json!("22.10.1"), &json!("path")));
    }
    assert_eq!(named(&report["tools"], "finder")["version"], "10.2");
    assert_eq!(named(&report["tools"], "git")["source"], "command");
}

#[test]
fn it_fails_until_a_coding_cli_is_ready_and_writes_the_index_either_way() {
    let machine = Machine::new("[tools.sh]\npurpose = 'a | b'\ncommands = ['/bin/true']");
    machine.plant("bin/vibe-acp", &script("echo vibe-acp 2.9.10"));
    let output = machine.doctor().output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{table}");
    for advice in ["MISTRAL_API_KEY is not set", "2.9.10 is older", "npm install -g @openai/codex"]
    {
        assert!(table.contains(advice), "{table}");
    }

    let index = |name| fs::read_to_string(machine.path("home").join(name)).unwrap();
    let vibe = || {
        let index: Value = serde_json::from_str(&index("tool-index.json")).unwrap();
        let vibe = index["tools"].as_array().unwrap().iter().find(|tool| tool["tool"] == "vibe");
        ["available", "ready", "source"].map(|key| vibe.unwrap()[key].clone())
    };
    assert_eq!(vibe(), [json!(true), json!(false), json!("command")]);
    assert!(index("tool-index.md").contains(r"| sh | a \| b | yes | yes | /bin/true |"));

    machine.plant("user/.vibe/.env", "MISTRAL_API_KEY='hush'\n");
    let report = machine.report(&[]);
    assert_eq!((&report["ready"], &vibe()[1]), (&json!(true), &json!(true)));
    assert_says(&named(&report["agents"], "vibe")["login"], ".vibe/.env");
    for advice in ["the oldest that is known to work", "uv tool upgrade mistral-vibe"] {
        assert_says(&named(&report["agents"], "vibe")["warnings"], advice);
    }
    assert!(!report.to_string().contains("hush"));
}

fn initialize_reply() -> Value {
    let server = json!({"name": "test", "version": "1"});
    let result = json!({"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": server});
    json!({"jsonrpc": "2.0", "id": 1, "result": result})
}

/// The older transport, whose stream names an address to post to and then carries the answer.
fn legacy_server() -> Router {
    let reply = initialize_reply();
    let stream = format!("event: endpoint\ndata: /messages\n\nevent: message\ndata: {reply}\n\n");
    Router::new()
        .route("/sse", get(async move || stream))
        .route("/messages", post(async || StatusCode::ACCEPTED))
}

#[test]
fn each_step_towards_an_mcp_server_is_reported_and_no_secret_is() {
    let guarded = async |headers: HeaderMap| match headers.get("x-key") {
        Some(_) => Ok(Json(initialize_reply())),
        None => Err((StatusCode::UNAUTHORIZED, "hush")),
    };
    let port = serve_mcp(
        legacy_server()
            .route("/guarded", post(guarded))
            .route("/page", any(async || "<html>hush"))
            .route("/moved", any(async || Redirect::temporary("/mcp")))
            .route("/mute", any(std::future::pending::<()>)),
    );
    let (_held, closed) = closed_port();
    let url = |path| format!("http://127.0.0.1:{port}{path}");
    let machine = Machine::new("");
    machine.plant("bin/npx", &script("touch ~/started"));
    let servers = json!({
        "real": {"url": format!("http://localhost:{port}/mcp?key=hush")},
        "old": {"type": "sse", "url": url("/sse")},
        "guessed": {"url": url("/sse")},
        "keyed": {"url": url("/guarded"), "headers": {"X-Key": "hush"}},
        "keyless": {"url": url("/guarded")},
        "page": {"url": url("/page")},
        "moved": {"url": url("/moved")},
        "mute": {"url": url("/mute")},
        "down": {"url": format!("http://me:hush@127.0.0.1:{closed}/hush")},
        "far": {"url": "https://mcp.invalid/hush"},
        "npm": {"command": "npx", "args": ["--key", "hush"], "env": {"KEY": "hush"}},
        "python": {"command": "KEY=hush uvx --key hush"},
    });
    machine.plant("user/.claude.json", &json!({"mcpServers": servers}).to_string());

    // A proxy must not get what is meant for loopback.
    let report = machine.report(&[("HTTP_PROXY", &format!("http://127.0.0.1:{closed}"))]);
    let (yes, no) = (Some(true), Some(false));
    for (name, expected) in [
        ("real", [None, yes, yes]),
        ("old", [None, yes, yes]),
        ("guessed", [None, yes, yes]),
        ("keyed", [None, yes, yes]),
        ("keyless", [None, yes, None]),
        ("page", [None, yes, no]),
        ("moved", [None, yes, no]),
        ("mute", [None, yes, no]),
        ("down", [None, no, None]),
        ("far", [None, None, None]),
        ("npm", [yes, None, None]),
        ("python", [no, None, None]),
    ] {
        let server = named(&report["mcp_servers"], name);
        let found =
            ["runtime_present", "port_open", "initialized"].map(|key| server[key].as_bool());
        assert_eq!(found, expected, "{server}");
    }
    assert_says(named(&report["mcp_servers"], "far"), "--remote");
    assert!(!report.to_string().contains("hush"), "{report:#}");
    assert!(!machine.path("user/started").exists());
}

#[test]
fn each_way_that_an_mcp_server_fails_has_its_hint() {
    let endless = |content_type: &'static str, piece: String| {
        any(async move || {
            let pieces = futures_util::stream::repeat(Ok::<_, String>(piece));
            ([("content-type", content_type)], Body::from_stream(pieces))
        })
    };
    let challenge = (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer realm=hush")]);
    let error = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "hush"}});
    let port = serve_mcp(
        legacy_server()
            .route("/oauth", any(async move || challenge))
            .route("/moved", any(async || Redirect::temporary("/hush")))
            .route("/broken", any(async || (StatusCode::BAD_GATEWAY, "hush")))
            .route("/error", any(async move || Json(error)))
            .route("/json", endless("application/json", " ".repeat(9999)))
            .route("/line", endless("text/event-stream", "hush".repeat(999)))
            .route("/chatter", endless("text/event-stream", ": hush\n\n".repeat(999)))
            .route("/away", get(async || "event: endpoint\ndata: http://127.0.0.1:1/hush\n\n")),
    );
    let not_mcp = "did not answer as an MCP server does";
    let cases = [
        ("http", "oauth", "wants credentials"),
        ("http", "moved", "answered 307"),
        ("http", "broken", "answered 502"),
        ("http", "absent", "answered 404"),
        ("http", "error", not_mcp),
        ("http", "json", not_mcp),
        ("http", "line", not_mcp),
        ("http", "chatter", "did not answer"),
        ("sse", "oauth", "wants credentials"),
        ("sse", "line", not_mcp),
        ("sse", "chatter", not_mcp),
        ("sse", "away", not_mcp),
    ];
    // One at a time, so that no flood uses up another server's time.
    for (kind, path, words) in cases {
        let server = json!({"type": kind, "url": format!("http://127.0.0.1:{port}/{path}?hush")});
        let machine = Machine::new("");
        machine.plant("user/.claude.json", &json!({"mcpServers": {path: server}}).to_string());
        let report = machine.report(&[]);
        assert_says(named(&report["mcp_servers"], path), words);
        assert!(!report.to_string().contains("hush"), "{report:#}");
    }
}

#[test]
fn remote_servers_are_contacted_on_request() {
    // The test's own server stands in as the proxy, so nothing leaves this machine.
    let answer = async || Json(initialize_reply());
    let proxy =
        format!("http://127.0.0.1:{}", serve_mcp(Router::new().route("/far", post(answer))));
    let machine = Machine::new("");
    machine.plant("user/.codex/config.toml", "[mcp_servers.far]\nurl = 'http://mcp.invalid/far'");
    let initialized = |flags: &[&str]| {
        let output = machine.doctor().args(flags).env("HTTP_PROXY", &proxy).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["mcp_servers"][0]["initialized"]
            .take()
    };
    assert_eq!(initialized(&["--json"]), Value::Null);
    assert_eq!(initialized(&["--json", "--remote"]), true);
}

#[test]
fn a_damaged_file_is_named_and_spoils_nothing_else() {
    let machine = Machine::new("");
    machine.plant("user/.claude.json", "{\n\"mcpServers\": {\"key\": \"hush");
    machine.plant("user/.codex/config.toml", "\n\n[mcp_servers.a]\nkey = hush");
    machine.plant("user/.qwen/settings.json", r#"{"mcpServers": "hush"}"#);
    machine.plant(
        "user/.gemini/settings.json",
        r#"{"mcpServers": {"odd": 7, "ok": {"command": "x"}}}"#,
    );
    machine.plant("user/.vibe/config.toml/file", "");
    let commented = "{ // mine\n\"mcp\": {\"ok\": {\"command\": [\"x\", \"y\"],},}}";
    machine.plant("project/opencode.jsonc", commented);

    let report = machine.report(&[]);
    for words in [
        ".claude.json is damaged at line 2",
        "config.toml is damaged at line 4",
        ".qwen/settings.json is not a list",
        "has no command and no URL",
        ".vibe/config.toml cannot be read",
    ] {
        assert_says(&report["warnings"], words);
    }
    let registered = named(&report["mcp_servers"], "ok")["registered"].as_array().unwrap();
    assert_eq!(support::pluck(registered, "agent"), json!(["opencode", "gemini", "kilo"]));
    assert!(!report.to_string().contains("hush"));
}

#[test]
fn a_capability_is_ready_by_its_verification() {
    let (open, (_held, closed)) = (serve_mcp(Router::new()), closed_port());
    // Ready with: nothing, the registration, the service, the tool, registration and service.
    let modes = [
        ("registration-or-tool", [false, true, false, true, true]),
        ("registration-only", [false, true, false, false, true]),
        ("service-and-registration", [false, false, false, false, true]),
        ("service-or-registration", [false, true, true, false, true]),
        ("npm-mcp", [false, true, false, false, true]),
    ];
    let cases = [
        format!("mcp = ['off']\nport = {closed}\ntool = 'absent'"),
        format!("mcp = ['other', 'known']\nport = {closed}"),
        format!("port = {open}"),
        "tool = 'npx'".to_owned(),
        "mcp = ['known']".to_owned(),
    ];
    let mut config = agents(&["needy"], "require = ['npm-mcp1']");
    for (mode, _) in modes {
        for (n, case) in cases.iter().enumerate() {
            config += &format!("[capabilities.{mode}{n}]\nverification = '{mode}'\n{case}\n");
        }
    }
    let machine = Machine::new(&config);
    let servers = format!(
        "[mcp_servers]\nknown.url = 'http://127.0.0.1:{open}/mcp'\noff = {{command = 'x', enabled = false}}"
    );
    machine.plant("user/.codex/config.toml", &servers);
    machine.plant("bin/needy", &script("true"));
    machine.plant("bin/npx", &script("echo 10.9.0"));

    let report = machine.report(&[]);
    for (mode, expected) in modes {
        let ready = |n| named(&report["capabilities"], &format!("{mode}{n}"))["ready"] == true;
        assert_eq!(std::array::from_fn(ready), expected, "{mode}");
    }
    assert_eq!(report["ready"], true);
    assert_says(named(&report["agents"], "needy"), "registered only with codex");

    machine.plant("bin/npx", &script("exit 1"));
    let report = machine.report(&[]);
    assert_eq!(report["ready"], false);
    assert_says(&named(&report["agents"], "needy")["hint"], "install `npx`");
}

#[test]
fn a_failed_system_check_is_reported_with_its_remedy() {
    let machine = Machine::new("");
    let healthy = machine.report(&[]);
    assert!(
        ["home", "port", "inotify"]
            .iter()
            .all(|name| named(&healthy["system"], name)["ok"] == true)
    );

    let open_to_all = fs::Permissions::from_mode(0o755);
    fs::set_permissions(machine.path("home"), open_to_all).unwrap();
    let taken = format!("127.0.0.1:{}", serve_mcp(Router::new()));
    let report = machine.report(&[("SUBAGENTD_LISTEN", &taken)]);
    assert_says(&named(&report["system"], "home")["hint"], "chmod 700");
    assert_says(&named(&report["system"], "port")["hint"], "--listen");

    let report = machine.report(&[("SUBAGENTD_HOME", "../config.toml/home")]);
    assert_says(named(&report["system"], "home"), "not writable");
    assert_says(&report["warnings"], "cannot write the tool index");
}

#[test]
fn the_daemon_probes_once_and_notices_a_later_installation() {
    let machine = Machine::new(&agents(&["counted", "late"], ""));
    machine.plant("bin/counted", &script("echo >> ~/probes"));
    let daemon = machine.serve();
    let state = |query, name| {
        named(&daemon.get(&format!("/v1/agents{query}")).expect(200)["agents"], name)["state"]
            .clone()
    };
    let probes = || fs::read(daemon.path("user/probes")).unwrap().len();
    assert_eq!([state("", "counted"), state("", "late")], ["ok", "missing"]);
    assert_eq!(daemon.get("/v1/doctor").expect(200)["ready"], true);
    assert_eq!(probes(), 1);
    state("?refresh=true", "counted");
    assert_eq!(probes(), 2);

    daemon.machine.plant("user/.local/bin/late", &script("echo hello"));
    assert_eq!(state("", "late"), "ok");
    let task = daemon.start(&json!({"agent": "late", "prompt": "hi"}));
    assert_says(&daemon.wait(&support::id(&task), "success")["final"], "hello");
}

#[test]
fn a_slow_probe_holds_up_no_task() {
    let machine = Machine::new(&agents(&["slow"], "probe_timeout = 'never'"));
    machine.plant("bin/slow", &script("if [ $# = 1 ]; then touch ~/probing; sleep 600; fi"));
    let daemon = machine.serve();
    support::until("the probe", || daemon.path("user/probing").exists());
    let task = daemon.start(&json!({"agent": "slow", "prompt": "hi"}));
    daemon.wait(&support::id(&task), "success");
}

#[test]
fn the_daemons_view_is_preferred_and_compared_with_the_shells() {
    let daemon = Daemon::new(&agents(&["mine"], ""));
    daemon.machine.plant("elsewhere/mine", &script("true"));
    let elsewhere = daemon.path("elsewhere").display().to_string();

    let report = daemon.machine.report(&[("PATH", &elsewhere)]);
    assert_says(named(&report["system"], "port"), "listening");
    assert_eq!(report["ready"], false);
    let hint = &named(&report["agents"], "mine")["hint"];
    assert!(hint.as_str().unwrap().contains(&format!("search_paths = [{elsewhere:?}]")), "{hint}");

    let local = daemon.machine.doctor().arg("--local").env("PATH", &elsewhere).output().unwrap();
    assert!(local.status.success());

    // A daemon that refuses us is no reason to go without a report.
    let report =
        daemon.machine.report(&[("PATH", &elsewhere), ("SUBAGENTD_TOKEN", "not-the-right-token")]);
    assert_eq!(report["ready"], true);
    assert_says(&report["warnings"], "token");
}

#[test]
fn run_sends_one_real_task() {
    let daemon = Daemon::new(&agents(&["failing"], ""));
    daemon.machine.plant("bin/failing", &script("[ $# = 1 ] || { echo no credit >&2; exit 1; }"));
    assert!(daemon.machine.cli_ok(&["doctor", "--run", "shell"]).contains("answered: ready"));
    for (agent, words) in [("failing", "no credit"), ("codex", "npm install"), ("x", "no agent")] {
        let output = daemon.machine.cli(&["doctor", "--run", agent]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(words), "{said}");
    }
}
