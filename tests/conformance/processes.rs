//! Commands that outlast a turn, an interrupt or a stop.

use serde_json::json;

use crate::{rig::Rig, support::until};

pub fn interrupt_ends_the_command(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let options = json!({"mode": "full", "keep_alive": "10m"});
    let task = rig.start(&format!("RUN: {}\nSAY: first", rig.gated()), options);
    rig.await_gated();
    let pid = task.status()["pid"].clone();
    task.send("SAY: second", "interrupt");

    // The same CLI lives on, so it was not the end of the run that ended the command.
    let status = task.done();
    assert_eq!((&status["status"], &status["pid"]), (&json!("idle"), &pid));
    assert_eq!(status["final"], "second");
    assert_eq!(task.each("turn_end", "outcome"), ["interrupted", "success"]);
    until("the command to end", || rig.gated_processes() == 0);
    task.stop();
}

pub fn stop_ends_detached_children(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let gated = rig.gated();
    let detach = format!("setsid env -i {gated} >/dev/null 2>&1 & nohup {gated} >/dev/null 2>&1 &");
    let task = rig.start(&format!("RUN: {detach} {gated}"), json!({"mode": "full"}));
    until("three commands to run", || rig.gated_processes() >= 3);
    let status = task.stop();
    assert_eq!((&status["status"], &status["reason"]), (&json!("stopped"), &json!("requested")));
    assert_eq!(rig.gated_processes(), 0);

    task.send("SAY: back", "now");
    task.succeeds_with("back");
}

pub fn background_work_keeps_the_task_running(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start(&format!("SPAWN: {}\nSAY: started", rig.gated()), json!({"mode": "full"}));
    until("the first turn to end", || task.status()["final"] == "started");
    rig.await_gated();
    assert_eq!(task.status()["status"], "running");
    rig.open_gate();
    assert!(task.answer().starts_with("HEARD:"));
    assert_eq!(task.each("turn_end", "outcome"), ["success", "success"]);
}

/// For a CLI that would never report on it.
pub fn background_command_ends_with_the_task(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let script = format!("SPAWN: {}\nWAIT: {}\nSAY: started", rig.gated(), rig.path("seen"));
    let task = rig.start(&script, json!({"mode": "full"}));
    rig.await_gated();
    std::fs::write(rig.path("seen"), "").unwrap();
    task.succeeds_with("started");
    assert_eq!(task.only("tool_result")["call_id"], task.only("tool_call")["call_id"]);
    assert_eq!(rig.gated_processes(), 0);
}
