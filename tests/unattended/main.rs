//! A day with nobody watching: budgets, the ledger, fallback, races and the queue's order.

mod budgets;
mod fallback;
mod ledger;
mod order;
mod races;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Client, Daemon, Machine, PUPPET, assert_has, id, roles};

/// Besides `config`, it has the agents `puppet`, `a`, `b` and `c`. Its `project` is a repository.
fn machine(config: &str) -> Machine {
    let agents = format!("{PUPPET}reports_cost = true\n{}", roles(&["a", "b", "c"]));
    let machine = Machine::new(&format!("grace = '100ms'\n{config}\n{agents}"));
    machine.run_script(
        "git config --global user.name test; git config --global user.email test@localhost
         git init -qb main; echo one > a; printf 'heard.*\\nreplies\\n' > .gitignore; git add .; git commit -qm first",
    );
    machine
}

fn daemon(config: &str) -> Daemon {
    machine(config).serve()
}

/// A start in `project`.
fn body(daemon: &Daemon, agent: &str, prompt: &str, mut options: Value) -> Value {
    (options["agent"], options["prompt"]) = (json!(agent), json!(prompt));
    options["cwd"] = json!(daemon.path("project"));
    options
}

#[track_caller]
fn start(daemon: &Daemon, agent: &str, options: Value) -> String {
    id(&daemon.start(&body(daemon, agent, "do the work", options)))
}

/// Returns the task, whose error must have `words`.
#[track_caller]
fn fails(client: &Client, id: &str, reason: &str, words: &str) -> Value {
    let task = client.wait(id, "error");
    assert_has(&task, json!({"reason": reason}));
    assert!(task["error"]["message"].as_str().unwrap().contains(words), "{task:#}");
    task
}

fn await_reason(client: &Client, id: &str, words: &str) -> Value {
    client.wait_until(id, words, |task| {
        task["queued_reason"].as_str().is_some_and(|it| it.contains(words))
    })
}

fn stderr(output: &std::process::Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
