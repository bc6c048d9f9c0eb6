//! Receivers that hang, are slow, or ask to be left alone.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::support::{Attempt, Daemon, Receiver, until, wait_until_asleep, within};

/// A daemon in which [`owe_a_webhook`] needs no process.
fn occupied() -> Daemon {
    let daemon = Daemon::new("max_running = 1");
    daemon.occupy();
    daemon
}

/// A task that is stopped in the queue, and so owes only `task.finished`.
fn owe_a_webhook(daemon: &Daemon, receiver: &Receiver) -> String {
    let id = daemon.shell("true", json!({"cwd": "~", "webhook": receiver.hook()}));
    daemon.stop(&id);
    id
}

/// Each receiver is owed `each` webhooks and answers none at first. Then all of them must come.
fn assert_in_flight(receivers: usize, each: usize, most: usize) {
    let daemon = occupied();
    let receivers: Vec<_> = (0..receivers).map(|_| Receiver::new()).collect();
    for receiver in &receivers {
        (0..each).for_each(|_| drop(owe_a_webhook(&daemon, receiver)));
    }
    let arrived = || -> Vec<Attempt> {
        receivers.iter().flat_map(|receiver| std::iter::from_fn(|| receiver.try_take())).collect()
    };
    wait_until_asleep(daemon.pid());
    let mut held = arrived();
    assert!((1..=most).contains(&held.len()), "{} are in flight", held.len());

    let mut ids = std::collections::BTreeSet::new();
    until("every webhook", || {
        for attempt in held.drain(..).chain(arrived()) {
            ids.insert(attempt.id.clone());
            attempt.answer(200);
        }
        ids.len() == receivers.len() * each
    });
}

#[test]
fn at_most_16_attempts_are_in_flight_to_one_origin() {
    assert_in_flight(1, 24, 16);
}

#[test]
fn at_most_64_attempts_are_in_flight_in_all() {
    assert_in_flight(6, 13, 64);
}

#[test]
fn an_origin_that_hangs_leaves_room_for_the_others() {
    let (daemon, dead, alive) = (occupied(), Receiver::new(), Receiver::new());
    let first = owe_a_webhook(&daemon, &dead);
    (0..70).for_each(|_| drop(owe_a_webhook(&daemon, &dead)));
    owe_a_webhook(&daemon, &alive);
    assert_eq!(alive.take().answer(200)["type"], "task.finished");
    // It did not have to wait until an attempt had timed out.
    assert_eq!(daemon.status(&first)["warnings"], json!([]));
}

#[test]
fn a_receiver_that_takes_13_seconds_gets_the_event_once() {
    let (daemon, receiver) = (occupied(), Receiver::new());
    let id = owe_a_webhook(&daemon, &receiver);
    let slow = receiver.take();
    assert!(within(Duration::from_secs(13), || receiver.try_take()).is_none(), "it came again");
    slow.answer(200);
    until("the outbox to empty", || !daemon.path("home/outbox").join(&id).exists());
    assert!(receiver.try_take().is_none());
}

#[test]
fn retry_after_is_heeded() {
    let (daemon, receiver) = (occupied(), Receiver::new());
    owe_a_webhook(&daemon, &receiver);
    let first = receiver.take();
    let (id, refused) = (first.id.clone(), Instant::now());
    first.answer_with(429, "retry-after: 3\r\n");
    let second = receiver.take();
    assert!(refused.elapsed() >= Duration::from_secs(3), "it came after {:?}", refused.elapsed());
    assert_eq!(second.id, id);
    second.answer(200);
}

#[test]
fn a_410_ends_the_tasks_webhooks_with_a_warning() {
    let (mut daemon, receiver) = (Daemon::new(""), Receiver::new());
    let id = daemon.shell("true", json!({"webhook": receiver.hook()}));
    assert_eq!(receiver.take().answer(410)["type"], "task.turn_end");
    let assert_nothing_comes = |daemon: &Daemon| {
        daemon.wait(&id, "success");
        until("the outbox to empty", || {
            assert!(receiver.try_take().is_none(), "another webhook came");
            !daemon.path("home/outbox").join(&id).exists()
        });
    };
    assert_nothing_comes(&daemon);
    daemon.wait_until(&id, "the warning", |task| task["warnings"].to_string().contains("410"));

    daemon.crash_and_restart();
    daemon.send(&id, "true", "now");
    assert_nothing_comes(&daemon);
    assert!(daemon.status(&id)["warnings"].to_string().contains("410"));
}

#[test]
fn a_webhook_is_still_retried_on_its_second_day() {
    let (mut daemon, receiver) = (occupied(), Receiver::new());
    let id = owe_a_webhook(&daemon, &receiver);
    let unanswered = receiver.take();
    daemon.end(SIGKILL);
    drop(unanswered);
    let then = humantime::format_rfc3339_micros(SystemTime::now() - Duration::from_hours(36));
    let age = |line: &str| {
        let mut event: Value = serde_json::from_str(line).unwrap();
        event["time"] = json!(then.to_string());
        format!("{event}\n")
    };
    let events = daemon.file(&id, "events.jsonl");
    let aged: String = fs::read_to_string(&events).unwrap().lines().map(age).collect();
    fs::write(events, aged).unwrap();

    daemon.launch();
    receiver.take().answer(500);
    let task = daemon.wait_until(&id, "the failure to show", |task| task["warnings"] != json!([]));
    assert!(task["warnings"].to_string().contains("will be retried"), "{}", task["warnings"]);
}

#[test]
fn a_new_url_does_not_wait_out_the_old_ones_retry_after() {
    let (daemon, old, new) = (Daemon::new(""), Receiver::new(), Receiver::new());
    let say = |receiver: &Receiver| {
        let body = json!({"agent": "shell", "message": "true", "webhook": receiver.hook()});
        daemon.post("/v1/conversations/chat/messages?wait=1m", &body).expect(202);
    };
    say(&old);
    old.take().answer_with(429, "retry-after: 3600\r\n");
    say(&new);
    new.take().answer(200);
}
