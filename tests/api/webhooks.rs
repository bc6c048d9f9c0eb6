//! Webhooks: their order, their retries and their independence. `tests/python` checks signatures.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use serde_json::{Value, json};

use crate::support::{Daemon, GATE, PUPPET, eventually, until};

/// An endpoint that answers only when the test does.
pub struct Endpoint(TcpListener);

impl Endpoint {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn hook(&self) -> Value {
        json!({"url": format!("http://{}/hook", self.0.local_addr().unwrap())})
    }

    /// Answers the next call with `status`. Returns its `webhook-id` and body.
    pub fn take(&self, status: u16) -> (String, Value) {
        let (mut stream, _) = eventually("a webhook", || self.0.accept().ok());
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> = reader
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let header =
            |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
        assert!(head[0].starts_with("POST /hook "));
        let mut body = vec![0; header("content-length: ").parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        write!(stream, "HTTP/1.1 {status} X\r\nlocation: /elsewhere\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        (header("webhook-id: "), serde_json::from_slice(&body).unwrap())
    }
}

#[test]
fn webhooks_come_in_order_and_a_failed_one_again_with_the_same_id_after_a_restart() {
    let (mut daemon, endpoint) = (Daemon::new(PUPPET), Endpoint::new());
    let id = daemon.puppet("try vim; try make; result done", json!({"webhook": endpoint.hook()}));
    let (first, request) = endpoint.take(307);
    assert_eq!(
        (&request["type"], &request["data"]["event"]["detail"]),
        (&json!("task.request"), &json!("make"))
    );
    daemon.wait_until(&id, "the failure to show", |task| {
        task["warnings"].to_string().contains("307")
    });
    daemon.answer(&id, 2, &json!({"decision": "allow"})).expect(200);
    daemon.wait(&id, "success");

    daemon.end(nix::sys::signal::Signal::SIGKILL);
    while endpoint.0.accept().is_ok() {}
    daemon.launch();
    assert_eq!(endpoint.take(200).0, first);
    assert_eq!(endpoint.take(200).1["data"]["event"]["final"], "done");
    assert_eq!(endpoint.take(204).1["type"], "task.finished");
    until("the outbox to empty", || !daemon.path("home/outbox").join(&id).exists());
    assert_eq!(daemon.status(&id)["warnings"], json!([]));

    daemon.send(&id, "result again", "now");
    assert_eq!(endpoint.take(200).1["data"]["event"]["final"], "again");
}

#[test]
fn a_dead_endpoint_delays_no_other_and_progress_is_never_retried() {
    let (daemon, dead, alive) = (Daemon::new(""), Endpoint::new(), Endpoint::new());
    daemon.wait(&daemon.shell("true", json!({"webhook": dead.hook()})), "success");
    let mut hook = alive.hook();
    hook["progress"] = json!("10ms");
    daemon.shell(&format!("echo one; {GATE}"), json!({"webhook": hook}));
    let refused: Vec<_> = std::iter::repeat_with(|| alive.take(500))
        .take_while(|(_, body)| body["data"]["event"]["text"] != "one\n")
        .collect();
    assert!(refused.iter().all(|(_, body)| body["type"] == "task.progress"));
    daemon.open_gate("go");
    assert_eq!(alive.take(200).1["type"], "task.turn_end");
}

#[test]
fn a_conversations_new_webhook_gets_what_the_old_one_refused() {
    let (daemon, old, new) = (Daemon::new(""), Endpoint::new(), Endpoint::new());
    let say = |script, hook| {
        daemon
            .post(
                "/v1/conversations/c/messages",
                &json!({"agent": "shell", "message": script, "webhook": hook}),
            )
            .expect(202)
    };
    say("echo one", old.hook());
    let (refused, _) = old.take(500);
    drop(old);
    say("echo two", new.hook());
    assert_eq!(new.take(200).0, refused);
}
