//! Limits on the queue, on clients and on what is kept.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::json;

use crate::support::{BINARY, Daemon, GATE, Machine, PATIENCE, eventually, until};

fn connect(daemon: &Daemon, opening: &str) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(opening.replace("TOKEN", &daemon.token).as_bytes()).unwrap();
    stream
}

fn descriptors(daemon: &Daemon) -> usize {
    procfs::process::Process::new(daemon.pid() as i32).unwrap().fd_count().unwrap()
}

#[test]
fn a_full_queue_and_a_full_inbox_say_when_to_retry() {
    let daemon = Daemon::new("max_running = 1\n[limits]\nqueue_length = 2\nwaiting_messages = 2");
    let finished = daemon.shell("true", json!({}));
    daemon.wait(&finished, "success");
    let running = daemon.shell(&format!("echo up; {GATE}"), json!({}));
    let queued = [(); 2].map(|()| daemon.shell("true", json!({})));
    let refused = daemon.post("/v1/tasks", &json!({"agent": "shell", "prompt": "true"}));
    refused.refused(429, "queue_full", "limits.queue_length");
    assert_eq!(refused.header("retry-after"), "5");
    let send = |id: &str| daemon.post(&format!("/v1/tasks/{id}/send"), &json!({"message": "true"}));
    send(&finished).refused(429, "queue_full", "2 tasks");

    daemon.wait_for_output(&running, "up");
    assert_eq!([(); 2].map(|()| send(&running).status), [202; 2]);
    send(&running).refused(429, "too_many_messages", "limits.waiting_messages");
    daemon.open_gate("go");
    daemon.wait(&queued[1], "success");
}

#[test]
fn too_many_connections_are_told_so() {
    let daemon = Daemon::new("[limits]\nconnections = 4\nclient_timeout = 'never'");
    let crowd: Vec<_> = (0..4).map(|_| connect(&daemon, "")).collect();
    daemon.get("/healthz").refused(503, "unavailable", "limits.connections");
    drop(crowd);
    until("a free place", || daemon.get("/healthz").status == 200);
}

#[test]
fn a_client_that_stalls_or_never_reads_is_dropped_and_delays_nobody() {
    let daemon = Daemon::new("[limits]\nclient_timeout = 1");
    let id = daemon.shell(&format!("{GATE}; head -c 30000000 /dev/zero | tr '\\0' x"), json!({}));
    let authorized = "HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer TOKEN\r\n";
    let mut deaf =
        connect(&daemon, &format!("GET /v1/tasks/{id}/stdout?follow=true {authorized}\r\n"));
    let mut half_head = connect(&daemon, "GET /healthz HT");
    let mut half_body =
        connect(&daemon, &format!("POST /v1/tasks {authorized}Content-Length: 99\r\n\r\n{{"));
    daemon.open_gate("go");
    daemon.wait(&id, "success");

    let mut reply = String::new();
    half_body.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
    half_head.read_to_string(&mut reply).unwrap();
    let port = deaf.local_addr().unwrap().port();
    let established = |socket: &procfs::net::TcpNetEntry| {
        socket.remote_address.port() == port && socket.inode != 0
    };
    until("the deaf client to be dropped", || !procfs::net::tcp().unwrap().iter().any(established));
    assert!(deaf.read_to_end(&mut Vec::new()).unwrap_or(0) < 30_000_000);
}

#[test]
fn with_no_descriptor_left_tasks_go_on_and_are_settled_afterwards() {
    let daemon = Daemon::new("max_running = 1");
    let running = daemon.shell(&format!("echo up; {GATE}"), json!({}));
    let queued = daemon.shell("echo next", json!({}));
    daemon.wait_for_output(&running, "up");
    let pid = rustix::process::Pid::from_raw(daemon.pid() as i32);
    let limit = |current, maximum| {
        rustix::process::prlimit(
            pid,
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current, maximum },
        )
        .unwrap()
    };
    let hard = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let before = limit(Some(3), hard);
    let _waiting = connect(&daemon, "GET /healthz HTTP/1.1\r\n\r\n");
    daemon.open_gate("go");
    until("the keeper to finish", || daemon.task_processes().is_empty());
    limit(before.current, hard);
    daemon.wait(&running, "success");
    assert_eq!(daemon.wait(&queued, "success")["final"], "next\n");
}

#[test]
fn the_daemon_raises_its_descriptor_limit_but_not_its_agents_and_leaks_none() {
    let machine = Machine::new("");
    let mut command = machine.program("bash");
    command.args(["-c", "ulimit -Sn 256; exec \"$0\" serve", BINARY]);
    let daemon = machine.serve_with(command);
    daemon.get("/v1/agents");
    let run = || {
        assert_eq!(daemon.wait(&daemon.shell("ulimit -Sn", json!({})), "success")["final"], "256\n")
    };
    run();
    let before = descriptors(&daemon);
    (0..10).for_each(|_| run());
    until("descriptors to be closed", || descriptors(&daemon) <= before);
    let crowd: Vec<_> = (0..300).map(|_| connect(&daemon, "")).collect();
    run();
    drop(crowd);
}

#[test]
fn prune_and_retention_never_touch_a_live_task() {
    let mut daemon = Daemon::new("");
    let live = daemon.shell("sleep 3000", json!({}));
    let finish = |_| daemon.wait(&daemon.shell("true", json!({})), "success")["task_id"].clone();
    let done = [0, 1, 2, 3].map(finish);
    let prune = |body| daemon.post("/v1/prune", &body).expect(200)["tasks"].clone();
    assert_eq!(prune(json!({"older_than": "30d"})), json!([]));
    assert_eq!(
        prune(json!({"older_than": 0, "dry_run": true})),
        json!([done[3], done[2], done[1], done[0]])
    );
    assert_eq!(prune(json!({"keep": 3})), json!([done[0]]));

    for (setting, kept) in
        [("max_count = 1", json!([done[3], live])), ("max_age = 1", json!([live]))]
    {
        daemon.machine.configure(&format!("[retention]\n{setting}"));
        daemon.crash_and_restart();
        let list = || {
            crate::support::pluck(
                daemon.get("/v1/tasks").json()["tasks"].as_array().unwrap(),
                "task_id",
            )
        };
        eventually(setting, || (list() == kept).then_some(()));
    }
}
