//! What a call costs does not grow with what a task has printed, thought or asked.

use std::{fs, sync::Barrier, thread};

use serde_json::{Value, json};

use crate::support::{
    Daemon, GATE, PUPPET, Receiver, bytes_read, peak_memory, until, wait_until_asleep,
};

const KIB: u64 = 1024;
/// In the KiB that [`peak_memory`] counts.
const MIB_OF_MEMORY: u64 = 1024;

/// Starts the daemon afresh, and waits until its probes are over and so counted.
fn restart(daemon: &mut Daemon) {
    daemon.crash_and_restart();
    daemon.get("/v1/agents");
    until("the probes to be reaped", || daemon.is_childless());
    wait_until_asleep(daemon.pid());
}

/// How much `measure` of the daemon grows during `work`.
fn growth(daemon: &Daemon, measure: fn(u64) -> u64, work: impl FnOnce()) -> u64 {
    let before = measure(daemon.pid());
    work();
    measure(daemon.pid()).saturating_sub(before)
}

#[test]
fn a_status_reads_no_more_of_a_task_that_has_thought_more() {
    let mut daemon = Daemon::new(PUPPET);
    let ids = [10_000, 40_000].map(|count| {
        let id = daemon.puppet(&format!("say Hm.; pieces thinking {count}; result ok"), json!({}));
        daemon.wait(&id, "success");
        id
    });
    restart(&mut daemon);
    let [less, more] = ids.map(|id| growth(&daemon, bytes_read, || drop(daemon.status(&id))));
    assert!(more <= less + 128 * KIB, "it read {less} and {more} bytes");
}

#[test]
fn a_long_tail_of_small_pieces_takes_little_more_memory_than_its_text() {
    let mut daemon = Daemon::new(PUPPET);
    let id = daemon.puppet("pieces text 90000; result ok", json!({}));
    daemon.wait(&id, "success");
    restart(&mut daemon);
    let grown = growth(&daemon, peak_memory, || {
        let task = daemon.get(&format!("/v1/tasks/{id}?max_bytes=1048576")).expect(200);
        assert_eq!(task["stdout_tail"].as_str().unwrap().len(), 1_048_576);
    });
    assert!(grown < 12 * MIB_OF_MEMORY, "it grew by {grown} KiB");
}

#[test]
fn lists_and_webhooks_cut_a_long_request_and_status_gives_it_whole() {
    let (daemon, receiver) = (Daemon::new(""), Receiver::new());
    let script = format!("touch made # {}", "x".repeat(1_000_000));
    let id = daemon.shell(&script, json!({"mode": "ask", "webhook": receiver.hook()}));
    let detail = |task: &Value| task["requests"][0]["detail"].as_str().unwrap().to_owned();
    let says_so = |task: &Value| task["truncated"].to_string().contains("\"requests.detail\"");
    let whole = daemon.wait(&id, "waiting");
    assert!(detail(&whole) == script && !says_so(&whole));

    let list = daemon.get("/v1/tasks").expect(200);
    // The first attempt may come before the task shows as waiting.
    receiver.take().answer(500);
    let hook = receiver.take().answer(200);
    for (reply, task) in [(&list, &list["tasks"][0]), (&hook, &hook["data"]["task"])] {
        let size = reply.to_string().len() as u64;
        assert!(size < 160 * KIB, "it has {size} bytes");
        assert!(detail(task) == script[..64 * 1024] && says_so(task), "{}", task["truncated"]);
    }
}

#[test]
fn metadata_takes_about_as_much_memory_as_its_text() {
    let mut daemon = Daemon::new("max_running = 1");
    restart(&mut daemon);
    let empty = peak_memory(daemon.pid());
    let first = daemon.occupy();
    let metadata = json!({"items": vec![json!({"a": 1}); 2000]});
    for _ in 0..30 {
        daemon.stop(&daemon.shell("true", json!({"metadata": metadata})));
    }
    daemon.stop(&first);
    restart(&mut daemon);
    let grown = peak_memory(daemon.pid()).saturating_sub(empty);
    assert!(grown < 8 * MIB_OF_MEMORY, "it grew by {grown} KiB");
    assert!(daemon.get("/v1/tasks?limit=1").json()["tasks"][0]["metadata"] == metadata);
}

