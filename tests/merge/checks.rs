//! The setup before the agent, and the check after it.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    support::{assert_has, pluck, signal},
    *,
};

#[test]
fn the_setup_runs_once_before_the_agent_and_shows_its_progress() {
    let daemon = daemon();
    let setup = format!(
        "printf 'one\\nfetching\\n---\\n'; {}; mkdir deps; echo x >> deps/m",
        gate(&daemon, "setup")
    );
    let id = start(&daemon, "touch b; cat deps/m", json!({"setup": setup}));
    daemon.wait_until(&id, "progress", |task| task["activity"] == "Setup: fetching");
    let shown = |notice: &serde_json::Value| notice["output"].as_str().unwrap_or("").to_owned();
    let so_far = || daemon.events_of(&id, "notice").iter().map(shown).collect::<String>();
    assert!(so_far().starts_with("one\nfetching\n"), "{}", so_far());
    open(&daemon, "setup");
    daemon.wait(&id, "success");
    daemon.send(&id, "touch b; cat deps/m", "now");
    assert_has(&daemon.wait(&id, "success"), json!({"final": "x\n", "turn": 2}));
    assert_eq!(changed(&daemon, &id), json!(["b"]));
}

#[test]
fn a_failed_setup_shows_its_output_and_keeps_the_prompt_for_the_next_try() {
    let daemon = daemon();
    let setup = format!("echo no registry >&2; test -e {}", daemon.path("mended").display());
    let id = mover(&daemon, &["echo ran"], json!({"setup": setup}));
    let task = daemon.wait(&id, "error");
    assert_has(&task, json!({"reason": "setup", "turn": 0}));
    assert_eq!(task["error"]["message"], "the setup exited with 1:\nno registry");
    sh(&daemon, "touch ../mended");
    daemon.send(&id, "again", "now");
    daemon.wait(&id, "success");
    assert!(daemon.read("heard").contains("do the work"));
}

#[test]
fn a_failed_check_goes_back_to_the_agent_until_it_passes() {
    let daemon = daemon();
    let check = "seq 5000; echo \"FAIL: got $(cat a)\"; seq 5000; grep -q right a";
    let id =
        mover(&daemon, &["echo wrong > a", "echo right > a; echo mended"], json!({"check": check}));
    let task = daemon.wait(&id, "success");
    assert_has(&task["check"], json!({"state": "passed", "runs": 2}));
    assert_has(&task, json!({"final": "mended\n", "turn": 2}));
    let heard = daemon.read("heard");
    assert!(heard.contains("FAIL: got wrong") && heard.len() < 10_000, "{heard}");
    let states = pluck(&daemon.events_of(&id, "check"), "state");
    assert_eq!(states, json!(["running", "failed", "running", "passed"]));
}

#[test]
fn after_its_retries_the_task_fails_with_its_answer_and_its_work() {
    let daemon = daemon();
    let check = json!({"command": "echo still red; false", "retries": 1});
    let id = mover(&daemon, &["echo 1 > b", "echo 2 > b; echo my best"], json!({"check": check}));
    let task = daemon.wait(&id, "error");
    assert_has(&task, json!({"reason": "check_failed", "final": "my best\n", "turn": 2}));
    assert!(task["error"]["message"].to_string().contains("still red"));
    assert_eq!(changed(&daemon, &id), json!(["b"]));
    merge(&daemon, &id, json!({})).refused(409, "check_failed", "still red");
    daemon.patch(&id, json!({"check": ""})).expect(200);
    merge(&daemon, &id, json!({})).expect(200);
}

#[test]
fn no_way_of_changing_a_protected_file_passes() {
    let daemon = daemon();
    let check = json!({"command": "true", "protect": ["tests/"]});
    let cheats = [
        "echo x > tests/t",
        "rm -r tests",
        "git mv tests/t t",
        "echo x > tests/new",
        "echo x > tests/t; git commit -qam x",
        "git update-index --assume-unchanged tests/t; echo x > tests/t",
        "git update-index --skip-worktree tests/t; echo x > tests/t",
    ];
    for cheat in cheats {
        let id = start(&daemon, cheat, json!({"check": check}));
        let task = daemon.wait(&id, "error");
        assert!(task["error"]["message"].to_string().contains("tests/"), "{cheat}: {task:#}");
        merge(&daemon, &id, json!({})).refused(409, "check_failed", "protected");
    }
    let id = start(&daemon, "echo x > tests/t", json!({"check": check, "worktree": false}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "check_failed");
}

#[test]
fn a_check_has_a_timeout_and_leaves_no_process() {
    let daemon = daemon();
    let check = json!({"command": "setsid sleep 600 & trap '' TERM; sleep 600", "timeout": "1s"});
    let task = daemon.wait(&start(&daemon, "true", json!({"check": check})), "error");
    assert!(task["error"]["message"].to_string().contains("took over 1s"), "{task:#}");
    done(&daemon, "true", json!({"check": "setsid sleep 600 & test -z $NO_COLOR"}));
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn a_stop_or_a_lost_keeper_in_either_script_is_no_success() {
    for (script, is_killed) in
        [("setup", false), ("setup", true), ("check", false), ("check", true)]
    {
        let daemon = daemon();
        let id = start(&daemon, "echo work > b", json!({script: gate(&daemon, "script")}));
        await_gate(&daemon, "script");
        let task = match is_killed {
            true => {
                let task = daemon.wait_until(&id, "its keeper", |it| it["keeper_pid"].is_u64());
                signal(task["keeper_pid"].as_u64().unwrap(), Signal::SIGKILL);
                daemon.wait(&id, "error")
            }
            false => daemon.stop(&id),
        };
        assert_eq!(task["reason"], if is_killed { "lost" } else { "requested" });
        assert_eq!(
            task["check"]["state"],
            if script == "check" { json!("skipped") } else { json!(null) }
        );
        assert_eq!(daemon.task_processes(), []);
        open(&daemon, "script");
        daemon.send(&id, "echo work > b", "now");
        daemon.wait(&id, "success");
    }
}

#[test]
fn a_check_outlives_the_daemon_and_gives_way_to_an_urgent_message() {
    let mut daemon = daemon();
    let check = format!("test -e b || {{ {}; }}", gate(&daemon, "check"));
    let id = start(&daemon, "true", json!({"check": check}));
    await_gate(&daemon, "check");
    daemon.crash_and_restart();
    assert_eq!(daemon.status(&id)["check"]["state"], "running");
    assert_eq!(daemon.send(&id, "touch b", "now")["delivery"], "queued");
    assert_has(&daemon.wait(&id, "success")["check"], json!({"state": "passed", "runs": 1}));
}

#[test]
fn wrong_options_are_refused_by_name() {
    let daemon = daemon();
    let cases = [
        (json!({"setup": "true"}), "`setup` is for a worktree"),
        (json!({"base": "main"}), "`base` is for a worktree"),
        (json!({"worktree": true, "base": "nowhere"}), "nowhere"),
        (json!({"worktree": true, "base": "--all"}), "`base`"),
        (json!({"check": {"command": "true", "timeout": 0}}), "check.timeout"),
        (json!({"check": {"command": "true", "protect": ["*.{js,ts}"]}}), "check.protect"),
        (json!({"cwd": null, "check": {"command": "true", "protect": ["t"]}}), "git repository"),
    ];
    for (options, words) in cases {
        let mut body = json!({"agent": "shell", "prompt": "true", "cwd": daemon.path("project")});
        body.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap());
        daemon.post("/v1/tasks", &body).refused(400, "invalid_value", words);
    }
}
