//! What the caller was told is not lost to a failed start, a stale record or a failed sync.

use std::{fs, process::Command};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::support::{Daemon, Machine, PUPPET, assert_has, id};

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
fn a_prompt_that_the_caller_sends_again_is_heard_once() {
    let daemon = daemon();
    let id = failed_to_spawn(&daemon, "parrot", "the prompt");
    daemon.send(&id, "the prompt", "now");
    assert_eq!(daemon.wait(&id, "success")["final"], "the prompt");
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

fn with_failing_sync() -> Daemon {
    let mut machine = Machine::new("max_running = 1");
    let library = machine.path("failing_sync.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/failing_sync.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status();
    assert!(built.unwrap().success());
    machine.env.insert("LD_PRELOAD".into(), library.display().to_string());
    machine.serve()
}

#[test]
fn a_message_whose_directory_cannot_be_synced_is_either_refused_or_run() {
    let daemon = with_failing_sync();
    let id = daemon.occupy();
    let switch = daemon.file(&id, "inbox/fail-sync");
    fs::write(&switch, "").unwrap();
    let reply = daemon.post(&format!("/v1/tasks/{id}/send"), &json!({"message": "echo first"}));
    fs::remove_file(switch).unwrap();
    daemon.open_gate("go");
    daemon.wait(&id, "success");
    daemon.send(&id, "echo second", "now");
    let expected = if reply.status == 202 { "up\nfirst\nsecond\n" } else { "up\nsecond\n" };
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], expected, "{}", reply.text());
}

#[test]
fn a_start_that_can_be_neither_synced_nor_cleaned_up_is_either_refused_or_run() {
    let mut daemon = with_failing_sync();
    daemon.occupy();
    let switches = ["fail-sync", "no-descriptors"].map(|name| daemon.path("home/tasks").join(name));
    switches.iter().for_each(|switch| fs::write(switch, "").unwrap());
    let body = json!({"agent": "shell", "prompt": "touch ran", "cwd": daemon.path("project")});
    let reply = daemon.post("/v1/tasks", &body);
    switches.iter().for_each(|switch| fs::remove_file(switch).unwrap());
    daemon.crash_and_restart();
    daemon.open_gate("go");
    // Tasks start in order, so the other one has had its chance.
    daemon.wait(&daemon.shell("true", json!({})), "success");
    assert_eq!(daemon.path("project/ran").exists(), reply.status == 202, "{}", reply.text());
}
