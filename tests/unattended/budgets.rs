//! Limits on tokens, money and memory.

use std::{thread, time::Duration};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    await_reason, body, daemon, fails, machine, stderr,
    support::{GATE, assert_has, id, is_alive, pluck, until, within},
};

/// Takes 200 MB, in a session of its own.
const HOG: &str =
    "setsid bash -c 'head -c 200000000 /dev/zero | tail -n 1 | sleep 3000' & sleep 3000";

#[test]
fn a_spent_budget_ends_the_turn_and_a_raised_one_goes_on() {
    let mut daemon = daemon("");
    for (budget, words, raised) in [
        (json!({"tokens": 250}), "250 tokens", json!({"tokens": 1000})),
        (json!({"cost_usd": 0.25}), "$0.25", json!({"cost_usd": 1.0})),
    ] {
        let orders = "echo kept > work; for i in 1 2 3; do spend 100 10; call ls; returned; done; gate never";
        let task = daemon.puppet(orders, json!({"budget": budget}));
        let ended = fails(&daemon, &task, "budget", words);
        assert_has(
            &ended["usage"],
            json!({"input_tokens": 300, "cost_usd": 0.3, "cost_estimated": false}),
        );
        assert_eq!((daemon.read("project/work"), &ended["budget"]), ("kept\n".to_owned(), &budget));

        daemon.crash_and_restart();
        let send = format!("/v1/tasks/{task}/send");
        daemon.post(&send, &json!({"message": "result no"})).refused(
            429,
            "over_budget",
            "raise `budget`",
        );
        assert_eq!(daemon.patch(&task, json!({"budget": raised})).expect(200)["budget"], raised);
        daemon.send(&task, "spend 100 10; result done", "now");
        assert_has(
            &daemon.wait(&task, "success")["usage"],
            json!({"input_tokens": 400, "cost_usd": 0.4}),
        );
    }
}

#[test]
fn an_answer_that_is_paid_for_stands_and_no_further_turn_begins() {
    let daemon = daemon("");
    let task =
        daemon.puppet("say done; spend 300; result done", json!({"budget": {"tokens": 250}}));
    assert_has(
        &daemon.wait(&task, "success"),
        json!({"warnings": ["its budget of 250 tokens is spent"]}),
    );

    let task = daemon
        .puppet("gate go; say done; spend 300; result done", json!({"budget": {"tokens": 250}}));
    daemon.send(&task, "touch later; result done", "next");
    daemon.open_gate("go");
    assert_has(&fails(&daemon, &task, "budget", "250"), json!({"turn": 1, "final": "done"}));
    assert_has(
        daemon.events_of(&task, "message").last().unwrap(),
        json!({"state": "dropped", "unsent": true}),
    );
}

#[test]
fn a_budget_can_be_set_and_lifted_in_mid_turn() {
    let daemon = daemon("");
    let task =
        daemon.puppet("spend 100 50; call ls; gate never", json!({"budget": {"memory": "1GiB"}}));
    daemon.wait_until(&task, "its spending", |task| task["turn_usage"]["cost_usd"] == 0.5);
    daemon.machine.cli_ok(&["set", &task, "--budget", "0.40"]);
    assert_eq!(
        fails(&daemon, &task, "budget", "$0.4")["budget"],
        json!({"cost_usd": 0.4, "memory": 1 << 30})
    );
    daemon.machine.cli_ok(&["set", &task, "--budget", "none"]);
    assert_eq!(daemon.status(&task)["budget"], json!({}));
}

#[test]
fn delegated_tasks_count_against_their_parent_also_while_the_daemon_is_away() {
    let mut daemon = daemon("");
    let parent = daemon.puppet(
        "spend 100; call wait; gate never",
        json!({"budget": {"tokens": 500, "memory": "1GiB"}}),
    );
    daemon.wait_until(&parent, "its spending", |task| task["turn_usage"]["input_tokens"] == 100);
    let first = daemon
        .puppet("spend 200; result done", json!({"parent": parent, "budget": {"memory": "9GiB"}}));
    assert_eq!(daemon.wait(&first, "success")["budget"], json!({"memory": 1 << 30}));
    daemon.delete(&format!("/v1/tasks/{first}")).refused(
        409,
        "wrong_state",
        "budget that pays for",
    );

    let second =
        daemon.puppet("say up; gate go; spend 200; call ls; gate never", json!({"parent": parent}));
    let keeper = daemon.wait_for_output(&second, "up")["keeper_pid"].as_u64().unwrap();
    daemon.end(Signal::SIGKILL);
    daemon.open_gate("go");
    until("the child to end by itself", || !is_alive(keeper));
    daemon.launch();
    fails(&daemon, &second, "budget", "that it shares with task");
    fails(&daemon, &parent, "budget", "with what it has delegated");
    let third = body(&daemon, "puppet", "result done", json!({"parent": parent}));
    daemon.post("/v1/tasks", &third).refused(429, "over_budget", "500 tokens");
}

