//! Send, to agents that speak no protocol.

use serde_json::json;

use crate::support::{Daemon, GATE, assert_has, pluck};

#[test]
fn messages_to_a_running_script_become_turns_in_order() {
    let daemon = Daemon::new("");
    let id = daemon.shell(&format!("echo one; {GATE}"), json!({}));
    for (script, when) in [("echo two; exit 1", "now"), ("echo three", "next")] {
        assert_eq!(daemon.send(&id, script, when)["delivery"], "queued");
    }
    daemon.open_gate("go");
    assert_has(
        &daemon.wait(&id, "success"),
        json!({"turn": 3, "final": "three\n", "stdout_tail": "one\ntwo\nthree\n"}),
    );
    assert_eq!(daemon.get(&format!("/v1/tasks/{id}/final?turn=2")).text(), "two\n");
    assert_eq!(
        pluck(&daemon.events_of(&id, "turn_end"), "outcome"),
        json!(["success", "error", "success"])
    );
    assert_eq!(
        pluck(&daemon.events_of(&id, "status"), "status"),
        json!(["queued", "running", "success"])
    );
}

#[test]
fn an_interrupt_ends_the_command_and_becomes_the_next_turn() {
    let daemon = Daemon::new("");
    let id = daemon.shell("echo $$ > pid; echo one; sleep 3000", json!({}));
    daemon.wait_for_output(&id, "one");
    daemon.send(&id, "kill -0 $(cat pid) || echo gone", "interrupt");
    assert_eq!(daemon.wait(&id, "success")["final"], "gone\n");
    assert_has(
        &daemon.events_of(&id, "turn_end")[0],
        json!({"outcome": "interrupted", "final": "one\n", "message_ids": [1]}),
    );
}

#[test]
fn stop_drops_earlier_messages_and_a_later_one_resumes() {
    let daemon = Daemon::new("");
    let id = daemon.shell("echo up; sleep 3000", json!({}));
    daemon.wait_for_output(&id, "up");
    let dropped = daemon.send(&id, "touch never", "next")["message_id"].clone();
    daemon.stop(&id);
    assert_has(
        daemon.events_of(&id, "message").last().unwrap(),
        json!({"message_id": dropped, "state": "dropped", "text": "touch never"}),
    );
    assert_eq!(daemon.send(&id, "ls", "now")["delivery"], "resumed");
    assert_has(&daemon.wait(&id, "success"), json!({"final": "", "reason": null, "turn": 2}));
}

#[test]
fn a_message_that_comes_during_a_stop_runs_after_it() {
    let daemon = Daemon::new("grace = '1h'");
    let id = daemon.shell(
        &format!("trap 'echo ending; {GATE}; exit' TERM; echo up; sleep 3000 & wait"),
        json!({}),
    );
    daemon.wait_for_output(&id, "up");
    std::thread::scope(|threads| {
        threads.spawn(|| daemon.client.stop(&id));
        daemon.wait_for_output(&id, "ending");
        daemon.send(&id, "echo after", "now");
        daemon.open_gate("go");
    });
    assert_eq!(daemon.wait(&id, "success")["final"], "after\n");
    assert_eq!(pluck(&daemon.events_of(&id, "turn_end"), "outcome"), json!(["stopped", "success"]));
}

#[test]
fn a_message_that_races_the_end_is_never_lost_nor_shown_as_finished() {
    let daemon = Daemon::new("");
    let id = daemon.shell("echo 0", json!({}));
    for n in 1..40 {
        let path = format!("/v1/tasks/{id}/send{}", if n % 2 == 0 { "?wait=1m" } else { "" });
        let sent = daemon.post(&path, &json!({"message": format!("echo {n}")})).expect(202);
        assert!(sent["status"] != "success" || sent["final"] == format!("{n}\n"), "{sent}");
    }
    let expected: String = (0..40).map(|n| format!("{n}\n")).collect();
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], expected);
}

#[test]
fn a_one_shot_cli_gets_the_history_and_the_flags_of_its_mode() {
    let daemon = Daemon::new(
        r#"[agents.tool]
        protocol = "text"
        command = ["bash", "-c", 'cat > heard; echo "flags: $*"', "tool"]
        modes = { read-only = ["--look"], full = ["--yes"] }
        model_args = ["--model={model}"]"#,
    );
    let id = daemon.shell("first", json!({"agent": "tool", "model": "m"}));
    assert_has(
        &daemon.wait(&id, "success"),
        json!({"mode": "read-only", "final": "flags: --look --model=m\n"}),
    );
    daemon.send(&id, "second", "now");
    daemon.wait(&id, "success");
    let heard = daemon.read("project/heard");
    assert!(
        heard.contains("<user>\nfirst\n</user>\n<assistant>\nflags:")
            && heard.ends_with("\nsecond"),
        "{heard}"
    );
    let unmapped = json!({"agent": "tool", "prompt": "x", "mode": "edit"});
    daemon.post("/v1/tasks", &unmapped).refused(400, "unsupported", "use read-only or full");
}
