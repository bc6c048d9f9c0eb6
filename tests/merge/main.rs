//! From a prompt to a merged change: projects, worktrees, checks, merges and what a task leaves.

mod checks;
mod merging;
mod projects;
mod repositories;
mod results;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Daemon, Machine, Reply};

/// An agent that takes prose. It keeps each prompt in `heard`, and runs the next line of `moves`.
const CONFIG: &str = r#"max_running = 12
[agents.mover]
protocol = "text"
command = ["bash", "-c", "cat >> {root}/heard; move=$(head -1 {root}/moves); sed -i 1d {root}/moves; eval \"$move\""]
"#;

/// Its `project` is a repository with `a` and `tests/t` on `main`.
fn machine() -> Machine {
    let machine = Machine::new(CONFIG);
    machine.run_script(
        "git config --global user.name test; git config --global user.email test@localhost
         git init -qb main; mkdir tests; echo one > a; echo t > tests/t
         printf 'node_modules/\\n.env\\n' > .gitignore; git add .; git commit -qm first",
    );
    machine
}

fn daemon() -> Daemon {
    machine().serve()
}

#[track_caller]
fn sh(daemon: &Daemon, script: &str) -> String {
    daemon.machine.run_script(script)
}

fn start(daemon: &Daemon, script: &str, mut options: Value) -> String {
    options.as_object_mut().unwrap().entry("worktree").or_insert(json!(true));
    daemon.shell(script, options)
}

/// A worktree task that has succeeded.
#[track_caller]
fn done(daemon: &Daemon, script: &str, options: Value) -> String {
    let id = start(daemon, &format!("set -e; {script}"), options);
    daemon.wait(&id, "success");
    id
}

/// Starts an agent that makes one of `moves` in each turn.
fn mover(daemon: &Daemon, moves: &[&str], mut options: Value) -> String {
    std::fs::write(daemon.path("moves"), moves.join("\n") + "\n").unwrap();
    (options["agent"], options["mode"]) = (json!("mover"), json!("full"));
    start(daemon, "do the work", options)
}

fn merge(daemon: &Daemon, id: &str, body: Value) -> Reply {
    daemon.post(&format!("/v1/tasks/{id}/merge"), &body)
}

fn get(daemon: &Daemon, id: &str, rest: &str) -> Reply {
    daemon.get(&format!("/v1/tasks/{id}/{rest}"))
}

fn changed(daemon: &Daemon, id: &str) -> Value {
    support::pluck(get(daemon, id, "changes").expect(200)["files"].as_array().unwrap(), "path")
}

/// A script that says `NAME` in a file of the machine's, and then waits for `NAME.go`.
fn gate(daemon: &Daemon, name: &str) -> String {
    let file = daemon.path(name).display().to_string();
    format!("touch {file}; until [ -e {file}.go ]; do sleep 0.01; done")
}

fn await_gate(daemon: &Daemon, name: &str) {
    support::until(name, || daemon.path(name).exists());
}

fn open(daemon: &Daemon, name: &str) {
    std::fs::write(daemon.path(&format!("{name}.go")), "").unwrap();
}
