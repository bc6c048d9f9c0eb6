//! Turns and deadlines, with an agent that speaks a protocol and misbehaves on request.

use serde_json::json;

use crate::support::{Daemon, PUPPET, assert_has, pluck, signal, until};

fn daemon() -> Daemon {
    Daemon::new(&format!("grace = '200ms'\nmax_running = 1\n{PUPPET}"))
}

#[test]
fn the_tail_reads_like_a_terminal_and_the_answer_leaves_out_the_narration() {
    let daemon = daemon();
    let id = daemon
        .puppet("say Looking.; call ls; gate go; returned a.txt; say Found it.; result", json!({}));
    assert_eq!(daemon.wait_for_output(&id, "$ ls")["activity"], "Running: ls");
    daemon.open_gate("go");
    assert_has(
        &daemon.wait(&id, "success"),
        json!({"stdout_tail": "Looking.\n$ ls\na.txt\nFound it.", "final": "Found it."}),
    );
}

#[test]
fn a_message_steers_the_turn_unless_it_asks_for_the_next() {
    let daemon = daemon();
    let id = daemon.puppet("say up; listen", json!({}));
    daemon.wait_for_output(&id, "up");
    assert_eq!(daemon.send(&id, "gate go; result steered", "now")["delivery"], "steered");
    assert_eq!(daemon.send(&id, "result second", "next")["delivery"], "queued");
    daemon.open_gate("go");
    daemon.wait(&id, "success");
    let turns = daemon.events_of(&id, "turn_end");
    assert_eq!(
        (pluck(&turns, "message_ids"), pluck(&turns, "final")),
        (json!([[1, 2], [3]]), json!(["steered", "second"]))
    );
}

#[test]
fn an_interrupt_goes_through_the_protocol() {
    let daemon = daemon();
    let id = daemon.puppet("say up; listen", json!({"keep_alive": "1h"}));
    let pid = daemon.wait_for_output(&id, "up")["pid"].clone();
    daemon.send(&id, "result instead", "interrupt");
    assert_has(&daemon.wait(&id, "idle"), json!({"final": "instead", "pid": pid}));
    assert_eq!(
        pluck(&daemon.events_of(&id, "turn_end"), "outcome"),
        json!(["interrupted", "success"])
    );
}

#[test]
fn an_idle_task_stays_warm_and_ends_as_a_success() {
    let daemon = daemon();
    let id = daemon.puppet("result one", json!({"keep_alive": "1h"}));
    let pid = daemon.wait(&id, "idle")["pid"].clone();
    assert_eq!(daemon.send(&id, "result two", "now")["delivery"], "resumed");
    assert_has(&daemon.wait(&id, "idle"), json!({"final": "two", "pid": pid}));
    assert_has(&daemon.stop(&id), json!({"status": "success", "reason": null, "final": "two"}));

    daemon.send(&id, "result three", "now");
    daemon.wait(&id, "idle");
    daemon.wait(&daemon.shell("true", json!({})), "success");
    assert_eq!(daemon.status(&id)["status"], "success");

    let brief = daemon.puppet("result brief", json!({"keep_alive": 0.1}));
    daemon.wait_until(&brief, "its expiry", |task| task["status"] == "success");
}

#[test]
fn background_work_keeps_the_task_running() {
    let daemon = daemon();
    let id = daemon.puppet(
        "background 1; result first; gate go; background; begin; result second",
        json!({"stall_timeout": "1h"}),
    );
    let task = daemon.wait_until(&id, "the first answer", |task| task["final"] == "first");
    assert_eq!(task["status"], "running");
    daemon.open_gate("go");
    assert_has(&daemon.wait(&id, "success"), json!({"final": "second", "turn": 2}));
}

#[test]
fn a_cli_that_leaves_in_mid_turn_fails_even_with_code_0() {
    let daemon = daemon();
    let task = daemon.wait(&daemon.puppet("say half; exit 0", json!({})), "error");
    assert_has(&task, json!({"reason": "exit", "exit_code": 0, "final": "half"}));
}

