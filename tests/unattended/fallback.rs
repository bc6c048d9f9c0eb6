//! Going on when an agent cannot.

use serde_json::{Value, json};

use crate::{
    await_reason, body, daemon, fails, start, stderr,
    support::{Daemon, assert_has, id, pluck},
};

fn agent(daemon: &Daemon, name: &str) -> Value {
    let all = daemon.get("/v1/agents").expect(200);
    all["agents"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn the_next_agent_goes_on_with_the_files_and_the_history() {
    for (status, reason) in
        [(429, "rate_limit"), (401, "auth"), (402, "billing"), (503, "provider")]
    {
        let daemon = daemon("");
        daemon.cast("a", "result planned");
        daemon.cast("b", "result $(cat half) $flags");
        let options =
            json!({"fallback": ["b", "c"], "worktree": true, "model": "big", "mode": "ask"});
        let task = start(&daemon, "a", options);
        daemon.wait(&task, "success");
        daemon.cast("a", &format!("echo begun > half; spend 10; refuse {status}"));
        daemon.send(&task, "now build it", "now");

        let ended = daemon.wait(&task, "success");
        assert_has(
            &ended,
            json!({"agent": "b", "fallback": ["a", "c"], "model": null, "mode": "ask", "turn": 3}),
        );
        let answer = ended["final"].as_str().unwrap();
        assert!(answer.starts_with("begun") && !answer.contains("--resume"), "{answer}");
        let [prompt] = daemon.heard_by("b").try_into().unwrap();
        let places = ["do the work", "planned", "now build it", "half done"]
            .map(|it| prompt.find(it).unwrap());
        assert!(places.is_sorted() && prompt.matches("now build it").count() == 1, "{prompt}");
        assert_eq!(daemon.events_of(&task, "outage")[0]["outage"]["reason"], reason);
        assert_has(&daemon.events_of(&task, "settings")[0], json!({"agent": "b"}));
        let statuses = pluck(&daemon.events_of(&task, "status"), "status");
        assert!(!statuses.as_array().unwrap().contains(&json!("error")), "{statuses}");
    }
}

#[test]
fn a_failure_of_the_work_never_falls_back() {
    let daemon = daemon("");
    for (orders, options, reason) in [
        ("exit 3", json!({}), "exit"),
        ("refuse 400", json!({}), "provider"),
        ("gate never", json!({"timeout": 0.3}), "timeout"),
        ("result done", json!({"check": "false"}), "check_failed"),
    ] {
        daemon.cast("a", orders);
        let mut options = options;
        options["fallback"] = json!(["b"]);
        assert_eq!(fails(&daemon, &start(&daemon, "a", options), reason, "")["agent"], "a");
    }
    assert_eq!((daemon.heard_by("b").len(), &agent(&daemon, "a")["outage"]), (0, &Value::Null));
}

#[test]
fn a_marked_agent_is_shown_and_skipped_until_it_works_again() {
    let mut daemon = daemon("");
    daemon.cast("a", "refuse 429 3600");
    daemon.cast("b", "result done");
    let reset =
        fails(&daemon, &start(&daemon, "a", json!({})), "rate_limit", "429")["error"]["retry_at"]
            .clone();
    daemon.crash_and_restart();
    assert_has(&agent(&daemon, "a"), json!({"retry_at": reset}));
    assert!(daemon.machine.cli_ok(&["doctor"]).contains("a is limited"));
    assert_has(
        &daemon.wait(&start(&daemon, "a", json!({"fallback": ["b"]})), "success"),
        json!({"agent": "b", "turn": 1}),
    );
    assert_eq!(
        (daemon.heard_by("a").len(), daemon.heard_by("b")),
        (1, vec!["do the work".to_owned()])
    );

    daemon.cast("a", "result done");
    daemon.wait(&start(&daemon, "a", json!({})), "success");
    assert_has(&agent(&daemon, "a"), json!({"retry_at": null, "outage": null}));
}

#[test]
fn a_limit_on_one_model_is_none_on_another() {
    let daemon = daemon("");
    daemon.cast("a", "if [[ $flags == *big* ]]; then refuse 429 3600; else result done; fi");
    daemon.cast("b", "result done");
    for (model, agent, turn) in [("big", "b", 2), ("small", "a", 1), ("big", "b", 1)] {
        let task = start(&daemon, "a", json!({"model": model, "fallback": ["b"]}));
        assert_has(&daemon.wait(&task, "success"), json!({"agent": agent, "turn": turn}));
    }
}

#[test]
fn the_clis_own_retries_are_not_sat_out_and_the_last_failure_is_the_tasks() {
    let daemon = daemon("");
    daemon.cast("a", "retry 500; gate never");
    let spent = r#"{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":4102444800}}"#;
    daemon.cast("b", &format!("echo '{spent}'; retry 429; gate never"));
    daemon.cast("c", "refuse 401");
    let task = start(&daemon, "a", json!({"fallback": ["b", "c"]}));
    assert_eq!(fails(&daemon, &task, "auth", "401")["agent"], "c");
    assert_eq!(agent(&daemon, "b")["retry_at"], "2100-01-01T00:00:00.000000Z");
    assert!(["a", "b", "c"].iter().all(|name| daemon.heard_by(name).len() == 1));
}

#[test]
fn a_task_that_waits_for_a_reset_holds_no_slot_and_no_process() {
    let mut daemon = daemon("max_running = 1");
    daemon.cast("a", "refuse 429 3600");
    let [long, later] = [(); 2].map(|()| start(&daemon, "a", json!({"on_limit": "wait"})));
    [&long, &later].iter().for_each(|task| drop(await_reason(&daemon, task, "a is limited until")));
    assert_eq!((daemon.task_processes(), daemon.heard_by("a").len()), (vec![], 1));
    assert_has(&daemon.stop(&long), json!({"status": "stopped", "reason": "requested"}));

    daemon.cast("b", "refuse 429 3");
    let short = start(&daemon, "b", json!({"on_limit": "wait"}));
    await_reason(&daemon, &short, "b is limited until");
    daemon.cast("b", "result $flags");
    daemon.crash_and_restart();
    let ended = daemon.wait(&short, "success");
    assert!(ended["final"].as_str().unwrap().contains("--resume=session"), "{ended}");
    let reset = daemon.events_of(&short, "outage")[0]["outage"]["retry_at"].clone();
    assert!(daemon.events_of(&short, "turn_end")[1]["time"].as_str() > reset.as_str());
    assert!(daemon.heard_by("b")[1].starts_with("do the work"));
    await_reason(&daemon, &later, "a is limited until");
}

#[test]
fn a_repair_that_is_cut_short_is_taken_up_and_checked() {
    let daemon = daemon("");
    daemon.cast("a", "if [ -e tried ]; then refuse 429; else touch tried; result done; fi");
    daemon.cast("b", "touch mended; result done");
    let task = start(
        &daemon,
        "a",
        json!({"fallback": ["b"], "worktree": true, "check": "test -e mended"}),
    );
    assert_has(&daemon.wait(&task, "success")["check"], json!({"state": "passed", "runs": 2}));
    assert!(daemon.heard_by("b")[0].contains("do the work"));
}

#[test]
fn a_fallback_must_be_fit_and_allowed_and_a_projects_is_thinned_out() {
    let daemon = daemon(
        "[agents.words]\nprotocol = 'text'\ncommand = ['cat']
         [projects.app]\npath = '{root}/project'\nfallback = ['a', 'codex', 'b', 'c']",
    );
    let bot = daemon.named("bot", &["--agent", "a", "--agent", "b", "--agent", "codex"]);
    let with = |name: &str| body(&daemon, "a", "work", json!({"fallback": [name]}));
    daemon.post("/v1/tasks", &with("nobody")).refused(400, "unknown_agent", "in `fallback`");
    daemon.post("/v1/tasks", &with("codex")).refused(400, "agent_missing", "not installed");
    daemon.post("/v1/tasks", &with("shell")).refused(400, "unsupported", "as code");
    daemon.post("/v1/tasks", &with("words")).refused(400, "unsupported", "`mode` edit");
    bot.post("/v1/tasks", &with("c")).refused(403, "forbidden", "only to a, b");
    daemon.cast("a", "result done");
    let task = bot.start(&body(&daemon, "a", "work", json!({})));
    assert_eq!((&task["fallback"], task["warnings"].as_array().unwrap().len()), (&json!(["b"]), 2));
}

#[test]
fn the_command_line_names_the_fallback_and_a_conversation_carries_on() {
    let daemon = daemon("");
    daemon.cast("a", "refuse 401");
    daemon.cast("b", "result fine");
    let run = || daemon.machine.cli(&["run", "-a", "a, b", "--conversation", "chat", "work"]);
    let said = stderr(&run());
    assert!(said.contains("a is logged out") && said.contains("going on with b"), "{said}");
    assert_eq!(run().stdout, b"fine\n");
    let task = daemon.get("/v1/conversations/chat").expect(200);
    assert_eq!(daemon.events_of(&id(&task), "warning").len(), 1, "{task}");
}
