//! What has been spent, whatever has become of the tasks.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    body, daemon, fails, machine,
    support::{Client, Daemon, Machine, PUPPET, assert_has, id, parent_of, pluck, signal, until},
};

fn rows(client: &Client, query: &str, field: &str) -> Value {
    pluck(client.get(&format!("/v1/usage?{query}")).expect(200)["rows"].as_array().unwrap(), field)
}

fn total(client: &Client) -> Value {
    client.get("/v1/usage").expect(200)["total"].clone()
}

fn todays_file(daemon: &Daemon) -> PathBuf {
    fs::read_dir(daemon.path("home/ledger")).unwrap().map(|it| it.unwrap().path()).max().unwrap()
}

#[test]
fn turns_are_added_up_by_each_key_and_outlast_their_tasks() {
    let mut daemon = daemon("[projects.app]\npath = '{root}/project'");
    let bot = daemon.named("bot", &[]);
    daemon.cast("a", "spend 100 25; result done");
    let task = id(&bot.start(&body(&daemon, "a", "work", json!({"model": "big"}))));
    daemon.wait(&task, "success");
    daemon.patch(&task, json!({"agent": "puppet"})).expect(200);
    daemon.send(&task, "spend 7 50; result done", "now");
    daemon.wait(&task, "success");
    daemon.wait(&id(&daemon.start(&json!({"agent": "shell", "prompt": "true"}))), "success");
    assert_has(
        &total(&bot),
        json!({"turns": 2, "input_tokens": 107, "output_tokens": 0, "cost_usd": 0.75}),
    );

    daemon.post("/v1/prune", &json!({"keep": 0})).expect(200);
    daemon.crash_and_restart();
    assert_eq!(rows(&daemon, "since=7d", "key"), json!(["puppet", "a", "shell"]));
    assert_eq!(rows(&daemon, "by=agent", "cost_usd"), json!([0.5, 0.25, 0.0]));
    assert_eq!(rows(&daemon, "by=model", "key"), json!([null, "big"]));
    assert_eq!(rows(&daemon, "by=owner", "key"), json!(["bot", "main"]));
    assert_eq!(rows(&daemon, "by=project&since=2020-01-01", "key"), json!(["app", null]));
    assert_eq!(rows(&daemon, "since=2100-01-01T00:00:00Z", "key"), json!([]));
    daemon.get("/v1/usage?since=last%20week").refused(400, "invalid_value", "`since`");
    daemon.get("/v1/usage?by=colour").refused(400, "invalid_value", "project");
}

#[test]
fn a_turn_is_counted_once_wherever_a_crash_has_cut_the_ledger() {
    let mut daemon = daemon("");
    let task = daemon.puppet("spend 1; result done", json!({}));
    for orders in ["spend 10; result done", "spend 100; result done"] {
        daemon.send(&task, orders, "next");
    }
    daemon.wait(&task, "success");
    let expected = total(&daemon);
    assert_has(&expected, json!({"turns": 3, "input_tokens": 111}));
    let whole = fs::read(todays_file(&daemon)).unwrap();
    for length in (0..whole.len()).step_by(67).chain([whole.len() - 1, whole.len()]) {
        daemon.end(Signal::SIGKILL);
        fs::write(todays_file(&daemon), &whole[..length]).unwrap();
        daemon.launch();
        assert_eq!(total(&daemon), expected);
        assert_eq!(fs::read(todays_file(&daemon)).unwrap(), whole, "cut at {length}");
    }
}

#[test]
fn what_a_killed_keepers_turn_had_spent_is_counted() {
    let daemon = daemon("");
    let task = daemon.puppet("spend 100 5; gate never", json!({}));
    let live = daemon.wait_until(&task, "its spending", |it| it["turn_usage"]["cost_usd"] == 0.05);
    signal(live["keeper_pid"].as_u64().unwrap(), Signal::SIGKILL);
    assert_eq!(fails(&daemon, &task, "lost", "")["usage"], live["turn_usage"]);
    assert_has(&total(&daemon), json!({"turns": 1, "input_tokens": 100, "cost_usd": 0.05}));
}

