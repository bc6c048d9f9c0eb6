//! A finished task has no process left, whatever it started and however it ended.

use serde_json::json;

use crate::support::{Daemon, until};

/// Each leaves a process behind, which makes the file `ready` once it is in position.
const PLAIN: &str = "(touch ready; exec sleep 3000) &";
const DEAF: &str = "(trap '' TERM; touch ready; exec sleep 3000) &";
const OWN_SESSION: &str = "setsid sh -c 'touch ready; exec sleep 3000' &";
const DOUBLE_FORK: &str = "(setsid env -i /bin/sh -c '(: > ready; exec /bin/sleep 3000) &' &)";
const STOPPED: &str = "setsid sleep 3000 & kill -STOP $!; touch ready";
const FORKING: &str = r#"setsid bash -c 'trap "" TERM; hop() { sleep 0.01; hop & }; hop
    while :; do setsid sleep 3000 & touch ready; sleep 0.05; done' &"#;

fn leaves_nothing(orphan: &str, rest: &str, ending: &str) {
    let daemon = Daemon::new("grace = '200ms'");
    let script = format!("{orphan}\nuntil [ -e ready ]; do sleep 0.01; done; {rest}");
    let id = daemon.shell(&script, json!({"timeout": if ending == "error" { "3s" } else { "1h" }}));
    until("the orphan to be in position", || daemon.path("project/ready").exists());
    if ending == "stopped" {
        assert_eq!(daemon.stop(&id)["reason"], "requested");
    }
    let task = daemon.wait(&id, ending);
    assert_eq!(daemon.task_processes(), []);
    assert_eq!(task["reason"] == "timeout", ending == "error");
    assert_eq!((&task["warnings"], &task["keeper_pid"]), (&json!([]), &json!(null)));
    assert!(daemon.file(&id, "final.md").exists());
}

macro_rules! cases {
    ($($name:ident: $orphan:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn is_gone_after_a_stop() {
                leaves_nothing($orphan, "sleep 3000", "stopped");
            }

            #[test]
            fn is_gone_after_a_timeout() {
                leaves_nothing($orphan, "sleep 3000", "error");
            }

            #[test]
            fn is_gone_after_a_normal_end() {
                leaves_nothing($orphan, "true", "success");
            }
        }
    )*};
}

cases! {
    a_plain_child: PLAIN,
    a_child_that_ignores_sigterm: DEAF,
    a_child_in_its_own_session: OWN_SESSION,
    a_double_fork_with_an_empty_environment: DOUBLE_FORK,
    a_stopped_child: STOPPED,
    a_child_that_keeps_forking: FORKING,
}

#[test]
fn a_program_gets_its_grace_period_to_clean_up() {
    let daemon = Daemon::new("grace = '1h'");
    let id = daemon
        .shell("trap 'sleep 0.2; echo tidied; exit' TERM; echo up; sleep 3000 & wait", json!({}));
    daemon.wait_for_output(&id, "up");
    assert_eq!(daemon.stop(&id)["final"], "up\ntidied\n");
}

#[test]
fn a_second_stop_can_shorten_the_grace_period() {
    let daemon = Daemon::new("grace = '1h'");
    let id = daemon.shell("trap 'echo no' TERM; echo up; while :; do sleep 0.05; done", json!({}));
    daemon.wait_for_output(&id, "up");
    std::thread::scope(|threads| {
        let patient = threads.spawn(|| daemon.client.stop(&id));
        daemon.wait_for_output(&id, "no");
        let stopped =
            daemon.post(&format!("/v1/tasks/{id}/stop"), &json!({"grace": 0})).expect(200);
        assert_eq!(stopped["status"], "stopped");
        assert_eq!(patient.join().unwrap()["status"], "stopped");
    });
}

#[test]
fn what_is_ended_after_the_turn_is_named_in_a_notice() {
    let daemon = Daemon::new("");
    let id =
        daemon.shell("tail -f /dev/null & until grep -q tail /proc/$!/comm; do :; done", json!({}));
    daemon.wait(&id, "success");
    let notice = daemon.events_of(&id, "notice").remove(0);
    assert!(notice["text"].as_str().unwrap().contains("(tail)"), "{notice}");
}