#[test]
fn prices_give_a_cost_and_what_cannot_be_measured_is_refused() {
    let daemon = daemon(
        "prices.cheap = { input = 1000, output = 0 }
         [agents.mute]\nprotocol = 'claude'\ncommand = ['{tests}/agents/puppet']
         [agents.words]\nprotocol = 'text'\ncommand = ['cat']",
    );
    let try_start = |agent, options| {
        daemon.post("/v1/tasks", &body(&daemon, agent, "spend 300; call ls; gate never", options))
    };
    try_start("mute", json!({"budget": {"cost_usd": 1}})).refused(
        400,
        "unsupported",
        "[prices.\"mute\"]",
    );
    try_start("words", json!({"budget": {"cost_usd": 1}})).refused(
        400,
        "unsupported",
        "neither a cost",
    );
    try_start("words", json!({"budget": {"tokens": 1}})).refused(
        400,
        "unsupported",
        "budget.tokens",
    );
    for (budget, words) in [
        (json!({"cost_usd": 0}), "budget.cost_usd"),
        (json!({"tokens": -1}), "budget.tokens"),
        (json!({"memory": 512}), "512MiB"),
        (json!({"memory": "lots"}), "budget.memory"),
    ] {
        try_start("puppet", json!({"budget": budget})).refused(400, "invalid_value", words);
    }
    let task =
        id(&try_start("mute", json!({"model": "cheap", "budget": {"cost_usd": 0.25}})).expect(202));
    assert_has(
        &fails(&daemon, &task, "budget", "$0.25")["usage"],
        json!({"cost_usd": 0.3, "cost_estimated": true}),
    );
    daemon.patch(&task, json!({"model": "other"})).refused(
        400,
        "unsupported",
        "[prices.\"other\"]",
    );
}

#[test]
fn a_projects_budget_is_the_default_for_each_limit() {
    let daemon = daemon(
        "[projects.app]\npath = '{root}/project'\nbudget = { cost_usd = 2, memory = '1 GiB' }",
    );
    let budget = |task: String| daemon.wait(&task, "success")["budget"].clone();
    assert_eq!(
        budget(daemon.puppet("result done", json!({"budget": {"cost_usd": 5}}))),
        json!({"cost_usd": 5.0, "memory": 1 << 30})
    );
    assert_eq!(budget(daemon.shell("true", json!({}))), json!({"memory": 1 << 30}));
}

#[test]
fn too_much_memory_ends_only_that_task_be_it_the_agent_the_setup_or_the_check() {
    let daemon = daemon("");
    let (other, budget) = (daemon.occupy(), json!({"memory": "100MiB"}));
    for (script, mut options) in [
        (HOG, json!({})),
        ("true", json!({"worktree": true, "setup": HOG})),
        ("true", json!({"check": HOG})),
    ] {
        options["budget"] = budget.clone();
        fails(&daemon, &daemon.shell(script, options), "memory", "(tail)");
    }
    let modest =
        daemon.shell("for i in $(seq 100); do sleep 1 & done; wait", json!({"budget": budget}));
    daemon.wait(&modest, "success");
    assert_eq!(daemon.status(&other)["status"], "running");
}

#[test]
fn a_keeper_with_no_limit_on_memory_stays_asleep() {
    let daemon = daemon("");
    let task = daemon.shell("echo up; exec sleep 3000", json!({}));
    let keeper = daemon.wait_for_output(&task, "up")["keeper_pid"].as_u64().unwrap();
    crate::support::wait_until_asleep(keeper);
    let switches = || {
        procfs::process::Process::new(keeper as i32)
            .unwrap()
            .status()
            .unwrap()
            .voluntary_ctxt_switches
    };
    let before = switches();
    assert_eq!(within(Duration::from_millis(1500), || (switches() != before).then_some(())), None);
}

#[test]
fn a_daily_cost_holds_against_many_starts_at_once_a_restart_and_deletion() {
    let mut daemon = daemon("");
    let token = daemon.named("bot", &["--daily-cost", "1"]).token;
    let (bot, start) = (
        daemon.with_token(&token),
        body(&daemon, "puppet", "say done; spend 10 30; result done", json!({})),
    );
    let replies = thread::scope(|threads| {
        [(); 12]
            .map(|()| threads.spawn(|| bot.post("/v1/tasks", &start)))
            .map(|it| it.join().unwrap())
    });
    let started =
        replies.iter().filter(|reply| reply.status != 429).map(|reply| id(&reply.expect(202)));
    let ended: Vec<_> = started
        .map(|id| bot.wait_until(&id, "its end", |it| it["finished_at"].is_string()))
        .collect();
    let reasons = pluck(&ended, "reason");
    assert!(
        reasons.as_array().unwrap().iter().all(|it| it.is_null() || it == "budget"),
        "{reasons}"
    );
    assert_has(&bot.get("/v1/usage").expect(200)["total"], json!({"turns": 4, "cost_usd": 1.2}));

    bot.post("/v1/prune", &json!({"keep": 0})).expect(200);
    daemon.crash_and_restart();
    let bot = daemon.with_token(&token);
    bot.post("/v1/tasks", &start).refused(429, "over_budget", "daily cost of $1");
    let patient =
        id(&bot.start(&body(&daemon, "puppet", "result done", json!({"on_limit": "wait"}))));
    await_reason(&bot, &patient, "midnight");
    bot.wait(&id(&bot.start(&body(&daemon, "shell", "true", json!({})))), "success");
    daemon.wait(&daemon.puppet("spend 10 30; result done", json!({})), "success");
}

