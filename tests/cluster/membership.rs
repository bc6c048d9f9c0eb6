//! Joining and leaving.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    await_online, await_problem, cluster, listed, machine, nodes, script,
    support::{Client, Machine, Nats, assert_has, id, until},
    tasks,
};

with_nats! {
    a_machine_joins_and_leaves_with_its_tasks,
    a_second_node_of_one_name_is_refused,
    another_release_works_along_or_says_why_not,
}

fn say(client: &Client, name: &str) -> String {
    let body = json!({"agent": "shell", "message": "true", "cwd": "/"});
    id(&client.post(&format!("/v1/conversations/{name}/messages?wait=90"), &body).expect(202))
}

fn a_machine_joins_and_leaves_with_its_tasks() {
    let nats = Nats::new("");
    let [a] = cluster(&nats, [""]);
    let mut b = Machine::new("").serve();
    let (live, own, theirs, ours) = (b.occupy(), say(&b, "own"), say(&b, "both"), say(&a, "both"));
    let keyed = |client: &Client| {
        id(&client.with_header("idempotency-key", "k").start(&script("true", json!({}))))
    };
    let (task, token) = (keyed(&b), b.named("old", &[]).token);
    [&a, &b].iter().for_each(|node| drop(node.named("bot", &[])));

    b.machine.configure(&nats.table("b"));
    b.crash_and_restart();
    await_problem(&b, "another token named \"bot\"");
    b.machine.cli_ok(&["token", "revoke", "bot"]);
    listed(&a, &live, |it| it["status"] == "running");
    await_online(&a, 2);
    assert_eq!([say(&a, "own"), keyed(&a), say(&b, "both")], [own, task, ours]);
    assert!(b.status(&theirs)["warnings"].to_string().contains("on another node now"));
    a.with_token(&token).get("/v1/token").expect(200);

    a.delete("/v1/nodes/b").refused(409, "wrong_state", "is online");
    b.machine.configure("");
    b.crash_and_restart();
    a.machine.cli_ok(&["nodes", "forget", "b"]);
    assert_eq!((nodes(&a).len(), tasks(&a, "").len()), (1, 1));
    assert_eq!(a.status(&say(&a, "own"))["node"], "a");
    assert_has(&b.status(&live), json!({"status": "running", "node": null}));
}

fn a_second_node_of_one_name_is_refused() {
    let nats = Nats::new("");
    let [mut a] = cluster(&nats, [""]);
    let refusal = |machine: &Machine| {
        let output = machine.cli(&["serve", "--listen", "127.0.0.1:0"]);
        assert!(!output.status.success());
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    let (other, copy) = (machine(&nats, "a", ""), machine(&nats, "a", ""));
    let memory = || std::fs::read_to_string(a.path("home/cluster.json")).unwrap();
    until("it to note its name", || memory().contains("\"a\""));
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([a.path("home"), copy.path("home")])
            .status()
            .unwrap()
            .success()
    );
    assert!(refusal(&copy).contains("of whose home this is a copy"));
    copy.configure(&nats.table("renamed"));
    assert!(refusal(&copy).contains("this home is that of the node a"));
    a.end(Signal::SIGKILL);
    assert!(refusal(&other).contains("subagentd nodes forget a"));
    a.launch();
    await_online(&a, 1);
}

fn another_release_works_along_or_says_why_not() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", ""]);
    let task = id(&b.post("/v1/tasks?wait=90", &script("true", json!({"node": "b"}))).expect(202));
    let mut later = json!({"task": listed(&a, &task, |it| it["status"] == "success"), "more": 1});
    (later["task"]["title"], later["task"]["colour"]) = (json!("later"), json!("red"));
    nats.request("$KV.subagentd.novelty.x", "{}");
    nats.request(&format!("$KV.subagentd.task.{task}"), &later.to_string());
    until("the later listing", || tasks(&a, "")[0]["title"] == "later");

    let founding = json!({"protocol": 2, "version": "9.0.0", "epoch": "2100-01-01T00:00:00Z"});
    nats.request("$KV.subagentd.cluster", &founding.to_string());
    let c = machine(&nats, "c", "").serve();
    await_problem(&c, "protocol 2, as release 9.0.0 does");
    c.wait(&id(&c.start(&script("true", json!({})))), "success");
}
