//! Webhooks: their order, their retries and their independence. `tests/python` checks signatures.

use serde_json::{Value, json};

use crate::support::{Daemon, GATE, PUPPET, Receiver, until};

/// Answers the next call with `status`. Returns its `webhook-id` and body.
fn answer(endpoint: &Receiver, status: u16) -> (String, Value) {
    let attempt = endpoint.take();
    (attempt.id.clone(), attempt.answer_with(status, "location: /elsewhere\r\n"))
}

#[test]
fn webhooks_come_in_order_and_a_failed_one_again_with_the_same_id_after_a_restart() {
    let (mut daemon, endpoint) = (Daemon::new(PUPPET), Receiver::new());
    let id = daemon.puppet("try vim; try make; result done", json!({"webhook": endpoint.hook()}));
    let (first, request) = answer(&endpoint, 307);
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
    while endpoint.try_take().is_some() {}
    daemon.launch();
    assert_eq!(answer(&endpoint, 200).0, first);
    assert_eq!(answer(&endpoint, 200).1["data"]["event"]["final"], "done");
    assert_eq!(answer(&endpoint, 204).1["type"], "task.finished");
    until("the outbox to empty", || !daemon.path("home/outbox").join(&id).exists());
    assert_eq!(daemon.status(&id)["warnings"], json!([]));

    daemon.send(&id, "result again", "now");
    assert_eq!(answer(&endpoint, 200).1["data"]["event"]["final"], "again");
}

#[test]
fn a_dead_endpoint_delays_no_other_and_progress_is_never_retried() {
    let (daemon, dead, alive) = (Daemon::new(""), Receiver::new(), Receiver::new());
    daemon.wait(&daemon.shell("true", json!({"webhook": dead.hook()})), "success");
    let mut hook = alive.hook();
    hook["progress"] = json!("10ms");
    daemon.shell(&format!("echo one; {GATE}"), json!({"webhook": hook}));
    let refused: Vec<_> = std::iter::repeat_with(|| answer(&alive, 500))
        .take_while(|(_, body)| body["data"]["event"]["text"] != "one\n")
        .collect();
    assert!(refused.iter().all(|(_, body)| body["type"] == "task.progress"));
    daemon.open_gate("go");
    assert_eq!(answer(&alive, 200).1["type"], "task.turn_end");
}

#[test]
fn a_conversations_new_webhook_gets_what_the_old_one_refused() {
    let (daemon, old, new) = (Daemon::new(""), Receiver::new(), Receiver::new());
    let say = |script, hook| {
        daemon
            .post(
                "/v1/conversations/c/messages",
                &json!({"agent": "shell", "message": script, "webhook": hook}),
            )
            .expect(202)
    };
    say("echo one", old.hook());
    let (refused, _) = answer(&old, 500);
    drop(old);
    say("echo two", new.hook());
    assert_eq!(answer(&new, 200).0, refused);
}
