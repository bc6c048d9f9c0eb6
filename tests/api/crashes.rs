//! Any process may die, and nothing is lost or left.

use std::fs;

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR2};
use serde_json::{Value, json};

use crate::support::{
    BINARY, Daemon, GATE, Machine, PUPPET, assert_has, is_alive, pluck, signal, until,
};

fn daemon() -> Daemon {
    Daemon::new(&format!("grace = '200ms'\n{PUPPET}"))
}

/// A running task with a detached child, and the pids of its guard, keeper and CLI.
fn busy(daemon: &Daemon) -> (String, [u64; 3]) {
    let id = daemon.puppet("setsid sleep 3000 & say working; gate go; result done", json!({}));
    let task = daemon.wait_for_output(&id, "working");
    daemon.wait_for_session(&id);
    let keeper = task["keeper_pid"].as_u64().unwrap();
    let guard = procfs::process::Process::new(keeper as i32).unwrap().stat().unwrap().ppid;
    (id, [guard as u64, keeper, task["pid"].as_u64().unwrap()])
}

fn assert_ended_and_resumable(daemon: &Daemon, id: &str, reason: &str) {
    assert_has(
        &daemon.wait(id, "error"),
        json!({"reason": reason, "exit_code": null, "final": "working", "pid": null}),
    );
    assert_eq!(daemon.task_processes(), []);
    daemon.send(id, "result again", "now");
    assert_has(&daemon.wait(id, "success"), json!({"final": "again", "turn": 2}));
    assert!(
        fs::read_to_string(daemon.file(id, "session.json")).unwrap().contains("--resume=session")
    );
    assert_eq!(pluck(&daemon.events_of(id, "turn_end"), "outcome"), json!(["error", "success"]));
}

#[test]
fn tasks_requests_and_deadlines_outlive_a_killed_daemon() {
    let mut daemon = daemon();
    let (running, _) = busy(&daemon);
    let asking = daemon.puppet("try make; result done", json!({}));
    let ending = daemon
        .shell("echo up; until [ -e end ]; do sleep 0.01; done; echo last; exit 7", json!({}));
    daemon.wait(&asking, "waiting");
    let keeper = daemon.wait_for_output(&ending, "up")["keeper_pid"].as_u64().unwrap();
    let timed = daemon.shell("sleep 3000", json!({"timeout": 1}));
    daemon.wait_until(&timed, "its start", |task| task["status"] != "queued");

    daemon.end(SIGKILL);
    daemon.open_gate("end");
    until("a task to end by itself", || !is_alive(keeper));
    until("a deadline to fire", || {
        fs::read_to_string(daemon.file(&timed, "session.json"))
            .unwrap()
            .contains("\"reason\": \"timeout\"")
    });
    daemon.launch();

    assert_has(&daemon.wait(&ending, "error"), json!({"exit_code": 7, "final": "up\nlast\n"}));
    daemon.answer(&asking, 1, &json!({"decision": "allow"})).expect(200);
    daemon.wait(&asking, "success");
    assert_eq!(daemon.stop(&running)["status"], "stopped");
}

#[test]
fn an_upgrade_keeps_tasks_and_the_order_of_the_queue() {
    let machine = Machine::new("max_running = 1");
    let installed = machine.path("subagentd");
    // By another process: a file that this one has had open for writing may not be executable yet.
    let install = |machine: &Machine| {
        assert!(
            machine
                .program("cp")
                .arg("--remove-destination")
                .arg(BINARY)
                .arg(&installed)
                .status()
                .unwrap()
                .success()
        );
    };
    install(&machine);
    let mut command = machine.program(&installed);
    command.arg("serve");
    let mut daemon = machine.serve_with(command);
    install(&daemon.machine);
    let first = daemon.shell(&format!("echo up; {GATE}"), json!({}));
    let ids: Vec<_> =
        (0..5).map(|n| daemon.shell(&format!("echo {n} >> order"), json!({}))).collect();
    let pid = daemon.wait_for_output(&first, "up")["pid"].clone();

    assert!(daemon.end(SIGUSR2).success());
    daemon.launch();
    assert_has(&daemon.status(&first), json!({"status": "running", "pid": pid}));
    assert_eq!(daemon.status(&ids[0])["status"], "queued");
    daemon.open_gate("go");
    daemon.wait(&ids[4], "success");
    assert_eq!(daemon.read("project/order"), "0\n1\n2\n3\n4\n");
}

#[test]
fn sigterm_and_sigint_stop_live_tasks_and_keep_the_queue() {
    for how in [SIGTERM, SIGINT] {
        let mut daemon = Daemon::new("max_running = 1");
        let live = daemon.shell("echo up; setsid sleep 3000 & wait", json!({}));
        let queued = daemon.shell("echo ran", json!({}));
        daemon.wait_for_output(&live, "up");
        assert!(daemon.end(how).success());
        assert_eq!(daemon.task_processes(), []);
        daemon.launch();
        assert_has(&daemon.status(&live), json!({"status": "stopped", "reason": "shutdown"}));
        assert_eq!(daemon.wait(&queued, "success")["final"], "ran\n");
    }
}

