//! What the caller was told is not lost to a failed start, a stale record or a failed sync.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::support::{BINARY, Daemon, Machine, PUPPET, assert_has, id};

/// `parrot` answers with all that it is told.
fn daemon() -> Daemon {
    let parrot = "[agents.parrot]\nprotocol = 'text'\ncommand = ['cat']";
    Daemon::new(&format!("max_running = 1\n{parrot}\n{PUPPET}"))
}

/// A task that could not start, as its directory `place` was gone. Now that is back.
fn failed_to_spawn(daemon: &Daemon, agent: &str, prompt: &str) -> String {
    let (first, place) = (daemon.occupy(), daemon.path("place"));
    fs::create_dir(&place).unwrap();
    let id = daemon.shell(prompt, json!({"agent": agent, "cwd": place, "mode": "full"}));
    fs::remove_dir(&place).unwrap();
    daemon.stop(&first);
    assert_eq!(daemon.wait(&id, "error")["reason"], "spawn");
    fs::create_dir(&place).unwrap();
    id
}

#[test]
fn a_prompt_that_never_reached_the_agent_comes_before_the_next_message() {
    let mut daemon = daemon();
    let id = failed_to_spawn(&daemon, "parrot", "the prompt");
    daemon.crash_and_restart();
    daemon.send(&id, "try again", "now");
    let task = daemon.wait(&id, "success");
    let heard = task["final"].as_str().unwrap();
    assert!(heard.matches("the prompt").count() == 1 && heard.ends_with("try again"), "{heard}");
}

#[test]
fn an_agent_with_a_session_gets_that_prompt_only_once() {
    let daemon = daemon();
    let id = failed_to_spawn(&daemon, "puppet", "the prompt");
    for orders in ["result one", "result two"] {
        daemon.send(&id, orders, "now");
        daemon.wait(&id, "success");
    }
    let heard = daemon.read(&format!("place/heard.{id}"));
    let counts: Vec<_> = heard.lines().map(|line| line.matches("the prompt").count()).collect();
    assert_eq!(counts, [1, 0], "{heard}");
}

#[test]
fn a_script_that_never_started_is_not_run_with_the_next() {
    let daemon = daemon();
    let id = failed_to_spawn(&daemon, "shell", "echo first");
    daemon.send(&id, "echo second", "now");
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], "second\n");
}

#[test]
fn a_prompt_that_was_stopped_never_reaches_the_agent() {
    let daemon = daemon();
    daemon.occupy();
    let id = daemon.shell("the prompt", json!({"agent": "parrot", "mode": "full"}));
    daemon.stop(&id);
    daemon.open_gate("go");
    daemon.send(&id, "something else", "now");
    assert_eq!(daemon.wait(&id, "success")["final"], "something else");
}

/// Runs `change`, and then puts the record back as it was: as if only the events had been synced.
fn with_a_stale_record(daemon: &mut Daemon, id: &str, change: impl FnOnce(&Daemon)) {
    let stale = fs::read(daemon.file(id, "session.json")).unwrap();
    change(daemon);
    daemon.wait(id, "success");
    daemon.end(SIGKILL);
    fs::write(daemon.file(id, "session.json"), stale).unwrap();
    daemon.launch();
    daemon.wait(id, "success");
}

#[test]
fn the_session_is_recovered_from_events() {
    let mut daemon = daemon();
    daemon.occupy();
    let id = daemon.puppet("result one", json!({}));
    with_a_stale_record(&mut daemon, &id, |daemon| daemon.open_gate("go"));
    daemon.send(&id, "result $(cat /proc/$$/cmdline | tr -c a-z=- ' ')", "now");
    let arguments = daemon.wait(&id, "success")["final"].to_string();
    assert!(arguments.contains("--resume=session"), "{arguments}");
    assert!(!daemon.events_of(&id, "session").is_empty());
}

#[test]
fn a_remembered_approval_is_recovered_from_events() {
    let mut daemon = daemon();
    let id = daemon.puppet("try make; result one", json!({}));
    daemon.wait(&id, "waiting");
    with_a_stale_record(&mut daemon, &id, |daemon| {
        daemon.answer(&id, 1, &json!({"decision": "allow", "remember": true})).expect(200);
    });
    daemon.send(&id, "try make; result two", "now");
    assert_has(&daemon.wait(&id, "success"), json!({"final": "two", "denied_count": 0}));
}

#[test]
fn replaced_metadata_is_recovered_from_events() {
    let mut daemon = daemon();
    let say = |daemon: &Daemon, number: u8| {
        let body = json!({"agent": "shell", "message": "true", "metadata": {"reply_to": number}});
        id(&daemon.post("/v1/conversations/chat/messages", &body).expect(202))
    };
    daemon.occupy();
    let id = say(&daemon, 1);
    with_a_stale_record(&mut daemon, &id, |daemon| {
        say(daemon, 2);
        daemon.open_gate("go");
    });
    assert_has(&daemon.status(&id), json!({"metadata": {"reply_to": 2}, "turn": 2}));
}

#[test]
#[ignore = "needs `unshare` and user namespaces, so that permissions bind root; .ci/run runs it"]
fn a_message_whose_directory_cannot_be_synced_is_either_refused_or_run() {
    let machine = Machine::new("");
    let mut command = machine.program(which::which("unshare").unwrap());
    command.args(["--user", BINARY, "serve"]);
    let daemon = machine.serve_with(command);
    let id = daemon.occupy();
    let permit = |mode| {
        fs::set_permissions(daemon.file(&id, "inbox"), fs::Permissions::from_mode(mode)).unwrap();
    };
    // A file can be renamed in such a directory, but the directory cannot be opened to sync it.
    permit(0o300);
    let reply = daemon.post(&format!("/v1/tasks/{id}/send"), &json!({"message": "echo first"}));
    permit(0o700);
    daemon.open_gate("go");
    daemon.wait(&id, "success");
    daemon.send(&id, "echo second", "now");
    let expected = if reply.status == 202 { "up\nfirst\nsecond\n" } else { "up\nsecond\n" };
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], expected, "{}", reply.text());
}