#[test]
fn tasks_with_budgets_run_side_by_side_until_the_daily_cost_ends_them() {
    let daemon = daemon("[agents.words]\nprotocol = 'text'\ncommand = ['cat']");
    let bot = daemon.named("bot", &["--daily-cost", "$1"]);
    bot.post("/v1/tasks", &body(&daemon, "words", "hi", json!({}))).refused(
        400,
        "unsupported",
        "daily cost",
    );
    let start = |orders| {
        id(&bot.start(&body(&daemon, "puppet", orders, json!({"budget": {"cost_usd": 0.5}}))))
    };
    let [thrifty, lavish] = [
        "say up; spend 1 10; call ls; gate never",
        "say up; gate go; spend 1 95; call ls; gate never",
    ]
    .map(start);
    [&thrifty, &lavish].iter().for_each(|task| drop(bot.wait_for_output(task, "up")));
    let third = start("result done");
    await_reason(&bot, &third, "set aside");
    daemon.open_gate("go");
    for task in [thrifty, third] {
        assert!(fails(&bot, &task, "budget", "daily cost")["error"]["retry_at"].is_string());
    }
}

#[test]
fn no_parent_small_budget_idle_task_or_revoking_gets_round_a_daily_cost() {
    let daemon = daemon("");
    let work = "say up; gate go; say done; spend 10 60; result done";
    for way in ["parent", "budget", "idle", "revoked"] {
        let bot = daemon.named(way, &["--daily-cost", "1"]);
        let begin = |agent, orders, options| id(&bot.start(&body(&daemon, agent, orders, options)));
        let tasks = match way {
            "parent" => {
                let parent = begin("shell", GATE, json!({}));
                [(); 4].map(|()| begin("puppet", work, json!({"parent": parent})))
            }
            "budget" => {
                [(); 4].map(|()| begin("puppet", work, json!({"budget": {"cost_usd": 0.01}})))
            }
            "idle" => {
                let idle =
                    [(); 4].map(|()| begin("puppet", "result warm", json!({"keep_alive": 600})));
                idle.iter().for_each(|it| {
                    drop(bot.wait_until(it, "its turn", |it| it["final"] == "warm"))
                });
                idle.iter().rev().for_each(|task| drop(bot.send(task, work, "now")));
                idle
            }
            _ => [(); 4].map(|()| begin("puppet", work, json!({}))),
        };
        until("two to be held back", || {
            let is_held = |task: &&String| {
                daemon.status(task)["queued_reason"].to_string().contains("set aside")
            };
            tasks.iter().filter(is_held).count() >= 2
        });
        if way == "revoked" {
            daemon.machine.cli_ok(&["token", "revoke", way]);
        }
        daemon.open_gate("go");
        tasks
            .iter()
            .for_each(|task| drop(daemon.get(&format!("/v1/tasks/{task}?wait=90&until=done"))));
        let rows = daemon.get("/v1/usage?by=owner").expect(200)["rows"].clone();
        let spent = rows.as_array().unwrap().iter().find(|row| row["key"] == way).unwrap();
        assert_eq!(spent["cost_usd"], 1.2, "{way}");
        std::fs::remove_file(daemon.path("project/go")).unwrap();
    }
}

#[test]
fn wrong_limits_in_the_config_and_on_the_command_line_are_explained() {
    for (config, words) in [
        ("prices.x = { input = -1, output = 1 }", "the price of \"x\""),
        ("prices.x = { input = 1 }", "output"),
        ("[prices.gpt-4.1]", "in quotes"),
        ("projects.p = { path = '/', budget = 5 }", "`cost_usd`"),
        ("projects.p = { path = '/', budget.cost_usd = 0 }", "budget.cost_usd"),
        ("projects.p = { path = '/', fallback = ['nobody'] }", "unknown `fallback`"),
        ("agents.claude.start_interval = 'never'", "start_interval"),
    ] {
        let said = stderr(&machine(config).cli(&["config", "check"]));
        assert!(said.contains(words) && said.contains("config.toml:2"), "{said}");
    }
    let machine = machine("");
    assert!(stderr(&machine.cli(&["usage", "--since", "7"])).contains("7d"));
    assert!(stderr(&machine.cli(&["run", "--budget", "500000", "x"])).contains("tokens=500000"));
    assert!(
        stderr(&machine.cli(&["token", "create", "x", "--daily-cost", "2,50"])).contains("2.50")
    );
}
