//! Several daemons around a real NATS server. `run` is the command.

/// Makes tests of functions, which plain `cargo test` lists as ignored.
macro_rules! with_nats {
    ($($name:ident),* $(,)?) => {
        mod run {$(
            #[test]
            #[ignore = "needs nats-server: run tests/cluster/run"]
            fn $name() {
                super::$name();
            }
        )*}
    };
}

mod calls;
mod hosts;
mod membership;
mod outages;
mod security;
mod starts;
mod storm;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Client, Daemon, Machine, Nats, PUPPET, eventually, id, until};

/// Has `project` as the project `app`.
const APP: &str = "[projects.app]\npath = '{root}/project'\n";

/// Its `project` is a repository, and it has the agent `puppet`.
fn machine(nats: &Nats, name: &str, config: &str) -> Machine {
    let table = nats.table(name);
    let machine =
        Machine::new(&format!("grace = '100ms'\n{config}{PUPPET}reports_cost = true{table}"));
    machine.init_repository();
    machine
}

/// The nodes `a`, `b` and so on, each with its config, once all know of each other.
fn cluster<const N: usize>(nats: &Nats, configs: [&str; N]) -> [Daemon; N] {
    let mut names = ('a'..).map(String::from);
    let nodes = configs.map(|config| machine(nats, &names.next().unwrap(), config).serve());
    nodes.iter().for_each(|node| await_online(node, N));
    nodes
}

fn nodes(client: &Client) -> Vec<Value> {
    client.get("/v1/nodes").expect(200)["nodes"].as_array().unwrap().clone()
}

fn await_online(client: &Client, count: usize) {
    until(&format!("{count} nodes to be online"), || {
        let is_member = client.get("/v1/nodes").expect(200)["problem"].is_null();
        is_member && nodes(client).iter().filter(|node| node["online"] == true).count() == count
    });
}

fn await_problem(client: &Client, words: &str) {
    until(words, || {
        client.get("/v1/nodes").expect(200)["problem"].as_str().is_some_and(|it| it.contains(words))
    });
}

fn tasks(client: &Client, query: &str) -> Vec<Value> {
    client.get(&format!("/v1/tasks?{query}")).expect(200)["tasks"].as_array().unwrap().clone()
}

/// The task as the list of this node shows it, once that is as `wanted`.
fn listed(client: &Client, task: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    eventually("the list", || tasks(client, "").into_iter().find(|it| id(it) == task && wanted(it)))
}

fn script(script: &str, mut options: Value) -> Value {
    (options["agent"], options["prompt"]) = (json!("shell"), json!(script));
    options
}

/// A script that waits for `open_gate` with "go" on this node, wherever it runs.
fn gate_of(node: &Daemon) -> String {
    format!("until [ -e {} ]; do sleep 0.01; done", node.path("project/go").display())
}

#[test]
fn without_a_cluster_there_is_one_machine_and_no_other_can_be_named() {
    let daemon = Daemon::new("");
    let all = daemon.get("/v1/nodes").expect(200);
    assert_eq!((&all["node"], nodes(&daemon).len()), (&Value::Null, 1));
    let own = daemon.start(&script("true", json!({"node": all["nodes"][0]["name"]})));
    assert_eq!(daemon.wait(&id(&own), "success")["node"], Value::Null);
    let elsewhere = script("true", json!({"node": "elsewhere"}));
    daemon.post("/v1/tasks", &elsewhere).refused(400, "invalid_value", "no [cluster]");
    daemon.post("/v1/nodes/elsewhere/drain", &json!({})).refused(409, "wrong_state", "no cluster");
    assert!(!daemon.path("home/cluster.json").exists());
}

#[test]
fn a_wrong_cluster_table_is_explained() {
    for (table, words) in [
        ("node = 'a'", "`url`"),
        ("url = 'http://nats'", "nats://"),
        ("url = []", "nats://"),
        ("url = 4222", "or a list"),
        ("url = 'nats'\nnode = 'gpu box'", "letters, digits"),
        ("url = 'nats'\ncredentials = 'nats.creds'", "absolute"),
        ("url = 'nats'\ncreds = '/x'", "unknown field"),
    ] {
        let output = Machine::new(&format!("[cluster]\n{table}")).cli(&["config", "check"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(words) && said.contains("config.toml:"), "{table}: {said}");
    }
}
