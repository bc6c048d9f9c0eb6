//! A real CLI, through a node that does not have it.

use serde_json::json;

use crate::{
    rig::Rig,
    support::{Daemon, Nats, until},
    task::Task,
};

pub fn is_steered_approved_and_merged_through_another_node(cli: &str) {
    let nats = Nats::new("");
    let project =
        "[projects.app]\npath = '{root}/project'\nworktree = true\ncheck = 'test -e made'";
    let rig = Rig::with_config(cli, &[], &(nats.table("owner") + project));
    rig.daemon().machine.init_repository();
    let other = Daemon::new(&nats.table("other"));
    until("both nodes", || other.get("/v1/nodes").text().matches(r#""online":true"#).count() == 2);

    let body = json!({"agent": cli, "project": "app", "mode": "ask", "prompt": "RUN: touch made"});
    let task = Task::start(&other, &body);
    let request = task.request();
    assert_eq!(task.send("Also this.\nSAY: steered", "steer")["delivery"], "steered");
    task.reply(&request, json!({"decision": "allow"}));
    let ended = task.succeeds_with("steered");
    assert_eq!(
        [&ended["node"], &ended["turn"], &ended["check"]["state"]],
        [&json!("owner"), &json!(1), &json!("passed")]
    );
    other.machine.cli_ok(&["merge", ended["task_id"].as_str().unwrap()]);
    assert_eq!(rig.daemon().machine.run_script("git ls-tree --name-only HEAD"), "a\nmade");
}
