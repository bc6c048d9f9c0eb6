//! Who runs when.

use serde_json::{Value, json};

use crate::{
    body, daemon, fails, start,
    support::{GATE, assert_has, id},
};

fn time(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn plan_build_and_review_are_queued_at_once_and_survive_a_crash() {
    let mut daemon = daemon("");
    let gate = GATE.replace(" go ", &format!(" {} ", daemon.path("project/go").display()));
    let plan = daemon.shell(&format!("{gate}; echo plan > plan"), json!({"worktree": true}));
    let on = |task: &str| json!({"worktree": true, "base": format!("task:{task}")});
    let build = daemon.shell("cat plan > build", on(&plan));
    let review = daemon.shell("cat plan build; echo ok > review", on(&build));
    let reason = format!("it waits for task {} to succeed", &build[..8]);
    assert_has(
        &daemon.status(&review),
        json!({"status": "queued", "queued_reason": reason, "after": [build]}),
    );
    daemon.crash_and_restart();
    daemon.open_gate("go");
    let ended = daemon.wait(&review, "success");
    assert_has(&ended, json!({"final": "plan\nplan\n", "queued_reason": null}));
    assert_eq!(ended["changes"]["files_changed"], 1);
    daemon.machine.cli_ok(&["merge", &review]);
    assert_eq!(daemon.machine.run_script("cat plan build review"), "plan\nplan\nok");
}

#[test]
fn a_failed_dependency_fails_its_followers_which_keep_their_prompts() {
    let daemon = daemon("");
    daemon.cast("a", "result done");
    let (fine, doomed) =
        (daemon.shell("true", json!({})), daemon.shell(&format!("{GATE}; false"), json!({})));
    let second = start(&daemon, "a", json!({"after": [&fine[..8], doomed]}));
    let third = start(&daemon, "a", json!({"after": [second]}));
    daemon.wait(&fine, "success");
    daemon.delete(&format!("/v1/tasks/{fine}")).refused(409, "wrong_state", "queued to run after");
    daemon.open_gate("go");
    fails(&daemon, &second, "dependency", "has failed (exit)");
    assert_eq!(fails(&daemon, &third, "dependency", &second[..8])["started_at"], Value::Null);

    daemon.send(&doomed, "true", "now");
    daemon.send(&second, "go on", "now");
    daemon.wait(&second, "success");
    assert_eq!(daemon.heard_by("a"), ["do the work\n\ngo on"]);
    let prying = body(&daemon, "a", "work", json!({"after": [fine]}));
    daemon.named("bot", &[]).post("/v1/tasks", &prying).refused(400, "invalid_value", "no task");
}

#[test]
fn a_task_starts_at_its_time_and_holds_nothing_until_then() {
    let mut daemon = daemon("max_running = 1");
    let cli = |time| {
        daemon
            .machine
            .cli_ok(&["start", "-a", "shell", "--start-at", time, "true"])
            .trim()
            .to_owned()
    };
    let (far, near) = (cli("2100-01-01 09:00"), cli("2s"));
    assert_eq!(daemon.status(&far)["queued_reason"], "it starts at 2100-01-01T09:00:00Z");
    daemon.crash_and_restart();
    let ended = daemon.wait(&near, "success");
    assert!(time(&ended["started_at"]) >= time(&ended["start_at"]), "{ended}");
    assert!(daemon.machine.cli_ok(&["status", &far]).contains("it starts at 2100"));
    let local = body(&daemon, "shell", "true", json!({"start_at": "2100-01-01 09:00"}));
    daemon.post("/v1/tasks", &local).refused(400, "invalid_value", "start_at");
}

#[test]
fn waiting_tasks_hold_no_slot_unless_a_limit_was_chosen() {
    for (config, waiting) in
        [("", 24), ("max_running = 2", 2), ("max_running = 2\nmax_waiting = 1", 3)]
    {
        let daemon = daemon(config);
        let ask = || daemon.shell("touch x", json!({"mode": "ask"}));
        let asking: Vec<_> = (0..waiting).map(|_| ask()).collect();
        asking.iter().for_each(|task| drop(daemon.wait(task, "waiting")));
        let next = daemon.start(&body(&daemon, "shell", "true", json!({})));
        assert!(next["queued_reason"].as_str().unwrap().contains("free slot"), "{next}");
        daemon.answer(&asking[0], 1, &json!({"decision": "allow"})).expect(200);
        daemon.wait(&id(&next), "success");
    }
}

#[test]
fn one_tokens_full_queue_does_not_starve_another() {
    let daemon = daemon("max_running = 1\nlimits.queue_length = 20");
    let [greedy, modest] = ["greedy", "modest"].map(|name| daemon.named(name, &[]));
    let note =
        |name: &str| body(&daemon, "shell", &format!("{GATE}; echo {name} >> order"), json!({}));
    let first = id(&greedy.start(&note("greedy")));
    daemon.wait_until(&first, "its start", |task| task["status"] == "running");
    let many: Vec<_> = (0..20).map(|_| id(&greedy.start(&note("greedy")))).collect();
    greedy.post("/v1/tasks", &note("greedy")).refused(429, "queue_full", "20");
    modest.start(&note("modest"));
    daemon.open_gate("go");
    daemon.wait(&many[19], "success");
    assert_eq!(daemon.read("project/order").lines().position(|name| name == "modest"), Some(1));
}

#[test]
fn a_start_interval_spaces_the_cli_even_after_setups_that_end_together() {
    let daemon =
        daemon("[agents.spaced]\nprotocol = 'text'\ncommand = ['cat']\nstart_interval = '500ms'");
    let gate = GATE.replace(" go ", &format!(" {} ", daemon.path("project/go").display()));
    let tasks =
        [(); 3].map(|()| start(&daemon, "spaced", json!({"worktree": true, "setup": gate})));
    tasks.iter().for_each(|task| {
        drop(daemon.wait_until(task, "its setup", |it| it["status"] == "running"))
    });
    let opened = jiff::Timestamp::now();
    daemon.open_gate("go");
    tasks.iter().for_each(|task| drop(daemon.wait(task, "success")));
    let mut starts =
        tasks.each_ref().map(|task| time(&daemon.events_of(task, "message")[1]["time"]));
    starts.sort();
    // A start may come late, but never early.
    for (earlier, start) in (0..).zip(starts) {
        assert!(start.duration_since(opened).as_millis() >= earlier * 500, "{opened} {starts:?}");
    }
}

#[test]
fn run_seconds_leaves_out_the_gaps_between_turns() {
    let daemon = daemon("");
    let task = daemon.shell("sleep 0.2", json!({}));
    let first = daemon.wait(&task, "success");
    daemon.send(&task, "sleep 0.2", "now");
    let ended = daemon.wait(&task, "success");
    let whole = time(&ended["finished_at"]).duration_since(time(&ended["started_at"]));
    let gap = time(&daemon.events_of(&task, "status")[4]["time"])
        .duration_since(time(&first["finished_at"]));
    assert!(
        (0.4..=(whole - gap).as_secs_f64()).contains(&ended["run_seconds"].as_f64().unwrap()),
        "{ended}"
    );
}
