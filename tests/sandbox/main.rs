//! The sandbox, with the real bubblewrap, on files and servers that the tests make. Run them with
//! `tests/conformance/offline cargo test --test sandbox -- --ignored`.

/// Makes tests that a plain `cargo test` names and leaves out.
macro_rules! with_bubblewrap {
    ($($test:item)*) => {
        $(#[test] #[ignore = "needs bubblewrap and a network namespace: see tests/sandbox/main.rs"] $test)*
    };
}

mod boundaries;
mod delegation;
mod files;
mod held;
mod logins;
mod network;
mod outside;
mod processes;
mod rights;
#[path = "../terminal/screen.rs"]
#[allow(dead_code)]
mod screen;
mod server;
#[path = "../support/mod.rs"]
mod support;
mod toolchains;
mod work;

use std::fs;

use serde_json::{Value, json};
use support::{Daemon, Machine};

fn machine(config: &str) -> Machine {
    let interfaces = procfs::net::dev_status().unwrap();
    let online = interfaces.iter().any(|(name, it)| name != "lo" && it.sent_packets > 0);
    assert!(!online, "run this with tests/conformance/offline");
    let machine = Machine::new(config);
    ["bwrap", "python3"].iter().for_each(|tool| machine.lend(tool));
    machine
}

/// Writes files of the machine's, with their directories. One that begins with `#!` can be run.
fn write(machine: &Machine, files: &[(&str, &str)]) {
    for (name, content) in files {
        let path = machine.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content.replace("{root}/", machine.path("").to_str().unwrap())).unwrap();
        if content.starts_with("#!") {
            machine.run_script(&format!("chmod +x {}", path.display()));
        }
    }
}

/// Starts a script in mode `auto`, which stops at its first error.
fn auto(daemon: &Daemon, script: &str, mut options: Value) -> String {
    options.as_object_mut().unwrap().entry("mode").or_insert(json!("auto"));
    daemon.shell(&format!("set -e; {script}"), options)
}

/// Waits for a task to succeed.
#[track_caller]
fn answer(daemon: &Daemon, id: &str) -> String {
    daemon.wait(id, "success")["final"].as_str().unwrap().trim_end().to_owned()
}

#[track_caller]
fn run(daemon: &Daemon, script: &str, options: Value) -> String {
    answer(daemon, &auto(daemon, script, options))
}

/// Waits for a request, checks what it is about, and answers it.
#[track_caller]
fn settle(daemon: &Daemon, id: &str, (tool, detail): (&str, &str), answer: Value) -> Value {
    let request = daemon.wait(id, "waiting")["requests"][0].clone();
    support::assert_has(&request, json!({"tool": tool, "detail": detail}));
    daemon.answer(id, request["request_id"].as_u64().unwrap(), &answer).expect(200);
    request
}

#[test]
fn without_a_working_bubblewrap_a_start_is_refused_with_the_remedy() {
    let daemon = Daemon::new("");
    let start = |options: Value| {
        let mut body =
            json!({"agent": "shell", "prompt": "touch ran", "cwd": daemon.path("project")});
        body.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap());
        daemon.post("/v1/tasks", &body)
    };
    start(json!({"mode": "auto"})).refused(400, "unsupported", "apt install bubblewrap");
    let plain = daemon.shell("true", json!({}));
    daemon.wait(&plain, "success");
    daemon.patch(&plain, json!({"sandbox": true})).refused(400, "unsupported", "bubblewrap");

    write(&daemon.machine, &[("bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")]);
    start(json!({"sandbox": true})).refused(400, "unsupported", "No permissions");
    let report = daemon.get("/v1/doctor?refresh=true").expect(200);
    let check =
        report["system"].as_array().unwrap().iter().find(|it| it["name"] == "sandbox").unwrap();
    assert!(check["ok"] == false && check["hint"].is_string(), "{check}");
    assert!(!daemon.path("project/ran").exists());
}

with_bubblewrap! {
    fn a_sandbox_is_made_again_if_a_file_was_replaced_meanwhile() {
        let machine = machine("");
        fs::rename(machine.path("bin/bwrap"), machine.path("bin/real-bwrap")).unwrap();
        let fails_once = "#!/bin/sh
            case \"$*\" in *{root}/project*) [ -e {root}/failed ] || {
                : > {root}/failed; echo 'bwrap: Race condition binding dirfd' >&2; exit 1; }
            esac
            exec {root}/bin/real-bwrap \"$@\"";
        write(&machine, &[("bin/bwrap", fails_once)]);
        let daemon = machine.serve();
        assert_eq!(run(&daemon, "echo inside", json!({})), "inside");
        assert!(daemon.path("failed").exists());
    }
}
