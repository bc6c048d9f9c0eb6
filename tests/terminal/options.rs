//! The start options that take files or variables; `set`, `conversation` and `attach`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    newest,
    screen::Screen,
    support::{Daemon, Machine, PUPPET, assert_has, store_session},
};

#[test]
fn a_schema_a_variable_and_a_directory_are_taken_as_people_write_them() {
    let mut machine = Machine::new("");
    machine.env.insert("TOKEN".to_owned(), "3".to_owned());
    machine.run_script("mkdir ../lib; echo '{\"n\": 1}' > ../lib/n.json");
    let schema = "\u{feff}{\r\n  // what we want\r\n  \"required\": [\"n\"],\r\n}\r\n";
    fs::write(machine.path("project/schema.json"), schema).unwrap();
    let run =
        |rest: &[&str]| machine.run(&[&["run", "-a", "shell", "--output-schema"], rest].concat());
    let script = r#"echo working; echo "{\"n\": $TOKEN$MORE}""#;
    run(&["schema.json", "--env", "TOKEN", "--env", "MORE=4", script]).is(0, "{\"n\": 34}\n", "");
    run(&["schema.json", "-m", "ask", "--add-dir", "../lib", "cat ../lib/n.json"]).is(
        0,
        "{\"n\": 1}\n",
        "",
    );
    run(&["schema.json", "echo {}"]).is(1, "{}\n", "\"n\" is a required property");
    run(&["schema.json", "--env", "UNSET", "true"]).is(1, "", "--env UNSET: it is not set");
    run(&["none.json", "true"]).is(1, "", "none.json");
    machine.run_script("echo 'type: object' > schema.yaml; touch empty.json");
    run(&["schema.yaml", "true"]).is(1, "", "schema.yaml is not JSON");
    run(&["empty.json", "true"]).is(1, "", "empty.json is empty");
}

#[test]
fn mcp_servers_come_from_a_projects_own_file() {
    let mut daemon = Daemon::new(PUPPET);
    let headers = json!({"Authorization": "Bearer ${TOKEN}", "X-Team": "${TEAM:-red}"});
    let server = json!({"type": "http", "url": "http://example.com/mcp", "headers": headers});
    fs::write(
        daemon.path("project/.mcp.json"),
        json!({"mcpServers": {"docs": server}}).to_string(),
    )
    .unwrap();
    let start = ["start", "-a", "puppet", "--mcp-servers", ".mcp.json", "result done"];
    daemon.machine.run(&start).is(1, "", "needs the variable TOKEN");
    daemon.machine.env.insert("TOKEN".to_owned(), "a\"b".to_owned());
    let task = daemon.machine.cli_ok(&start);
    let stored: Value =
        serde_json::from_slice(&fs::read(daemon.file(task.trim(), "options.json")).unwrap())
            .unwrap();
    let expected = json!({"Authorization": "Bearer a\"b", "X-Team": "red"});
    assert_eq!(stored["mcp_servers"]["docs"]["headers"], expected);

    fs::write(daemon.path("project/.mcp.json"), r#"{"old": {"command": "x", "timeout": 5}}"#)
        .unwrap();
    daemon.machine.run(&start).is(1, "", "the server \"old\": unknown field `timeout`");
}

#[test]
fn a_conversation_goes_on_from_any_directory() {
    let daemon = Daemon::new(PUPPET);
    let (machine, key) = (&daemon.machine, "team/a b?#%");
    let run = format!("$0 run -a puppet --conversation '{key}'");
    machine.bash(&format!("{run} 'say earlier; result one'")).is(0, "one\n", "earlier");
    let second = machine.bash(&format!("cd ..; {run} 'result two'"));
    second.is(0, "two\n", "");
    assert!(!second.stderr.contains("earlier") && !second.stderr.contains("warning"), "{second:?}");
    let first = newest(&daemon);
    assert_has(&daemon.status(&first), json!({"conversation": key, "turn": 2}));
    machine.run(&["conversation", key]).is(0, &format!("{first}\n"), "");

    let other = daemon.puppet("result other", json!({}));
    machine.run(&["conversation", key, &other[..6]]).is(0, &format!("{other}\n"), "");
    machine.run(&["conversation", key, "--end"]).is(0, "", "");
    machine.run(&["conversation", key]).is(1, "", "there is no conversation");
    machine.run(&["conversation", ".."]).is(1, "", "use another name");
    Machine::new("").run(&["run", "--conversation", "c", "hi"]).is(1, "", "subagentd serve");
}

#[test]
fn set_changes_a_task() {
    let daemon = Daemon::new(PUPPET);
    let task = daemon.puppet("result done", json!({"allow": ["make"]}));
    let set = |flags: &[&str]| daemon.machine.run(&[&["set", &task], flags].concat());
    set(&["--model", "large", "-m", "ask", "--allow"]).is(0, "puppet, mode ask, model large\n", "");
    assert_eq!(daemon.events_of(&task, "settings")[0]["allow"], json!([]));
    set(&[]).is(2, "", "required");
}

#[test]
fn an_attached_session_has_no_other_writer() {
    let interface =
        r#"attach = ["bash", "-c", "echo in $0 with $KEY at ${PWD##*/}; read", "{session}"]"#;
    let mut daemon = Daemon::new(&format!("{PUPPET}{interface}"));
    let task = daemon.puppet("gate never", json!({"env": {"KEY": "k"}}));
    daemon.wait_for_session(&task);
    daemon.machine.run(&["attach", &task]).is(1, "", "needs a terminal");
    Screen::of(&daemon.machine, &["attach", &task]).expect("is running").exits(1);
    let mut screen = Screen::of(&daemon.machine, &["attach", "--stop", &task]);
    screen.expect("in session with k at project");

    daemon.crash_and_restart();
    let path = format!("/v1/tasks/{task}");
    let adopt = json!({"agent": "puppet", "prompt": "result done", "session": {"id": "session"}});
    let send = daemon.post(&format!("{path}/send"), &json!({"message": "result back"}));
    for reply in [send, daemon.delete(&path), daemon.post("/v1/tasks", &adopt)] {
        reply.refused(409, "session_busy", "open in a terminal");
    }
    Screen::of(&daemon.machine, &["attach", &task]).expect("open in a terminal").exits(1);

    screen.press("\n").exits(0);
    daemon.send(&task, "result back", "now");
    assert_eq!(daemon.wait(&task, "success")["final"], "back");
    let script = daemon.shell("echo up; sleep 600", json!({}));
    daemon.wait_for_output(&script, "up");
    Screen::of(&daemon.machine, &["attach", "--stop", &script]).expect("use puppet").exits(1);
    assert_eq!(daemon.status(&script)["status"], "running", "it was stopped for nothing");
}

#[test]
fn sessions_are_listed_without_a_daemon() {
    let machine = Machine::new(PUPPET);
    let id = store_session(&machine, "Make jam");
    let listed = machine.cli_ok(&["sessions"]);
    assert!(listed.contains(&id) && listed.contains("Make jam"), "{listed}");
}
