//! Any node serves every route for any task.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    APP, cluster, gate_of, listed, script,
    support::{Client, Nats, assert_has, id, pluck, until},
    tasks,
};

with_nats! {
    a_task_is_steered_answered_read_and_merged_through_other_nodes,
    streams_keep_their_cursors_and_large_bodies_arrive_whole,
    lists_the_stream_of_all_tasks_and_usage_cover_all_nodes,
    a_conversation_is_one_task_whichever_node_is_called,
    races_and_related_tasks_are_kept_on_one_node,
    the_command_line_and_mcp_reach_other_nodes,
}

fn a_task_is_steered_answered_read_and_merged_through_other_nodes() {
    let nats = Nats::new("");
    let [a, b, c] = cluster(&nats, ["", APP, ""]);
    let orders = "try make; echo two > a; listen";
    let options = json!({"agent": "puppet", "project": "app", "worktree": true, "prompt": orders});
    let started = a.post("/v1/tasks?wait=90", &options);
    let task = id(&started.expect(202));
    assert_has(&started.json(), json!({"node": "b", "status": "waiting", "message_id": null}));
    assert_eq!(started.header("location"), format!("/v1/tasks/{task}"));

    c.answer(&task[..8], 1, &json!({"decision": "allow"})).expect(200);
    a.answer(&task, 1, &json!({"decision": "deny"})).refused(409, "already_answered", "");
    assert_eq!(a.send(&task, "result steered", "now")["delivery"], "steered");
    assert_eq!(c.wait(&task, "success"), b.status(&task));
    for route in ["final", "diff", "changes", "events", "stdout", "files/prompt.txt", "workspace/a"]
    {
        let [own, other] = [&b, &a].map(|node| node.get(&format!("/v1/tasks/{task}/{route}")));
        assert_eq!((own.status, own.header("content-type")), (200, other.header("content-type")));
        assert_eq!(own.bytes, other.bytes, "{route}");
    }
    let part =
        a.with_header("range", "bytes=4-7").get(&format!("/v1/tasks/{task}/files/prompt.txt"));
    assert_eq!((part.status, part.text()), (206, "make".to_owned()));
    c.post(&format!("/v1/tasks/{task}/merge"), &json!({})).expect(200);
    assert_eq!(b.read("project/a"), "two\n");
    a.post(&format!("/v1/tasks/{task}/attach"), &json!({"pid": 1})).refused(
        400,
        "unsupported",
        "node b",
    );
    assert_eq!(a.get("/v1/projects").expect(200)["projects"][0]["name"], "app");

    a.delete(&format!("/v1/tasks/{task}")).expect(204);
    c.get(&format!("/v1/tasks/{task}")).refused(404, "not_found", "no task");
}

fn streams_keep_their_cursors_and_large_bodies_arrive_whole() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", ""]);
    let bytes: Vec<_> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    let file = json!({"name": "big", "data": BASE64_STANDARD.encode(&bytes)});
    let work = format!(
        "echo first; {}; cp ../attachments/*/big . || cp ../attachments/*big big; echo last",
        gate_of(&b)
    );
    let task = id(&a.start(&script("true", json!({"node": "b"}))));
    let send = format!("/v1/tasks/{task}/send");
    a.post(&send, &json!({"message": format!("{work}; exit"), "attachments": [file]})).expect(202);

    let events = format!("/v1/tasks/{task}/events");
    let (cursor, _) = a.stream(&events).find(|(_, event)| event["text"] == "first\n").unwrap();
    let rest = a.with_header("last-event-id", &cursor).stream(&events);
    let waiting = a.begin("GET", &format!("/v1/tasks/{task}?wait=90"), "");
    b.open_gate("go");
    let rest: Vec<_> = rest.map(|(_, event)| event).collect();
    assert_eq!(rest, b.events(&task)[cursor.parse().unwrap()..]);
    waiting.wait_for_reply();
    assert!(a.get(&format!("/v1/tasks/{task}/workspace/big")).bytes == bytes);

    let large = script("true", json!({"node": "b", "attachments": [file]}));
    a.wait(&id(&a.start(&large)), "success");
}

fn lists_the_stream_of_all_tasks_and_usage_cover_all_nodes() {
    let nats = Nats::new("");
    let [a, b, c] = cluster(&nats, ["", "", ""]);
    let mut all = c.stream("/v1/events");
    let start = |node: &str, number| {
        let body = json!({"agent": "puppet", "prompt": "spend 10 25; result done", "node": node, "metadata": {"n": number}});
        id(&a.post("/v1/tasks?wait=90", &body).expect(202))
    };
    let mut ids: Vec<_> =
        ["a", "b", "c", "b", "a"].into_iter().zip(0..).map(|(it, n)| start(it, n)).collect();
    all.find(|(_, task)| task["task_id"] == ids[3] && task["status"] == "success").unwrap();
    ids.reverse();
    for node in [&a, &b, &c] {
        ids.iter().for_each(|task| drop(listed(node, task, |it| it["status"] == "success")));
        let first = node.get("/v1/tasks?limit=3").expect(200);
        let second = tasks(node, &format!("cursor={}", first["cursor"].as_str().unwrap()));
        assert_eq!(
            pluck(&[first["tasks"].as_array().unwrap().clone(), second].concat(), "task_id"),
            json!(ids)
        );
        assert_eq!(pluck(&tasks(node, "node=b"), "task_id"), json!([ids[1], ids[3]]));
        assert_eq!(pluck(&tasks(node, "metadata.n=2&status=success"), "node"), json!(["c"]));
        assert_has(
            &node.get("/v1/usage").expect(200)["rows"][0],
            json!({"turns": 5, "cost_usd": 1.25}),
        );
    }
    assert_eq!(
        b.post("/v1/prune", &json!({"keep": 0})).expect(200)["tasks"].as_array().unwrap().len(),
        5
    );
    all.find(|(_, task)| *task == json!({"task_id": ids[0]})).unwrap();
    until("the list to be empty", || tasks(&c, "").is_empty());
}

