//! Nodes that are away, and NATS that is down or has lost its data.

use std::{fs, process::Command};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    await_online, await_problem, cluster, listed, script,
    support::{Daemon, Nats, assert_has, eventually, id, signal, until},
};

with_nats! {
    the_tasks_of_a_node_that_is_away_go_on_and_stay_listed,
    without_nats_a_node_serves_its_own_tasks_and_refuses_the_rest,
    the_nodes_write_again_what_nats_has_lost,
    a_start_that_a_backup_of_nats_has_as_untaken_does_not_run_again,
    a_listing_that_lands_late_is_put_right,
}

fn the_tasks_of_a_node_that_is_away_go_on_and_stay_listed() {
    let nats = Nats::new("");
    let [a, mut b] = cluster(&nats, ["", ""]);
    let task = b.occupy();
    let path = format!("/v1/tasks/{task}");
    let is_away = || {
        a.get(&path).refused(503, "node_offline", "node b");
        assert_eq!(listed(&a, &task, |it| it["last_seen"].is_string())["status"], "running");
        a.post(&format!("{path}/stop"), &json!({})).refused(503, "node_offline", "last seen");
        assert_eq!(a.get("/v1/usage").expect(200)["nodes_away"], json!(["b"]));
    };
    listed(&a, &task, |it| it["status"] == "running");
    signal(b.pid(), Signal::SIGSTOP);
    until("it to stand still", || a.get(&path).status != 200);
    is_away();
    signal(b.pid(), Signal::SIGCONT);
    listed(&a, &task, |it| it["last_seen"].is_null());

    let mut events = a.stream(&format!("{path}/events"));
    events.find(|(_, event)| event["text"] == "up\n").unwrap();
    b.end(Signal::SIGKILL);
    assert_eq!(events.next(), None);
    is_away();
    b.open_gate("go");
    until("the task to end", || b.task_processes().is_empty());
    b.launch();
    listed(&a, &task, |it| it["status"] == "success" && it["last_seen"].is_null());
}

fn say(node: &Daemon, name: &str, key: &str) -> crate::support::Reply {
    let body = json!({"agent": "shell", "message": "true", "cwd": "/"});
    node.with_header("idempotency-key", key)
        .post(&format!("/v1/conversations/{name}/messages?wait=90"), &body)
}

fn without_nats_a_node_serves_its_own_tasks_and_refuses_the_rest() {
    let mut nats = Nats::new("");
    let [mut a, b] = cluster(&nats, ["", ""]);
    let (own, other) = (id(&say(&a, "own", "1").expect(202)), b.occupy());
    let token = b.named("bot", &[]).token;
    until("the token", || a.with_token(&token).get("/v1/token").status == 200);
    listed(&a, &other, |_| true);
    nats.kill();
    await_problem(&a, "cannot be reached");
    a.get(&format!("/v1/tasks/{other}")).refused(503, "node_offline", "NATS");
    assert!(listed(&a, &other, |_| true)["last_seen"].is_string());

    a.crash_and_restart();
    a.get(&format!("/v1/tasks/{other}")).refused(503, "unavailable", "NATS");
    assert_has(
        &say(&a, "own", "2").expect(202),
        json!({"task_id": own, "status": "success", "turn": 2}),
    );
    say(&a, "new", "3").refused(503, "unavailable", "needs the cluster");
    let keyed = |node: &Daemon, options| {
        node.with_header("idempotency-key", "4").post("/v1/tasks", &script("true", options))
    };
    keyed(&a, json!({})).refused(503, "unavailable", "pass this `node`");
    let made = [
        keyed(&a, json!({"node": "a"})).expect(202),
        a.with_token(&token).start(&script("true", json!({}))),
    ];

    nats.launch();
    made.iter().for_each(|task| drop(listed(&b, &id(task), |it| it["status"] == "success")));
    await_online(&b, 2);
    assert_eq!(say(&b, "own", "2").expect(202)["message_id"], 2);
    assert_eq!(id(&keyed(&b, json!({"node": "a"})).expect(202)), id(&made[0]));
}

fn the_nodes_write_again_what_nats_has_lost() {
    let mut nats = Nats::new("");
    let [a, mut b, mut c] = cluster(&nats, ["", "", ""]);
    let [on_b, on_c] =
        [(&b, "b"), (&c, "c")].map(|(node, name)| id(&say(node, name, name).expect(202)));
    let [kept, revoked] = ["kept", "revoked"].map(|name| a.named(name, &[]).token);
    let status = |node: &Daemon, token| node.with_token(token).get("/v1/token").status;
    until("the tokens", || status(&c, &revoked) == 200);
    c.end(Signal::SIGKILL);
    b.machine.cli_ok(&["token", "revoke", "revoked"]);
    b.end(Signal::SIGKILL);

    nats.kill();
    await_problem(&a, "cannot be reached");
    fs::remove_dir_all(nats.path("data")).unwrap();
    nats.launch();
    await_online(&a, 1);
    // It must neither be started again, nor be taken for deleted.
    say(&a, "b", "b").refused(503, "unavailable", "still writing");
    a.get(&format!("/v1/tasks/{on_c}")).refused(503, "node_offline", "has yet to list");
    b.launch();
    c.launch();
    for (name, task) in [("b", on_b), ("c", on_c)] {
        listed(&a, &task, |it| it["last_seen"] == Value::Null);
        let again =
            eventually("the claims", || Some(say(&a, name, name)).filter(|it| it.status != 503));
        assert_has(&again.expect(202), json!({"task_id": task, "message_id": 1}));
    }
    for node in [&a, &b, &c] {
        until("the revoking", || (status(node, &kept), status(node, &revoked)) == (200, 401));
    }
}

fn a_start_that_a_backup_of_nats_has_as_untaken_does_not_run_again() {
    let mut nats = Nats::new("");
    let [a, b] = cluster(&nats, ["max_running = 1\n"; 2]);
    let busy = [&a, &b].map(Daemon::occupy);
    let task = id(&a.start(&script("true", json!({}))));
    a.delete(&format!("/v1/tasks/{task}")).refused(409, "wrong_state", "no node has taken");
    assert_eq!(a.status(&task)["node"], Value::Null);
    let (data, backup) = (nats.path("data"), nats.path("backup"));
    nats.kill();
    assert!(Command::new("cp").arg("-a").args([&data, &backup]).status().unwrap().success());
    nats.launch();
    b.open_gate("go");
    listed(&a, &task, |it| it["status"] == "success");
    a.open_gate("go");
    a.wait(&busy[0], "success");

    nats.kill();
    await_problem(&a, "cannot be reached");
    signal(b.pid(), Signal::SIGSTOP);
    fs::remove_dir_all(&data).unwrap();
    fs::rename(backup, data).unwrap();
    nats.launch();
    listed(&a, &task, |it| it["node"].is_null());
    await_online(&a, 1);
    signal(b.pid(), Signal::SIGCONT);
    assert_eq!(listed(&a, &task, |it| it["status"] == "success")["node"], "b");
    assert!(!a.file(&task, "session.json").exists());
}

fn a_listing_that_lands_late_is_put_right() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", ""]);
    let task = b.occupy();
    let mut old = listed(&a, &task, |it| it["status"] == "running");
    b.open_gate("go");
    listed(&a, &task, |it| it["status"] == "success");
    old["title"] = json!("late");
    nats.request(&format!("$KV.subagentd.task.{task}"), &json!({"task": old}).to_string());
    listed(&a, &task, |it| it["title"] == "late");
    listed(&a, &task, |it| it["status"] == "success");
}
