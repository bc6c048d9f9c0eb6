//! Where a start runs, and that it runs once.

use std::{fs, thread};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    APP, await_online, cluster, listed, script,
    support::{Daemon, Nats, assert_has, id, pluck, until},
    tasks,
};

with_nats! {
    a_start_goes_where_it_can_run_or_is_refused_with_the_reason,
    the_first_node_with_a_free_slot_takes_it_even_if_the_called_one_has_died,
    a_start_that_no_node_has_taken_can_be_read_stopped_and_sent_to,
    a_start_that_can_no_longer_run_fails_with_the_reason,
    one_key_gives_one_task_on_all_nodes_and_is_free_once_that_is_deleted,
    a_drained_node_takes_nothing_new_also_after_a_restart,
}

const ONE_SLOT: &str = "max_running = 1\n";

fn a_start_goes_where_it_can_run_or_is_refused_with_the_reason() {
    let nats = Nats::new("");
    let rare = "[agents.rare]\nprotocol = 'text'\ncommand = ['cat']\n";
    let [a, mut b, c] = cluster(&nats, ["", APP, rare]);
    let node_of = |options: Value| a.start(&options)["node"].clone();
    assert_eq!(node_of(script("true", json!({"project": "app"}))), "b");
    assert_eq!(node_of(json!({"agent": "rare", "prompt": "hi"})), "c");
    assert_eq!(node_of(script("true", json!({"cwd": c.path("project")}))), "a");
    for (options, code, words) in [
        (json!({"project": "web"}), "invalid_value", "on no node; they have app"),
        (
            json!({"project": "app", "agent": "rare"}),
            "agent_missing",
            "no node with the project \"app\"",
        ),
        (json!({"agent": "shell", "mode": "auto"}), "unsupported", "a sandbox that works"),
        (json!({"node": "d"}), "invalid_value", "one of a, b, c"),
        (json!({"node": "b", "agent": "rare"}), "unknown_agent", "on the node b"),
        (json!({"node": 5}), "invalid_value", "`node`"),
        (json!({"project": "app", "modle": "x"}), "unknown_field", "`model`"),
    ] {
        let mut body = options;
        body["prompt"] = json!("true");
        a.post("/v1/tasks", &body).refused(400, code, words);
    }
    let agents = a.get("/v1/agents").expect(200);
    assert!(pluck(agents["agents"].as_array().unwrap(), "name").to_string().contains("rare"));
    b.end(Signal::SIGKILL);
    a.post("/v1/tasks", &script("true", json!({"project": "app"}))).refused(
        503,
        "node_offline",
        "node b",
    );
}

fn fill(nodes: &[&Daemon]) -> Vec<String> {
    nodes.iter().map(|node| node.occupy()).collect()
}

fn the_first_node_with_a_free_slot_takes_it_even_if_the_called_one_has_died() {
    let nats = Nats::new("");
    let [mut a, b, c] = cluster(&nats, [ONE_SLOT; 3]);
    fill(&[&a, &b, &c]);
    let note =
        |number| script(&format!("echo {number} >> {}", c.path("order").display()), json!({}));
    let queued = [1, 2, 3].map(|number| a.start(&note(number)));
    assert_eq!(pluck(&queued, "node"), json!([null, null, null]));
    let last = id(&queued[2]);
    assert!(listed(&b, &last, |_| true)["queued_reason"].to_string().contains("on any node"));
    let events = b.stream(&format!("/v1/tasks/{last}/events"));
    a.end(Signal::SIGKILL);
    c.open_gate("go");
    assert_has(
        &b.wait(&last, "success"),
        json!({"node": "c", "created_at": queued[2]["created_at"]}),
    );
    assert_eq!(events.map(|(_, event)| event).collect::<Vec<_>>(), c.events(&last));
    assert_eq!(c.read("order"), "1\n2\n3\n");
    until("the work queue to be empty", || {
        nats.request("$JS.API.STREAM.INFO.subagentd_work", "").contains(r#""messages":0"#)
    });
    a.launch();
}

fn a_start_that_no_node_has_taken_can_be_read_stopped_and_sent_to() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["max_running = 1\nlimits.queue_length = 3\n"; 2]);
    fill(&[&a, &b]);
    b.post("/v1/tasks", &script("true", json!({"timeout": "soon"}))).expect(400);
    let [stopped, sent] = [(); 2].map(|()| id(&a.start(&script("echo one", json!({})))));
    let path = "/v1/conversations/chat/messages";
    let talk = id(&a.post(path, &json!({"agent": "shell", "message": "echo one"})).expect(202));
    b.post("/v1/tasks", &script("true", json!({}))).refused(429, "queue_full", "wait for a node");

    assert_has(
        &b.get(&format!("/v1/tasks/{sent}?wait=10ms")).expect(200),
        json!({"status": "queued", "node": null}),
    );
    assert_eq!(b.events(&sent), [] as [Value; 0]);
    assert_eq!(id(&b.get("/v1/conversations/chat").expect(200)), talk);
    b.get(&format!("/v1/tasks/{sent}/final")).refused(409, "wrong_state", "no node has taken");

    assert_has(&b.stop(&stopped), json!({"status": "stopped", "started_at": null}));
    assert_eq!(b.send(&sent, "echo two", "next")["message_id"], 2);
    assert_has(
        &b.post(path, &json!({"message": "echo two"})).expect(202),
        json!({"task_id": talk, "message_id": 2}),
    );
    [&a, &b].iter().for_each(|node| node.open_gate("go"));
    for task in [sent, talk] {
        assert_has(&a.wait(&task, "success"), json!({"turn": 2, "final": "two\n"}));
    }
    b.delete(&format!("/v1/tasks/{stopped}")).expect(204);
}