fn say(client: &Client, message: &str, mut options: Value) -> Value {
    (options["message"], options["agent"]) = (json!(message), json!("shell"));
    client.post("/v1/conversations/chat%2F1/messages?wait=90", &options).expect(202)
}

fn a_conversation_is_one_task_whichever_node_is_called() {
    let nats = Nats::new("");
    let [a, b, c] = cluster(&nats, ["", "", ""]);
    let replies = std::thread::scope(|threads| {
        [&a.client, &b.client, &c.client]
            .map(|node| threads.spawn(|| say(node, "true", json!({}))))
            .map(|it| it.join().unwrap())
    });
    let (task, path) = (id(&replies[0]), "/v1/conversations/chat%2F1");
    assert_eq!(pluck(&replies, "task_id"), json!([task, task, task]));
    assert_eq!(replies.iter().map(|it| it["message_id"].as_u64().unwrap()).sum::<u64>(), 6);

    let elsewhere = if replies[0]["node"] == "a" { "b" } else { "a" };
    let other = id(&c.start(&script("true", json!({"node": elsewhere}))));
    c.call("PUT", path, json!({"task_id": other}).to_string().as_bytes()).expect(200);
    for node in [&a, &b, &c] {
        assert_eq!(id(&node.get(path).expect(200)), other);
    }
    let keyed =
        |node: &Client| say(&node.with_header("idempotency-key", "k"), "echo once", json!({}));
    assert_has(&keyed(&c), json!({"task_id": other, "final": "once\n"}));

    b.delete(path).expect(204);
    a.get(path).refused(404, "not_found", "no conversation");
    assert_eq!(say(&a, "true", json!({"node": "c"}))["node"], "c");
    // The message is known by its key, although the conversation has moved on.
    assert_eq!(id(&keyed(&c)), other);
}

fn races_and_related_tasks_are_kept_on_one_node() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", APP]);
    let body = json!({"agents": ["shell", "shell"], "project": "app", "check": "true", "prompt": "echo two > a"});
    let race = a.post("/v1/races?wait=90", &body).expect(202);
    let race_id = race["race_id"].as_str().unwrap();
    assert_eq!(a.get("/v1/races").expect(200)["races"][0]["winner"], race["winner"]);
    a.post(&format!("/v1/tasks/{}/merge", &race_id[..8]), &json!({})).expect(200);
    assert_eq!(b.read("project/a"), "two\n");

    let first = id(&a.start(&script(&gate_of(&a), json!({"node": "b"}))));
    let second = a.start(&script("true", json!({"after": [first]})));
    assert_has(&second, json!({"node": "b", "status": "queued"}));
    let apart = script("true", json!({"after": [first], "node": "a"}));
    a.post("/v1/tasks", &apart).refused(400, "invalid_value", "on the node b");
    a.open_gate("go");
    a.wait(&id(&second), "success");
}

fn the_command_line_and_mcp_reach_other_nodes() {
    let nats = Nats::new("");
    let [a, b] = cluster(&nats, ["", APP]);
    let answer = a.machine.cli_ok(&["run", "-a", "shell", "-p", "app", "pwd"]);
    assert_eq!(answer.trim(), b.path("project").to_str().unwrap());
    let rows = |command| {
        let table = a.machine.cli_ok(&[command]);
        Vec::from_iter(
            table.lines().map(|line| Vec::from_iter(line.split_whitespace().map(str::to_owned))),
        )
    };
    assert_eq!(rows("ls")[1][3], "b");
    assert_eq!([&rows("nodes")[2][..2], &rows("nodes")[2][7..]].concat(), ["b", "online", "app"]);

    let mcp = a
        .with_header("accept", "application/json, text/event-stream")
        .with_header("content-type", "application/json");
    let tool = |name, arguments: Value| {
        let params = json!({"name": name, "arguments": arguments});
        let reply = mcp.post(
            "/mcp",
            &json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}),
        );
        reply.expect(200)["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    };
    let parsed = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let task = id(&parsed(tool(
        "start",
        json!({"agent": "puppet", "project": "app", "prompt": "result one"}),
    )));
    assert_eq!(
        parsed(tool("send", json!({"task_id": task, "message": "result two"})))["final"],
        "two"
    );
    assert!(b.file(&task, "final.md").exists() && tool("status", json!({})).contains(&task));
    assert!(tool("start", json!({"project": "nowhere", "prompt": "x"})).contains("is on no node"));
}
