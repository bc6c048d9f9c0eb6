//! `run`, with a daemon and no terminal.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    finish, newest,
    support::{BINARY, Daemon, GATE, PUPPET, assert_has, id, signal},
};

#[test]
fn progress_goes_to_stderr_and_only_the_answer_to_stdout() {
    let daemon = Daemon::new(PUPPET);
    let orders = "say looking; call cat notes; returned contents; result all done";
    let ended = daemon.machine.run(&["run", "-a", "puppet", orders]);
    ended.is(0, "all done\n", "looking\n$ cat notes\ncontents\n");
    assert_eq!(daemon.status(&newest(&daemon))["cwd"], json!(daemon.path("project")));
    assert_eq!(daemon.machine.run(&["run", "-qa", "puppet", orders]).stderr, "");
    assert_eq!(daemon.machine.json(&["run", "-a", "puppet", orders])["final"], "all done");
}

#[test]
fn the_prompt_comes_from_arguments_or_stdin_or_both() {
    let machine = &Daemon::new("").machine;
    machine.run(&["run", "-a", "shell", "echo", "several", "words"]).is(0, "several words\n", "");
    machine.run_with(&["run", "-a", "shell"], b"echo piped").is(0, "piped\n", "");
    machine.run_with(&["run", "-a", "shell", "echo 1", "-", "echo 3"], b"echo 2").is(
        0,
        "1\n2\n3\n",
        "",
    );
    machine.run_with(&["run", "-a", "shell"], b"\xff").is(1, "", "--attach");
    machine.run(&["run", "-a", "shell"]).is(1, "", "is empty");
}

#[test]
fn a_long_answer_is_printed_whole() {
    let ended = Daemon::new("").machine.run(&["run", "-qa", "shell", "seq 50000"]);
    assert!(ended.stdout.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=50_000));
}

#[test]
fn the_exit_code_tells_an_error_from_a_stop() {
    let daemon = Daemon::new("");
    let failed = daemon.machine.run(&["run", "-a", "shell", "echo part; echo why >&2; exit 7"]);
    failed.is(1, "part\n", "why\ntask ");
    failed.is(1, "part\n", "failed (exit)");
    daemon.delete(&format!("/v1/tasks/{}", newest(&daemon))).expect(204);

    let run = daemon.machine.background(&["run", "-a", "shell", "echo up; sleep 3000"]);
    daemon.stop(&id(&daemon.wait_for_output(&newest(&daemon), "up")));
    finish(run).is(3, "up\n", "was stopped");
}

#[test]
fn sigterm_stops_the_task() {
    let daemon = Daemon::new("");
    let run = daemon.machine.background(&["run", "-a", "shell", "echo up; sleep 3000"]);
    daemon.wait_for_output(&newest(&daemon), "up");
    signal(run.id().into(), Signal::SIGTERM);
    finish(run).is(143, "up\n", "was stopped");
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn run_wait_and_logs_go_on_across_a_restart_on_another_port() {
    let mut daemon = Daemon::new("");
    let script = format!("echo before; {GATE}; echo after");
    let run = daemon.machine.background(&["run", "-a", "shell", &script]);
    let id = id(&daemon.wait_for_output(&newest(&daemon), "before"));
    let mut logs = daemon.machine.background(&["logs", "-f", &id]);
    std::io::Read::read_exact(logs.stdout.as_mut().unwrap(), &mut [0; "before\n".len()]).unwrap();
    let first = daemon.shell("echo first", json!({}));
    let mut wait = daemon.machine.background(&["wait", &first, &id]);
    std::io::Read::read_exact(wait.stdout.as_mut().unwrap(), &mut [0; "first\n".len()]).unwrap();

    daemon.crash_and_restart();
    daemon.open_gate("go");
    let run = finish(run);
    run.is(0, "before\nafter\n", "");
    assert_eq!(run.stderr.matches("before").count(), 1, "{run:?}");
    finish(logs).is(0, "after\n", "");
    finish(wait).is(0, "before\nafter\n", "");
}

#[test]
fn a_daemon_that_shuts_down_ends_the_run_as_stopped() {
    let mut daemon = Daemon::new("");
    let mut run = daemon.machine.background(&["run", "-a", "shell", "echo up; sleep 3000"]);
    let progress = std::io::BufReader::new(run.stderr.as_mut().unwrap());
    assert!(std::io::BufRead::lines(progress).any(|line| line.unwrap() == "up"));
    daemon.end(Signal::SIGTERM);
    let ended = finish(run);
    assert_eq!(ended.code, Some(3), "{ended:?}");
    assert!(ended.stderr.contains("the daemon shut down"), "{ended:?}");
}

#[test]
fn with_no_terminal_an_approval_is_denied_unless_told_to_wait() {
    let daemon = Daemon::new(PUPPET);
    let run = ["run", "-a", "puppet", "try make; result over"];
    daemon.machine.run(&run).is(0, "over\n", "1 of its requests were denied");
    daemon.delete(&format!("/v1/tasks/{}", newest(&daemon))).expect(204);

    let run = daemon.machine.background(&[&run[..], &["--request-timeout", "1h"]].concat());
    let id = id(&daemon.wait(&newest(&daemon), "waiting"));
    daemon.machine.run(&["answer", &id, "allow"]).is(0, "allow: make\n", "");
    finish(run).is(0, "over\n", "$ make\n");
    assert_eq!(daemon.status(&id)["denied_count"], 0);
}

#[test]
fn a_task_started_inside_another_records_its_parent_with_no_variable_to_go_by() {
    let daemon = Daemon::new("max_running = 1");
    let inner = format!("env -i {BINARY} run -qa shell 'echo inner'");
    daemon.machine.run(&["run", "-a", "shell", &inner]).is(0, "inner\n", "");
    let tasks = daemon.machine.json(&["ls"])["tasks"].clone();
    assert_has(&tasks[0], json!({"title": "echo inner", "parent": tasks[1]["task_id"]}));
}

#[test]
fn a_task_of_another_daemon_is_no_parent() {
    let (outer, other) = (Daemon::new(""), Daemon::new(""));
    let home = other.path("home").display().to_string();
    let inner = format!("{BINARY} --home {home} run -qa shell 'echo inner'");
    outer.machine.run(&["run", "-a", "shell", &inner]).is(0, "inner\n", "");
    assert_eq!(other.status(&newest(&other))["parent"], json!(null));
}