#[test]
fn a_cli_that_never_exits_is_ended_and_its_answer_stands() {
    let daemon = daemon();
    let id = daemon.puppet("trap '' TERM; result done; sleep 3000", json!({}));
    assert_has(&daemon.wait(&id, "success"), json!({"final": "done", "exit_code": null}));
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn retries_show_as_activity_but_are_no_progress() {
    let daemon = daemon();
    let id = daemon.puppet("while :; do retry 500; sleep 0.1; done", json!({}));
    daemon.wait_until(&id, "a retry", |task| task["activity"].as_str().unwrap().contains("500"));
    daemon.stop(&id);
    let id = daemon.puppet("while :; do retry 500; sleep 0.1; done", json!({"stall_timeout": 1}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "stalled");
    let id = daemon.puppet("retry 401; retry 401; retry 401; sleep 3000", json!({}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "auth");
}

#[test]
fn a_silent_tool_call_runs_into_the_timeout_and_not_the_stall_timeout() {
    let daemon = daemon();
    let id = daemon.puppet("call make; sleep 3000", json!({"stall_timeout": 3, "timeout": 4}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "timeout");
}

#[test]
fn a_cli_that_never_reads_its_stdin_can_still_be_stopped() {
    let daemon = daemon();
    let id = daemon.puppet("say up; sleep 3000", json!({}));
    daemon.wait_for_output(&id, "up");
    daemon.send(&id, &"x".repeat(4_000_000), "now");
    assert_eq!(daemon.stop(&id)["status"], "stopped");
    assert_eq!(daemon.events_of(&id, "message").last().unwrap()["state"], "dropped");
}

#[test]
fn a_forgotten_conversation_starts_again_with_its_history() {
    let daemon = daemon();
    let id = daemon.puppet("result one", json!({}));
    for (orders, history) in [("result two", false), ("result three", true)] {
        daemon.wait(&id, "success");
        if history {
            daemon.open_gate("forget");
        }
        daemon.send(&id, orders, "now");
        daemon.wait(&id, "success");
        let heard = daemon.read(&format!("project/heard.{id}"));
        assert_eq!(heard.contains(r"<assistant>\ntwo\n</assistant>"), history, "{heard}");
    }
    assert_has(&daemon.status(&id), json!({"final": "three", "turn": 3}));
    assert!(daemon.events_of(&id, "notice")[0]["text"].as_str().unwrap().contains("forgotten"));
}

#[test]
fn a_task_whose_cli_is_being_ended_does_not_seem_to_need_the_caller() {
    let daemon = Daemon::new(&format!("grace = '1h'\n{PUPPET}"));
    let lingering = "(trap 'touch ending' TERM; touch ready; until [ -e go ]; do sleep 0.01; done) & gate ready";
    let id = daemon.puppet(&format!("{lingering}; result one"), json!({"keep_alive": 0.1}));
    until("the idle CLI to be ended", || daemon.path("project/ending").exists());
    assert_eq!(
        daemon.send(&id, &format!("gate on; rm go ready ending; {lingering}; try make"), "now")["status"],
        "running"
    );
    daemon.open_gate("go");
    daemon.open_gate("on");

    signal(daemon.wait(&id, "waiting")["pid"].as_u64().unwrap(), nix::sys::signal::Signal::SIGKILL);
    let task = daemon.wait_until(&id, "the request to go", |task| task["requests"] == json!([]));
    daemon.open_gate("go");
    assert_eq!(task["status"], "running");
}

#[test]
fn a_cli_that_is_too_old_fails_with_the_command_that_upgrades_it() {
    let refusal = r#"echo '{"id":1,"error":{"code":-32601,"message":"no"}}'; cat >/dev/null"#;
    for (script, reason) in [
        ("echo unknown option >&2; exit 2", "exit"),
        ("cat >/dev/null", "protocol"),
        (refusal, "protocol"),
    ] {
        let daemon = Daemon::new(&format!(
            "[agents.old]\nprotocol = 'acp'\ncommand = ['sh', '-c', {script:?}]\n\
             upgrade = 'get new'\nstart_timeout = '2s'"
        ));
        let task =
            daemon.start(&json!({"agent": "old", "prompt": "hi", "cwd": daemon.path("project")}));
        let task = daemon.wait(&crate::support::id(&task), "error");
        assert_eq!(task["reason"], reason);
        assert!(task["error"]["hint"].as_str().unwrap().ends_with("run `get new`"), "{task}");
    }
}
