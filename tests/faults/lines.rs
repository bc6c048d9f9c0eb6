//! Protocol lines that are very deep, very wide, very long, or no JSON at all.

use serde_json::json;

use crate::support::{Daemon, PUPPET, assert_has, peak_memory, until};

fn daemon() -> Daemon {
    Daemon::new(&format!("grace = '200ms'\n{PUPPET}"))
}

/// The puppet leaves after its orders, so that a line that is passed over fails the task at once.
fn play(daemon: &Daemon, orders: &str) -> String {
    daemon.puppet(&format!("{orders}; exit"), json!({}))
}

#[test]
fn a_result_nested_200_deep_ends_the_turn() {
    let daemon = daemon();
    let id = play(&daemon, "result_with nested 200");
    assert_eq!(daemon.wait(&id, "success")["final"], "done");
}

#[test]
fn a_result_with_millions_of_values_ends_the_turn_in_bounded_memory() {
    let daemon = daemon();
    let id = daemon.puppet("result_with numbers 2000000", json!({"keep_alive": "1h"}));
    let task = daemon.wait(&id, "idle");
    assert_eq!(task["final"], "done");
    let peak = peak_memory(task["keeper_pid"].as_u64().unwrap());
    assert!(peak < 48 * 1024, "a line of 4 MB took {peak} KiB");
}

#[test]
fn an_approval_that_could_not_be_read_whole_is_denied() {
    let daemon = daemon();
    // The policy would allow this command, had it seen all of the request.
    for value in ["nested 200", "numbers 2000000"] {
        let orders = format!("try_with {value}; result done");
        let id = daemon.puppet(&orders, json!({"stall_timeout": "30s"}));
        assert_eq!(daemon.wait(&id, "success")["final"], "done");
        let replies = daemon.read("project/replies");
        assert!(replies.lines().last().unwrap().contains(r#""behavior":"deny""#), "{replies}");
    }
}

#[test]
fn a_result_over_the_line_limit_ends_the_turn_as_an_overflow() {
    let daemon = Daemon::new(&format!("[limits]\nline_bytes = 1_000_000\n{PUPPET}"));
    let id = daemon.puppet("long_result 3000000", json!({"stall_timeout": "30s"}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "output_overflow");
}

#[test]
fn a_flood_of_lines_that_are_not_json_leaves_few_events_and_can_be_stopped() {
    let daemon = daemon();
    let id = daemon.puppet("say up; yes", json!({}));
    let stored = || daemon.file(&id, "stdout.jsonl").metadata().map_or(0, |file| file.len());
    until("the flood", || stored() > 200_000);
    let task = daemon.stop(&id);
    assert_has(&task, json!({"status": "stopped", "reason": "requested"}));
    assert!(task["seq"].as_u64().unwrap() < 1000, "it has {} events", task["seq"]);
    assert!(!daemon.log().contains("killing it"), "{}", daemon.log());
}
