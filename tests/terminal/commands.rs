//! The commands that a script would use.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, GATE, Machine, PUPPET, assert_has, id, pluck};

fn start(daemon: &Daemon, arguments: &[&str]) -> String {
    daemon.machine.cli_ok(&[&["start"], arguments].concat()).trim().to_owned()
}

#[test]
fn a_task_is_started_followed_up_and_deleted_by_a_prefix_of_its_id() {
    let daemon = Daemon::new("");
    let (machine, id) = (&daemon.machine, start(&daemon, &["-a", "shell", "echo one"]));
    let (prefix, short) = (&id[..6], &id[..8]);
    machine.run(&["wait", prefix]).is(0, "one\n", "");
    machine.run(&["send", prefix, "--follow", "echo two"]).is(0, "two\n", "two\n");
    machine.run(&["send", prefix, "echo three; sleep 3000"]).is(
        0,
        "resumed: the task goes on\n",
        "",
    );
    daemon.wait_for_output(&id, "three");
    machine.run(&["logs", prefix]).is(0, "one\ntwo\nthree\n", "");
    machine.run(&["wait", prefix, "--timeout", "0.1"]).is(124, "", "still running");
    let status = machine.cli_ok(&["status", prefix]);
    assert!(status.contains("status    running\n") && status.ends_with("three\n"), "{status}");

    machine.run(&["rm", prefix]).is(1, "", "stop it first");
    machine.run(&["stop", "000000", prefix]).is(1, &format!("{short} stopped\n"), "no task");
    machine.run(&["wait", prefix]).is(3, "three\n", "was stopped");
    let events = machine.cli_ok(&["logs", "--json", prefix]);
    let events: Vec<Value> =
        events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events, daemon.events(&id));
    machine.run(&["rm", prefix]).is(0, &format!("{short} deleted\n"), "");
    machine.run(&["status", prefix]).is(1, "", "no task");
    machine.run(&["status", "../prune"]).is(2, "", "six or more");
}

#[test]
fn rm_with_force_stops_first() {
    let daemon = Daemon::new("");
    let id = start(&daemon, &["-a", "shell", "sleep 3000"]);
    assert_eq!(daemon.machine.json(&["rm", "-f", &id])["status"], "stopped");
    daemon.machine.run(&["ls"]).is(0, "", "no tasks");
}

#[test]
fn every_option_of_start_reaches_the_task() {
    let daemon = Daemon::new(PUPPET);
    let parent = start(&daemon, &["-a", "shell", "--scratch", "true"]);
    assert_eq!(daemon.status(&parent)["cwd"], json!(daemon.file(&parent, "workspace")));
    daemon.machine.bash("mkdir sub; printf png > shot.png").is(0, "", "");
    let hook = format!("{}/healthz", daemon.url);
    let options = format!(
        "-a puppet -C sub -m ask --allow make --model big --timeout 1m --stall-timeout 2m \
         --request-timeout 3m --keep-alive 4m --attach shot.png --metadata chat=7=8 --parent {parent} \
         --webhook {hook} --webhook-secret hush --webhook-progress 5s --idempotency-key once gate go"
    );
    let options: Vec<_> = options.split(' ').collect();
    let id = start(&daemon, &options);
    assert_eq!(start(&daemon, &options), id);
    let read = |name| fs::read_to_string(daemon.file(&id, name)).unwrap();
    let expected = json!({
        "agent": "puppet", "cwd": daemon.path("project/sub"), "mode": "ask", "allow": ["make"],
        "model": "big", "metadata": {"chat": "7=8"}, "parent": parent,
        "timeouts": {"turn": "1m", "stall": "2m", "request": "3m", "keep_alive": "4m"},
    });
    assert_has(&serde_json::from_str(&read("session.json")).unwrap(), expected);
    assert_eq!(read("attachments/1-1-shot.png"), "png");
    let webhook = serde_json::from_str(&read("webhook.json")).unwrap();
    assert_has(&webhook, json!({"url": hook, "secret": "hush", "progress": "5s"}));
    let heard = daemon.path(&format!("project/sub/heard.{id}"));
    crate::support::until("the image", || {
        fs::read_to_string(&heard).is_ok_and(|it| it.contains("image/png"))
    });
    daemon.machine.run(&["start", "--attach", "absent", "x"]).is(1, "", "cannot attach absent");
}