fn a_start_that_can_no_longer_run_fails_with_the_reason() {
    let nats = Nats::new("");
    let config = format!("{ONE_SLOT}{APP}");
    let [a, b] = cluster(&nats, [&config, &config]);
    let busy = fill(&[&a, &b]);
    let task = id(&a.start(&script("true", json!({"project": "app"}))));
    for (node, busy) in [&a, &b].into_iter().zip(busy) {
        fs::rename(node.path("project"), node.path("moved")).unwrap();
        node.stop(&busy);
    }
    let failed = b.wait(&task, "error");
    assert!(failed["error"]["message"].to_string().contains("projects.app.path"), "{failed}");
    b.post(&format!("/v1/tasks/{task}/send"), &json!({"message": "true"})).expect(400);
}

fn one_key_gives_one_task_on_all_nodes_and_is_free_once_that_is_deleted() {
    let nats = Nats::new("");
    let all = cluster(&nats, [ONE_SLOT; 3]);
    let post = |node: &Daemon, key, text| {
        node.with_header("idempotency-key", key).post("/v1/tasks", &script(text, json!({})))
    };
    let at_once = |key| {
        let replies = thread::scope(|threads| {
            all.each_ref()
                .map(|node| threads.spawn(move || post(node, key, "true").expect(202)))
                .map(|it| it.join().unwrap())
        });
        assert!(replies.iter().all(|reply| id(reply) == id(&replies[0])), "{replies:?}");
        all.iter()
            .for_each(|node| drop(post(node, key, "false").refused(409, "key_reused", "another")));
        id(&replies[0])
    };
    let direct = at_once("direct");
    all[0].wait(&direct, "success");
    fill(&all.each_ref());
    let queued = at_once("queued");
    all.iter().for_each(|node| node.open_gate("go"));
    all[0].wait(&queued, "success");
    assert_eq!((at_once("queued"), tasks(&all[0], "").len()), (queued.clone(), 5));

    for (key, task) in [("direct", direct), ("queued", queued)] {
        all[1].delete(&format!("/v1/tasks/{task}")).expect(204);
        assert_ne!(at_once(key), task);
    }
}

fn a_drained_node_takes_nothing_new_also_after_a_restart() {
    let nats = Nats::new("");
    let [a, mut b] = cluster(&nats, ["", ""]);
    let old = b.occupy();
    thread::scope(|threads| {
        let waiting = threads.spawn(|| a.machine.cli_ok(&["nodes", "drain", "b", "--wait"]));
        until("it to drain", || crate::nodes(&a)[1]["draining"] == true);
        assert!(!waiting.is_finished());
        b.open_gate("go");
    });
    b.crash_and_restart();
    await_online(&b, 2);
    assert_eq!(b.start(&script("true", json!({})))["node"], "a");
    a.post("/v1/tasks", &script("true", json!({"node": "b"}))).refused(
        503,
        "unavailable",
        "drained",
    );
    await_online(&a, 2);
    a.send(&old, "true", "now");
    b.machine.cli_ok(&["nodes", "drain", "--undo"]);
    a.wait(&id(&a.start(&script("true", json!({"node": "b"})))), "success");
    a.named("bot", &[]).post("/v1/nodes/b/drain", &json!({})).refused(
        403,
        "forbidden",
        "main token",
    );
}
