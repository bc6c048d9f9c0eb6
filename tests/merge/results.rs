//! Seeing what a task has made.

use serde_json::json;

use crate::{support::assert_has, *};

#[test]
fn each_changed_file_is_listed_and_has_a_diff() {
    let daemon = daemon();
    let id = done(&daemon, r"echo two >> a; mv tests/t moved; printf '\0' > '*.bin'", json!({}));
    let files = json!([
        {"path": "*.bin", "change": "added", "insertions": 0, "deletions": 0, "binary": true},
        {"path": "a", "change": "modified", "insertions": 1, "deletions": 0, "binary": false},
        {"path": "moved", "change": "renamed", "from": "tests/t", "insertions": 0, "deletions": 0, "binary": false},
    ]);
    assert_eq!(get(&daemon, &id, "changes").expect(200)["files"], files);
    let one = daemon.machine.cli_ok(&["diff", &id, "--path", "moved"]);
    assert!(one.contains("rename from tests/t") && !one.contains("+two"), "{one}");
    get(&daemon, &id, "diff?path=none").refused(404, "not_found", "has not changed");
}

#[test]
fn in_place_only_the_tasks_own_changes_count_and_the_repository_is_untouched() {
    let daemon = daemon();
    let objects = "find .git -type f | sort; od .git/index";
    let before = sh(&daemon, &format!("echo mine >> a; echo draft > d; {objects}"));
    let id = done(&daemon, "echo its >> a; echo b > b", json!({"worktree": false}));
    assert_eq!(
        daemon.status(&id)["changes"],
        json!({"files_changed": 2, "insertions": 2, "deletions": 0})
    );
    assert_eq!(sh(&daemon, &format!("echo later > e; {objects}")), before);
    assert_eq!(changed(&daemon, &id), json!(["a", "b"]));
    assert!(get(&daemon, &id, "diff?path=a").text().ends_with(" mine\n+its\n"));
    merge(&daemon, &id, json!({})).refused(409, "wrong_state", "no worktree");
}

#[test]
fn files_are_served_so_that_no_link_escapes_and_no_page_runs() {
    let daemon = daemon();
    let plant = "echo '<script>' > page.html; mkdir sub; echo deep > sub/d; ln -s $(dirname $PWD)/session.json up; ln -s ~ home; mkfifo fifo";
    let id = done(
        &daemon,
        &format!("touch ~/own; {plant}; cd $SUBAGENTD_ARTIFACTS; {plant}"),
        json!({"artifacts": true}),
    );
    let listed = daemon.status(&id)["artifacts"].take();
    assert_has(
        &listed[0],
        json!({"name": "page.html", "media_type": "text/html", "size": 9, "turn": 1}),
    );
    assert_eq!((&listed[1]["name"], &listed[2]), (&json!("sub/d"), &json!(null)));
    for route in ["artifacts", "workspace"] {
        let page = get(&daemon, &id, &format!("{route}/page.html"));
        let headers = ["content-security-policy", "content-disposition", "x-content-type-options"];
        assert_eq!(headers.map(|name| page.header(name)), ["sandbox", "attachment", "nosniff"]);
        assert_eq!(get(&daemon, &id, &format!("{route}/sub/d")).text(), "deep\n");
        for name in ["up", "home/own", "..%2Fsession.json", "fifo", "sub"] {
            get(&daemon, &id, &format!("{route}/{name}")).refused(404, "not_found", "no file");
        }
    }
    assert_eq!(
        daemon.machine.cli_ok(&["artifact", &id, "sub/d"]),
        daemon.machine.cli_ok(&["cat", &id, "sub/d"])
    );
    let above = done(&daemon, "true", json!({"worktree": false, "cwd": daemon.path("")}));
    for name in ["home/token", "config.toml", "project/.git/config"] {
        get(&daemon, &above, &format!("workspace/{name}")).refused(403, "forbidden", "own");
    }
}

#[test]
fn an_mcp_caller_reads_the_check_and_the_diff() {
    let daemon = daemon();
    let id = start(&daemon, "seq 5000 > b", json!({"check": "echo red; false"}));
    daemon.wait(&id, "error");
    let status = |arguments: Value| {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status", "arguments": arguments}});
        let reply = daemon
            .with_header("accept", "application/json, text/event-stream")
            .with_header("content-type", "application/json")
            .post("/mcp", &call)
            .expect(200);
        serde_json::from_str::<Value>(reply["result"]["content"][0]["text"].as_str().unwrap())
            .unwrap()
    };
    assert_has(
        &status(json!({"task_id": id}))["check"],
        json!({"state": "failed", "output": "red\n(it exited with 1)"}),
    );
    let (mut patch, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut part = status(json!({"task_id": id, "diff": true, "offset": offset}));
        patch += part["diff"].as_str().unwrap();
        offset = part["next_offset"].take();
    }
    assert_eq!(patch, get(&daemon, &id, "diff").text());
}
