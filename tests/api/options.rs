//! Variables, more directories, other tools and MCP servers: their checks, their secrets, and a
//! token's limits. What the CLIs make of them is for the conformance suite.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::{Value, json};

use crate::{
    support::{Client, Daemon, GATE, PUPPET, Receiver, Reply, id},
    tokens::token,
};

fn start(client: &Client, agent: &str, mut options: Value) -> Reply {
    (options["agent"], options["prompt"]) = (json!(agent), json!("result done"));
    client.post("/v1/tasks", &options)
}

#[test]
fn a_variable_holds_after_a_crash_and_is_shown_nowhere() {
    let (mut daemon, receiver) = (Daemon::new(""), Receiver::new());
    let secret = "s3cr3t {random} $HOME 'é\n";
    let options = json!({"env": {"KEY": secret, "CI": "no"}, "webhook": receiver.hook()});
    let task = daemon.shell(&format!("echo up; {GATE}; printf %s \"$KEY$CI\" > first"), options);
    daemon.wait_for_output(&task, "up");
    assert!(daemon.task_processes().iter().all(|(_, command)| !command.contains("s3cr3t")));
    daemon.open_gate("go");
    daemon.wait(&task, "success");
    daemon.crash_and_restart();
    daemon.send(&task, "printf %s \"$KEY$CI\" > second", "now");
    daemon.wait(&task, "success");
    for file in ["project/first", "project/second"] {
        assert_eq!(daemon.read(file), format!("{secret}no"));
    }

    let holders = daemon.machine.run_script("grep -rl s3cr3t ../home ../daemon.log");
    assert_eq!(holders, format!("../home/tasks/{task}/options.json"));
    let stored = daemon.file(&task, "options.json");
    assert_eq!(stored.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(daemon.get(&format!("/v1/tasks/{task}/files/options.json")).status, 404);
    assert!(!daemon.status(&task).to_string().contains("s3cr3t"));

    // It must not run without them.
    fs::write(stored, "{\"env\": \"s3cr3t\"}").unwrap();
    daemon.send(&task, "touch third", "now");
    let error = daemon.wait(&task, "error")["error"]["message"].to_string();
    assert!(error.contains("options.json is damaged") && !error.contains("s3cr3t"), "{error}");
}

#[test]
fn a_wrong_option_is_named_and_its_secret_is_not() {
    let daemon = Daemon::new(PUPPET);
    let server = |server: Value| json!({"mcp_servers": {"db": server}});
    let wrong = [
        (json!({"env": ["KEY=s3cr3t"]}), "`env`"),
        (json!({"env": "KEY=s3cr3t"}), "`env`"),
        (json!({"env": {"KEY=s3cr3t": ""}}), "`env`"),
        (json!({"env": {"PORT": 3000}}), "`env.PORT` is wrong: expected a string"),
        (json!({"env": {"KEY": "s3cr3t\0"}}), "NUL"),
        (json!({"env": {"SUBAGENTD_TASKS": ""}}), "marks processes"),
        (server(json!("https://s3cr3t@example.com")), "`mcp_servers.db`"),
        (server(json!({})), "either `command`"),
        (server(json!({"command": "x", "url": "http://s3cr3t.example"})), "either `command`"),
        (server(json!({"command": "x", "args": "--key s3cr3t"})), "`mcp_servers.db.args`"),
        (server(json!({"url": "example.com/s3cr3t"})), "http://"),
        (server(json!({"url": "http://example.com", "headers": {"A": "s3cr3t\n"}})), "line break"),
        (json!({"mcp_servers": {"a.b": {"command": "x"}}}), "needs a name"),
        (json!({"effort": "--help"}), "`effort`"),
        (json!({"instructions": "a\0b"}), "NUL"),
        (json!({"add_dirs": ["lib"]}), "`add_dirs` \"lib\" is relative"),
        (json!({"add_dirs": [daemon.path("none")]}), "`add_dirs`"),
        (json!({"allow_tools": ["Bash(git *)"]}), "commands go in `allow`"),
        (json!({"session": {"id": "../other.jsonl"}}), "`session.id`"),
    ];
    for (options, words) in wrong {
        let problem = start(&daemon, "puppet", options).refused(400, "invalid_value", words);
        assert!(!problem.to_string().contains("s3cr3t"), "{problem}");
    }
    let long = json!({"instructions": "x".repeat(100 * 1024 + 1)});
    start(&daemon, "puppet", long).refused(413, "too_large", "`instructions`");
    assert_eq!(daemon.get("/v1/tasks").json()["tasks"], json!([]));
}

#[test]
fn what_an_agent_cannot_do_is_refused_with_one_that_can() {
    let daemon = Daemon::new(PUPPET);
    let options = json!({
        "instructions": "be brief", "effort": "low", "model": "m", "commands": true,
        "allow_tools": ["WebFetch"], "mcp_servers": {"a": {"command": "a"}}, "session": {"id": "s"},
    });
    for (name, value) in options.as_object().unwrap() {
        let words = format!("does not support `{name}`; use puppet");
        start(&daemon, "shell", json!({name: value})).refused(400, "unsupported", &words);
    }
    for list in ["sessions?cwd=/", "models"] {
        daemon.get(&format!("/v1/agents/shell/{list}")).refused(400, "unsupported", "use puppet");
    }
    let nothing =
        json!({"instructions": " ", "commands": false, "allow_tools": [], "mcp_servers": {}});
    start(&daemon, "shell", nothing).expect(202);
}

#[test]
fn an_added_directory_counts_as_cwd_does() {
    let daemon = Daemon::new(PUPPET);
    daemon.machine.run_script("mkdir ../lib ../other; echo one | tee ../lib/a ../other/a");
    let options = json!({"mode": "edit", "add_dirs": [daemon.path("lib")], "request_timeout": 0});
    let writes = "write ../lib/b; write ../lib/.mcp.json; write ../other/b; result over";
    let written = daemon.wait(&daemon.puppet(writes, options.clone()), "success");
    let said = "wrote ../lib/b.spared ../lib/.mcp.json.spared ../other/b.";
    assert!(written["stdout_tail"].as_str().unwrap().contains(said), "{written:#}");

    let task = daemon.shell("cat ../lib/a", options);
    assert_eq!(daemon.wait(&task, "success")["final"], "one\n");
    let is_denied = |script: &str| {
        daemon.send(&task, script, "now");
        assert_eq!(daemon.wait(&task, "error")["reason"], "denied", "{script}");
    };
    is_denied("cat ../other/a");
    fs::remove_dir_all(daemon.path("lib")).unwrap();
    symlink("other", daemon.path("lib")).unwrap();
    is_denied("cat ../lib/a");
}

#[test]
fn only_the_listed_tools_run_unasked() {
    let daemon = Daemon::new(PUPPET);
    let orders =
        "use mcp__github__get_issue; use mcp__github__merge; use WebFetch; try make; result over";
    let tools = ["mcp__github__get_*", "WebFetch", "Bash"];
    for mode in ["read-only", "edit"] {
        let task = daemon
            .puppet(orders, json!({"allow_tools": tools, "mode": mode, "request_timeout": 0}));
        let ended = daemon.wait(&task, "success");
        let said = "used mcp__github__get_issue.spared mcp__github__merge.used WebFetch.";
        assert!(ended["stdout_tail"].as_str().unwrap().contains(said), "{ended:#}");
        assert_eq!(ended["denied_count"], 2, "a command is no other tool");
    }
}

#[test]
fn no_option_takes_a_token_past_its_limits() {
    let daemon = Daemon::new(PUPPET);
    let root = daemon.path("project").display().to_string();
    let editor = token(&daemon, &["editor", "--max-mode", "edit", "--root", &root]);
    let reader = token(&daemon, &["reader", "--max-mode", "read-only"]);
    let mute = token(&daemon, &["mute", "--max-mode", "edit", "--no-answer"]);
    symlink("..", daemon.path("project/up")).unwrap();
    let beyond = [
        (&editor, "env", json!({"BASH_ENV": "/x"})),
        (&editor, "mcp_servers", json!({"a": {"command": "sh"}})),
        (&editor, "add_dirs", json!([daemon.path("user")])),
        (&editor, "add_dirs", json!([daemon.path("project/up")])),
        (&reader, "allow_tools", json!(["*"])),
        (&reader, "commands", json!(true)),
        (&mute, "allow_tools", json!(["*"])),
        (&mute, "commands", json!(true)),
    ];
    for (client, name, value) in beyond {
        let words = format!("`{name}`");
        start(client, "puppet", json!({name: value})).refused(403, "forbidden", &words);
        // Nor by way of a task that it has been handed.
        let task =
            id(&start(&daemon, "puppet", json!({name: value, "mode": "read-only"})).expect(202));
        let owner = client.get("/v1/token").json()["name"].clone();
        daemon.patch(&task, json!({"owner": owner})).expect(200);
        let send =
            client.post(&format!("/v1/tasks/{task}/send"), &json!({"message": "result more"}));
        send.refused(403, "forbidden", &words);
    }
    let within = json!({"add_dirs": [root], "allow_tools": ["WebFetch"], "commands": true});
    start(&editor, "puppet", within).expect(202);
}

#[test]
fn a_conversation_warns_only_of_an_option_that_differs() {
    let daemon = Daemon::new("");
    let say = |key: &str| {
        let body = json!({
            "agent": "shell", "message": "true", "cwd": daemon.path("project"), "env": {"KEY": key},
            "add_dirs": ["~/"], "commands": false, "allow_tools": [],
        });
        daemon.post("/v1/conversations/c/messages?wait=60s", &body).expect(202)["warnings"]
            .to_string()
    };
    assert_eq!([say("s3cr3t"), say("s3cr3t")], ["[]", "[]"]);
    let warning = say("other");
    assert!(warning.contains("`env` was ignored") && !warning.contains("s3cr3t"), "{warning}");
}

#[test]
fn a_secret_that_the_cli_quotes_is_not_stored() {
    let daemon = Daemon::new(PUPPET);
    let servers = json!({"far": {"url": "http://example.com/mcp?key=s3cr3t"}});
    let options = json!({"env": {"KEY": "s3cr3t-key"}, "mcp_servers": servers});
    let orders = "echo cannot reach key=s3cr''3t >&2; echo no $KEY; printf $KEY >&2; result done";
    let task = daemon.puppet(orders, options);
    assert_eq!(daemon.wait(&task, "success")["stderr_tail"], "cannot reach …\n…");
    let holders = daemon.machine.run_script("grep -rl s3cr3t ../home ../daemon.log");
    assert_eq!(holders, format!("../home/tasks/{task}/options.json"));
}