#[test]
fn a_killed_cli_has_crashed() {
    let daemon = daemon();
    let (id, [_, _, cli]) = busy(&daemon);
    signal(cli, SIGKILL);
    assert_ended_and_resumable(&daemon, &id, "crashed");
}

#[test]
fn a_killed_keeper_is_lost_and_what_it_held_is_reported_dropped() {
    let daemon = daemon();
    let (id, [_, keeper, _]) = busy(&daemon);
    daemon.send(&id, "result never", "next");
    signal(keeper, SIGKILL);
    assert_ended_and_resumable(&daemon, &id, "lost");
    assert_has(
        &daemon.events_of(&id, "message")[3],
        json!({"state": "dropped", "text": "result never"}),
    );
}

#[test]
fn a_keeper_whose_guard_is_killed_carries_on() {
    let daemon = daemon();
    let (id, [guard, _, _]) = busy(&daemon);
    signal(guard, SIGKILL);
    until("the guard to be reaped", || !std::path::Path::new(&format!("/proc/{guard}")).exists());
    daemon.open_gate("go");
    assert_eq!(daemon.wait(&id, "success")["final"], "done");
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn when_guard_and_keeper_both_die_the_marker_finds_the_rest() {
    let daemon = daemon();
    let (id, [guard, keeper, _]) = busy(&daemon);
    signal(guard, SIGKILL);
    signal(keeper, SIGKILL);
    assert_ended_and_resumable(&daemon, &id, "lost");
}

#[test]
fn after_a_reboot_torn_lines_are_cut_and_a_reused_pid_is_not_signalled() {
    let mut daemon = daemon();
    let (id, pids) = busy(&daemon);
    daemon.end(SIGKILL);
    pids.into_iter().for_each(|pid| signal(pid, SIGKILL));
    let mut bystander = std::process::Command::new("sleep").arg("3000").spawn().unwrap();
    let mut record: Value =
        serde_json::from_slice(&fs::read(daemon.file(&id, "session.json")).unwrap()).unwrap();
    (record["pid"], record["keeper_pid"]) = (json!(bystander.id()), json!(bystander.id()));
    record["pid_started"] = json!(1);
    fs::write(daemon.file(&id, "session.json"), record.to_string()).unwrap();
    for log in ["events.jsonl", "stdout.jsonl"] {
        let whole = fs::read_to_string(daemon.file(&id, log)).unwrap();
        fs::write(daemon.file(&id, log), whole + "{\"seq\":99,\"ti").unwrap();
    }
    daemon.launch();
    assert_ended_and_resumable(&daemon, &id, "lost");
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
    for line in fs::read_to_string(daemon.file(&id, "stdout.jsonl")).unwrap().lines() {
        serde_json::from_str::<Value>(line).unwrap();
    }
}

#[test]
fn a_record_that_lags_behind_its_events_is_caught_up() {
    let mut daemon = daemon();
    let id = daemon.shell(&format!("echo up; {GATE}; exit 3"), json!({}));
    daemon.wait_for_output(&id, "up");
    let running = fs::read(daemon.file(&id, "session.json")).unwrap();
    daemon.open_gate("go");
    daemon.wait(&id, "error");
    daemon.end(SIGKILL);
    fs::write(daemon.file(&id, "session.json"), running).unwrap();
    daemon.launch();
    assert_has(&daemon.wait(&id, "error"), json!({"reason": "exit", "final": "up\n"}));
}

#[test]
fn an_inotify_overflow_loses_no_change() {
    let daemon = daemon();
    let id = daemon.puppet("say up; gate go; try make", json!({}));
    daemon.wait_for_output(&id, "up");
    signal(daemon.pid(), SIGSTOP);
    let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    // Two files in turn, or the kernel would merge the events.
    let files = ["a", "b"].map(|name| fs::File::create(daemon.file(&id, name)).unwrap());
    for mut file in files.iter().cycle().take(room + 5000) {
        std::io::Write::write_all(&mut file, b"x").unwrap();
    }
    daemon.open_gate("go");
    until("the request", || {
        fs::read_to_string(daemon.file(&id, "session.json")).unwrap().contains("\"waiting\"")
    });
    signal(daemon.pid(), SIGCONT);
    daemon.wait(&id, "waiting");
    assert!(daemon.log().contains("notifications were lost"));
}

#[test]
fn a_frozen_keeper_does_not_hang_a_stop() {
    let daemon = daemon();
    let (id, [_, keeper, _]) = busy(&daemon);
    signal(keeper, SIGSTOP);
    assert_has(&daemon.stop(&id), json!({"status": "stopped", "reason": "requested"}));
    assert_eq!(daemon.task_processes(), []);
}