#[test]
fn a_stream_that_nobody_reads_holds_little_memory() {
    const CLIENTS: u64 = 32;
    let mut daemon = Daemon::new("[limits]\nclient_timeout = 'never'");
    // More than the kernel's buffers hold.
    let id = daemon.shell("yes 'a line of a log' | head -c 12000000", json!({}));
    daemon.wait(&id, "success");
    restart(&mut daemon);
    let client = daemon.with_header("accept", "text/event-stream");
    let stall = || {
        let stream = client.begin("GET", &format!("/v1/tasks/{id}/events"), "");
        stream.wait_for_reply();
        wait_until_asleep(daemon.pid());
        stream
    };
    // The first few pay for what all share.
    let mut streams = Vec::from([(); 4].map(|()| stall()));
    let grown = growth(&daemon, peak_memory, || streams.extend((0..CLIENTS).map(|_| stall())));
    assert!(grown / CLIENTS < 320, "each took {} KiB", grown / CLIENTS);
}

#[test]
fn many_large_bodies_at_once_all_succeed_in_bounded_memory() {
    const CLIENTS: usize = 48;
    let daemon = Daemon::new("max_running = 1\n[limits]\nbody_bytes = 2_100_000");
    daemon.occupy();
    let body = json!({"agent": "shell", "prompt": "#".repeat(2_000_000)}).to_string();
    let (client, together) = (&daemon.client, Barrier::new(CLIENTS));
    let start = || {
        together.wait();
        client.call("POST", "/v1/tasks", body.as_bytes()).expect(202);
    };
    let grown = growth(&daemon, peak_memory, || {
        thread::scope(|threads| (0..CLIENTS).for_each(|_| drop(threads.spawn(start))));
    });
    // Half of what the bodies come to.
    assert!(grown < 48 * MIB_OF_MEMORY, "it grew by {grown} KiB");
}

#[test]
fn a_turn_reads_no_more_of_the_past_than_the_history_that_it_gives() {
    let obeys = r#"command = ['bash', '-c', 'eval "$(tail -n 1)"']"#;
    let daemon = Daemon::new(&format!("[agents.obeys]\nprotocol = 'text'\n{obeys}"));
    let print = |bytes: u32| format!("yes 'a line of a log' | head -c {bytes}");
    let id = daemon.shell(&print(8_000_000), json!({"agent": "obeys", "mode": "full"}));
    // These fill the history, so the first turn is no part of it.
    for _ in 0..6 {
        daemon.send(&id, &print(24_000), "next");
    }
    daemon.wait(&id, "success");
    daemon.send(&id, &format!("echo up; {GATE}"), "now");
    let read = bytes_read(daemon.wait_for_output(&id, "up")["keeper_pid"].as_u64().unwrap());
    assert!(read < 2048 * KIB, "the keeper read {read} bytes");
}

#[test]
fn a_named_or_wrong_token_does_not_read_every_token_file() {
    const CALLS: u64 = 20;
    let mut daemon = Daemon::new("");
    let create = |n| daemon.machine.cli_ok(&["token", "create", &format!("bot{n}")]);
    let tokens: Vec<_> = (0..20).map(create).collect();
    let one_file = fs::metadata(daemon.path("home/tokens/bot0.json")).unwrap().len();
    restart(&mut daemon);
    for (token, status) in [(tokens[7].as_str(), 200), ("wrong", 401)] {
        let call = || assert_eq!(daemon.with_token(token).get("/v1/token").status, status);
        call();
        let read = growth(&daemon, bytes_read, || (0..CALLS).for_each(|_| call())) / CALLS;
        assert!(read < 5 * one_file, "each call read {read} bytes, and a file has {one_file}");
    }
}
