//! Several agents on one prompt.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    daemon, fails, machine, stderr,
    support::{Client, Daemon, assert_has, pluck, until},
};

fn race_of(daemon: &Daemon, agents: &[&str], mut options: Value) -> Value {
    options
        .as_object_mut()
        .unwrap()
        .entry("check")
        .or_insert(json!("touch report; test ! -e broken"));
    (options["agents"], options["prompt"]) = (json!(agents), json!("fix it"));
    options["cwd"] = json!(daemon.path("project"));
    options
}

fn begin(daemon: &Daemon, agents: &[&str], options: Value) -> (String, Vec<String>) {
    let race = daemon.post("/v1/races", &race_of(daemon, agents, options)).expect(202);
    (
        race["race_id"].as_str().unwrap().to_owned(),
        serde_json::from_value(race["tasks"].clone()).unwrap(),
    )
}

fn wait(client: &Client, race: &str) -> Value {
    client.get(&format!("/v1/races/{race}?wait=90")).expect(200)
}

fn each(race: &Value, field: &str) -> Value {
    pluck(race["entries"].as_array().unwrap(), field)
}

#[test]
fn the_first_to_pass_wins_the_others_are_stopped_and_its_id_merges() {
    let mut daemon = daemon("");
    daemon.cast("a", "result nothing to do");
    daemon.cast("b", "gate $HOME/go; echo two > a; result done");
    daemon.cast("c", "echo three > a; gate never");
    let (race, tasks) = begin(&daemon, &["a", "b", "c", "c"], json!({}));
    daemon.wait(&tasks[0], "success");
    daemon.crash_and_restart();
    assert_has(
        &daemon.get(&format!("/v1/races/{race}")).expect(200),
        json!({"status": "running", "winner": null}),
    );
    daemon.post(&format!("/v1/tasks/{race}/merge"), &json!({})).refused(
        409,
        "wrong_state",
        "no winner yet",
    );

    fs::write(daemon.path("user/go"), "").unwrap();
    let ended = wait(&daemon, &race[..8]);
    assert_has(&ended, json!({"status": "success", "winner": tasks[1]}));
    assert_eq!(each(&ended, "status"), json!(["success", "success", "stopped", "stopped"]));
    assert_eq!(
        (each(&ended, "race"), daemon.task_processes()),
        (json!([race, race, race, race]), vec![])
    );
    daemon.crash_and_restart();
    assert_eq!(wait(&daemon, &race), ended);
    daemon.machine.cli_ok(&["merge", &race[..8]]);
    assert_eq!(daemon.read("project/a"), "two\n");

    daemon.post("/v1/prune", &json!({"keep": 0})).expect(200);
    daemon.get(&format!("/v1/races/{race}")).refused(404, "not_found", "no race");
    assert_eq!(fs::read_dir(daemon.path("home/races")).unwrap().count(), 0);
}

#[test]
fn the_smallest_passing_diff_wins_and_all_start_from_one_commit() {
    let daemon = daemon("max_running = 1");
    daemon.cast("a", "gate $HOME/go; seq 10 > big; result done");
    daemon.cast("b", "touch broken; result done");
    daemon.cast("c", "seq 3 > small; result done");
    let (race, tasks) = begin(&daemon, &["a", "b", "c"], json!({"pick": "smallest"}));
    let base = daemon
        .machine
        .run_script("git rev-parse HEAD; git commit -qm later --allow-empty; touch $HOME/go");
    let ended = wait(&daemon, &race);
    assert_eq!(
        (&ended["winner"], each(&ended, "reason")),
        (&json!(tasks[2]), json!([null, "check_failed", null]))
    );
    assert_eq!(
        ended["entries"][2]["diff"],
        json!({"files_changed": 1, "insertions": 3, "deletions": 0})
    );
    assert_eq!(
        pluck(each(&ended, "worktree").as_array().unwrap(), "base"),
        json!([base, base, base])
    );
}

#[test]
fn a_binary_file_is_not_small_a_check_stays_and_a_stop_takes_the_best_so_far() {
    let daemon = daemon("");
    daemon.cast("a", "head -c 9999 /dev/zero > blob; result done");
    daemon.cast("b", "seq 3 > small; result done");
    daemon.cast("c", "gate never");
    let (race, tasks) = begin(&daemon, &["a", "b", "c"], json!({"pick": "smallest"}));
    daemon.patch(&tasks[2], json!({"check": "true"})).refused(409, "wrong_state", "race");
    tasks[..2].iter().for_each(|task| drop(daemon.wait(task, "success")));
    let ended = daemon.post(&format!("/v1/races/{race}/stop"), &json!({})).expect(200);
    assert_has(&ended, json!({"status": "success", "winner": tasks[1]}));
}