#[test]
fn a_turn_that_died_with_its_daemon_is_counted_with_no_daemon_running() {
    let mut daemon = daemon("");
    let task = daemon.puppet("spend 100 5; gate never", json!({}));
    let live = daemon.wait_until(&task, "its spending", |it| it["turn_usage"]["cost_usd"] == 0.05);
    let keeper = live["keeper_pid"].as_u64().unwrap();
    let guard = parent_of(keeper);
    daemon.end(Signal::SIGKILL);
    // As after a power cut, the command itself must close the turn.
    signal(guard, Signal::SIGKILL);
    signal(keeper, Signal::SIGKILL);
    let machine = &daemon.machine;
    until("both are gone", || {
        machine.processes().iter().all(|it| ![guard, keeper].contains(&it.0))
    });
    let report: Value = serde_json::from_str(&machine.cli_ok(&["usage", "--json"])).unwrap();
    assert_has(&report["total"], json!({"turns": 1, "cost_usd": 0.05}));
    assert_eq!(machine.processes(), []);
}

#[test]
fn the_tasks_of_the_last_release_are_counted_with_no_daemon_running() {
    let machine = Machine::new(PUPPET);
    machine.run_script(concat!(
        "cp -r ",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1 ../home"
    ));
    for _ in 0..2 {
        let report: Value =
            serde_json::from_str(&machine.cli_ok(&["usage", "--json", "--by", "owner"])).unwrap();
        assert_has(&report["rows"][0], json!({"key": "bot"}));
        // Four had ended, and one was open when the home was stored.
        assert_eq!(report["total"]["turns"], 5);
    }
}

#[test]
fn a_run_with_no_daemon_is_counted_and_names_stay_text_in_a_spreadsheet() {
    let machine = machine("");
    for (model, cents) in [("=1+1", 300), ("a,\"b\";@c", 150)] {
        machine.cli_ok(&[
            "run",
            "-a",
            "puppet",
            "--model",
            model,
            &format!("spend 1500 {cents}; result done"),
        ]);
    }
    assert_eq!(
        machine.cli_ok(&["usage", "--by", "model", "--csv"]),
        "model,turns,input_tokens,output_tokens,cost_usd,cost_estimated,unpriced_turns\n\
         '=1+1,1,1500,0,3.0,false,0\n\
         \"a,\"\"b\"\";'@c\",1,1500,0,1.5,false,0\n"
    );
    let table = machine.cli_ok(&["usage", "--by", "model", "--since", "today"]);
    let bars: Vec<_> = table.lines().map(|line| line.matches('█').count()).collect();
    assert!(
        bars == [0, 20, 10, 0] && table.contains("3,000") && table.contains("$4.50"),
        "{table}"
    );
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_task_is_deleted_and_still_counted_on_a_full_disk() {
    let daemon = Daemon::on_a_small_disk(PUPPET);
    // Keeps the ledger from being written before the disk is full.
    let ledger = daemon.machine.home().join("ledger");
    fs::create_dir(&ledger).unwrap();
    let lock = fs::File::open(&ledger).unwrap();
    lock.lock().unwrap();
    let task = daemon.puppet("spend 100; result done", json!({}));
    daemon.wait(&task, "success");
    daemon.disk().fill(0);
    drop(lock);
    assert_has(&total(&daemon), json!({"turns": 1, "input_tokens": 100}));
    daemon.delete(&format!("/v1/tasks/{task}")).expect(204);
    let stored =
        || fs::read_dir(&ledger).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    until("the line to be stored", || stored().any(|text| text.contains(&task)));
    assert_has(&total(&daemon), json!({"turns": 1, "input_tokens": 100}));
}