#[test]
fn wait_reports_a_request_and_answer_settles_it() {
    let daemon = Daemon::new(PUPPET);
    let orders = "try make; question Which; try make; result over";
    let (machine, id) = (&daemon.machine, start(&daemon, &["-a", "puppet", orders]));
    machine.run(&["wait", &id]).is(4, "", &format!("answer {} --request 1 allow|deny", &id[..8]));
    machine.run(&["wait", &id, "--until", "done", "--timeout", "0.1"]).is(4, "", "make");
    machine.run(&["answer", &id, "yes"]).is(1, "", "`allow` or `deny`");
    machine.run(&["answer", &id, "allow", "--remember"]).is(0, "allow: make\n", "");
    machine.run(&["wait", &id]).is(4, "", "2. Blue");
    machine.run(&["answer", &id, "-r", "1", "deny"]).is(1, "", "request 1 is not open");
    machine.cli_ok(&["answer", &id, "light", "blue"]);
    machine.run(&["wait", &id]).is(0, "over\n", "");
    machine.run(&["answer", &id, "allow"]).is(1, "", "asks nothing");
    assert_eq!(daemon.events_of(&id, "answer")[1]["answer"], "light blue");
}

#[test]
fn an_idle_task_counts_as_done_and_a_follow_up_waits_for_its_own_turn() {
    let daemon = Daemon::new(PUPPET);
    let task = daemon.machine.json(&["run", "-a", "puppet", "--keep-alive", "1h", "result one"]);
    assert_eq!(task["status"], "idle");
    daemon.machine.run(&["send", "-f", &id(&task), "result two"]).is(0, "two\n", "");
}

#[test]
fn ls_filters_and_limits() {
    let daemon = Daemon::new("");
    let done = daemon.shell("true", json!({"metadata": {"chat": "7"}}));
    daemon.wait(&done, "success");
    let live = daemon.shell(&format!("echo up; {GATE}"), json!({"parent": done}));
    daemon.wait_for_output(&live, "up");
    let ids = |options: &[&str]| {
        pluck(
            daemon.machine.json(&[&["ls"], options].concat())["tasks"].as_array().unwrap(),
            "task_id",
        )
    };
    assert_eq!(ids(&["--all"]), json!([live, done]));
    assert_eq!(ids(&["--status", "queued,running"]), json!([live]));
    assert_eq!(ids(&["--parent", &done]), json!([live]));
    assert_eq!(ids(&["--metadata", "chat=7"]), json!([done]));
    assert_eq!(ids(&["--agent", "codex"]), json!([]));
    daemon.machine.run(&["ls", "-qn1"]).is(0, &format!("{live}\n"), "there are more");
    let table = daemon.machine.cli_ok(&["ls"]);
    assert!(table.starts_with("ID        STATUS   AGENT  AGE"), "{table}");
    assert!(table.contains(&format!("\n{}  success  shell  ", &done[..8])), "{table}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let daemon = Daemon::new("");
    let id = daemon.shell("seq 200000", json!({}));
    daemon.wait(&id, "success");
    for arguments in [
        &["logs", &id][..],
        &["logs", "-f", "--json", &id],
        &["wait", &id],
        &["status", &id],
        &["ls", "--json"],
        &["ui"],
        &["completions", "zsh"],
        &["run", "-qa", "shell", "echo hello"],
    ] {
        let closed = std::io::pipe().unwrap().1;
        let mut command = daemon.machine.program(crate::support::BINARY);
        let ended = crate::Ended::from(command.args(arguments).stdout(closed).output().unwrap());
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{arguments:?}");
    }
}

#[test]
fn ui_prints_a_link_with_the_token_and_a_given_url_needs_its_token() {
    let daemon = Daemon::new("");
    daemon.machine.run(&["ui"]).is(0, &format!("{}/#token={}\n", daemon.url, daemon.token), "");
    let mut elsewhere = Machine::new("");
    elsewhere.run(&["ls"]).is(1, "", "start one with `subagentd serve`");
    elsewhere.env.insert("SUBAGENTD_URL".into(), daemon.url.clone());
    elsewhere.env.insert("SUBAGENTD_TOKEN".into(), "a b&c".into());
    elsewhere.run(&["ui"]).is(0, &format!("{}/#token=a%20b%26c\n", daemon.url), "");
    elsewhere.run(&["ls"]).is(1, "", "set SUBAGENTD_TOKEN");
    elsewhere.env.insert("SUBAGENTD_TOKEN".into(), daemon.token.clone());
    elsewhere.run(&["ls"]).is(0, "", "no tasks");
}

#[test]
fn help_has_examples_and_bash_completes_commands() {
    let machine = Machine::new("");
    let commands = "run,start,status,ls,logs,send,answer,wait,stop,diff,rm,prune,ui,mcp,completions,\
                    doctor,policy check,config check,service,token,token create";
    for command in commands.split(',') {
        let arguments: Vec<_> = command.split(' ').chain(["--help"]).collect();
        assert!(machine.cli_ok(&arguments).contains("\nExample"), "{command}");
    }
    let complete = r#"eval "$($0 completions bash)"; COMP_WORDS=(subagentd ans) COMP_CWORD=1
        _subagentd subagentd ans subagentd; echo "${COMPREPLY[@]}""#;
    machine.bash(complete).is(0, "answer\n", "");
}