#[test]
fn a_race_may_have_no_winner_wait_for_a_person_or_be_stopped() {
    let daemon = daemon("");
    daemon.cast("a", "result done");
    daemon.cast("b", "try make; gate never");
    assert_has(
        &wait(&daemon, &begin(&daemon, &["a", "a"], json!({})).0),
        json!({"status": "error", "winner": null}),
    );
    let (race, _) = begin(&daemon, &["a", "b"], json!({}));
    assert_eq!(wait(&daemon, &race)["status"], "waiting");
    let stop = format!("/v1/races/{race}/stop");
    daemon.named("viewer", &["--read-only"]).post(&stop, &json!({})).refused(
        403,
        "forbidden",
        "read-only",
    );
    daemon.named("other", &[]).post(&stop, &json!({})).refused(404, "not_found", "no race");
    let stopped = daemon.post(&stop, &json!({})).expect(200);
    assert_eq!(
        (&stopped["status"], each(&stopped, "status")),
        (&json!("stopped"), json!(["success", "stopped"]))
    );
    assert_eq!(
        pluck(daemon.get("/v1/races").expect(200)["races"].as_array().unwrap(), "status"),
        json!(["stopped", "error"])
    );
}

#[test]
fn a_race_that_is_refused_leaves_no_task_and_a_repeated_one_is_the_same() {
    let mut daemon = daemon("max_running = 1\nlimits.queue_length = 1");
    daemon.cast("a", "result done");
    let refused =
        |agents: &[&str], options| daemon.post("/v1/races", &race_of(&daemon, agents, options));
    refused(&["a", "b"], json!({"check": null})).refused(400, "invalid_value", "`check`");
    refused(&[], json!({})).refused(400, "invalid_value", "`agents`");
    refused(&["a", "nobody"], json!({})).refused(400, "unknown_agent", "nobody");
    refused(&["a", "b"], json!({"model": "big"})).refused(400, "invalid_value", "`model`");
    refused(&["a", "b"], json!({"worktree": false})).refused(400, "invalid_value", "`worktree`");
    refused(&["a", "a", "a"], json!({})).refused(429, "queue_full", "queued already");
    let bot = daemon.named("bot", &["--agent", "a"]);
    bot.post("/v1/races", &race_of(&daemon, &["a", "b"], json!({}))).refused(
        403,
        "forbidden",
        "only to a",
    );
    assert_eq!(
        (daemon.get("/v1/tasks").expect(200)["tasks"].clone(), daemon.heard_by("a").len()),
        (json!([]), 0)
    );

    let keyed = |daemon: &Daemon, agents| {
        daemon
            .with_header("idempotency-key", "k")
            .post("/v1/races", &race_of(daemon, agents, json!({})))
    };
    let first = keyed(&daemon, &["a", "a"]).expect(202);
    daemon.crash_and_restart();
    assert_eq!(keyed(&daemon, &["a", "a"]).expect(202)["tasks"], first["tasks"]);
    keyed(&daemon, &["a"]).refused(409, "key_reused", "another request");
}

#[test]
fn the_tasks_of_a_race_whose_record_was_never_written_do_not_run() {
    let mut daemon = daemon("max_running = 1");
    daemon.occupy();
    let (race, tasks) = begin(&daemon, &["a", "a"], json!({}));
    daemon.end(Signal::SIGKILL);
    fs::remove_file(daemon.path(&format!("home/races/{race}.json"))).unwrap();
    daemon.launch();
    tasks.iter().for_each(|task| drop(fails(&daemon, task, "lost", "its race was cut off")));
}

#[test]
fn the_command_shows_a_table_and_needs_no_daemon() {
    let machine = machine("");
    fs::write(
        machine.path("user/a"),
        "gate $HOME/b.heard; spend 10 125; echo two > a; result done",
    )
    .unwrap();
    fs::write(machine.path("user/b"), "gate never").unwrap();
    let output = machine.cli(&["race", "-a", "a,b", "--check", "true", "fix it"]);
    let (table, said) = (String::from_utf8_lossy(&output.stdout), stderr(&output));
    let words: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(words[0], ["ID", "AGENT", "STATUS", "TIME", "COST", "CHECK", "DIFF"], "{said}");
    assert_eq!(
        [&words[1][1..3], &words[1][4..8]].concat(),
        ["a", "won", "$1.25", "passed", "+1", "-1"]
    );
    assert_eq!(words[2][1..3], ["b", "stopped"]);
    let race = said.split("subagentd merge ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(output.status.success() && machine.cli_ok(&["race", "--list"]).contains(race));
    assert_eq!(machine.cli_ok(&["race", "--watch", race]), table);
    machine.cli_ok(&["merge", race]);
    assert_eq!(machine.run_script("cat a"), "two");
    until("the daemon to leave", || machine.processes().is_empty());
}
