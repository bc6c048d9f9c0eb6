//! Approvals and questions, from the agent through the policy to the caller and back.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Daemon, PUPPET, assert_has, pluck, signal};

fn daemon() -> Daemon {
    Daemon::new(&format!("[policy]\nallow = ['cargo test']\ndeny = ['git push']\n{PUPPET}"))
}

#[test]
fn the_policy_answers_what_it_can_and_tells_the_agent_why() {
    let daemon = daemon();
    let id = daemon.puppet(
        "try git status; try cargo test -q; try make; try git push; result done",
        json!({"allow": ["make"]}),
    );
    assert_has(&daemon.wait(&id, "success"), json!({"denied_count": 1, "final": "done"}));
    assert_eq!(
        pluck(&daemon.events_of(&id, "tool_result"), "outcome"),
        json!(["ok", "ok", "ok", "denied"])
    );
    assert_has(&daemon.events_of(&id, "answer")[0], json!({"by": "policy", "decision": "deny"}));
    assert!(daemon.read("project/replies").contains("Denied by policy"));
}

#[test]
fn an_approval_waits_for_the_caller_and_can_be_remembered() {
    let daemon = daemon();
    let id =
        daemon.puppet("try npm install; try npm install; try npm publish; result done", json!({}));
    let task = daemon.wait(&id, "waiting");
    assert_eq!(task["activity"], "Waiting for approval: npm install");
    assert_has(
        &task["requests"][0],
        json!({"request_id": 1, "kind": "approval", "tool": "shell", "detail": "npm install"}),
    );
    assert_eq!(
        daemon.get(&format!("/v1/tasks/{id}?wait=50ms&until=done")).expect(200)["status"],
        "waiting"
    );
    daemon.answer(&id, 2, &json!({"decision": "allow"})).refused(404, "not_found", "no request 2");
    daemon.answer(&id, 1, &json!({"answer": "yes"})).refused(400, "invalid_value", "`decision`");

    let allow = json!({"decision": "allow", "remember": true, "actor": "chat:7"});
    daemon.answer(&id, 1, &allow).expect(200);
    assert_has(
        &daemon.wait(&id, "waiting")["requests"][0],
        json!({"request_id": 2, "detail": "npm publish"}),
    );
    daemon.answer(&id, 1, &allow).expect(200);
    let conflict = daemon.answer(&id, 1, &json!({"decision": "deny"})).refused(
        409,
        "already_answered",
        "allow",
    );
    assert_has(&conflict["answer"], json!({"decision": "allow", "actor": "chat:7", "by": "main"}));

    assert_eq!(daemon.send(&id, "yes, go ahead", "now")["delivery"], "answered");
    assert_eq!(daemon.wait(&id, "success")["denied_count"], 1);
    assert!(daemon.read("project/replies").lines().last().unwrap().contains("yes, go ahead"));
}

#[test]
fn of_two_answers_at_once_exactly_one_stands() {
    let daemon = daemon();
    let id = daemon.puppet("try make; result done", json!({}));
    daemon.wait(&id, "waiting");
    let mut statuses = std::thread::scope(|threads| {
        let (client, id) = (&daemon.client, &id);
        let answer = |decision| {
            threads.spawn(move || client.answer(id, 1, &json!({"decision": decision})).status)
        };
        ["allow", "deny"].map(answer).map(|thread| thread.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409]);
}

#[test]
fn a_question_takes_an_answer_or_a_message() {
    let daemon = daemon();
    let id = daemon.puppet("question Colour; question Shade; result done", json!({}));
    assert_has(
        &daemon.wait(&id, "waiting")["requests"][0],
        json!({"kind": "question", "options": ["Red", "Blue"]}),
    );
    daemon.answer(&id, 1, &json!({"answer": "Blue"})).expect(200);
    daemon.wait(&id, "waiting");
    daemon.send(&id, "Navy", "now");
    daemon.wait(&id, "success");
    let replies = daemon.read("project/replies");
    assert!(
        replies.contains(r#""Colour":"Blue""#) && replies.contains(r#""Shade":"Navy""#),
        "{replies}"
    );
}

#[test]
fn an_unanswered_request_expires_to_a_denial() {
    let daemon = daemon();
    for patience in [0.0, 0.2] {
        let id = daemon.puppet("try make; result", json!({"request_timeout": patience}));
        let task = daemon.get(&format!("/v1/tasks/{id}?wait=1m&until=done")).expect(200);
        assert_has(&task, json!({"status": "error", "reason": "denied", "denied_count": 1}));
        assert_eq!(daemon.events_of(&id, "answer")[0]["by"], "timeout");
    }
}

#[test]
fn stop_withdraws_a_request() {
    let daemon = daemon();
    let id = daemon.puppet("try make", json!({}));
    daemon.wait(&id, "waiting");
    assert_has(&daemon.stop(&id), json!({"status": "stopped", "requests": [], "denied_count": 0}));
    daemon.answer(&id, 1, &json!({"decision": "allow"})).refused(
        409,
        "already_answered",
        "withdrawn",
    );
}

#[test]
fn a_script_is_judged_before_it_runs() {
    let daemon = daemon();
    daemon.wait(&daemon.shell("ls | wc -l", json!({"mode": "read-only"})), "success");
    for (script, mode) in [
        ("touch made", "read-only"),
        ("touch made; git push", "full"),
        ("touch made; cat $SUBAGENTD_HOME/token", "full"),
    ] {
        let task = daemon.wait(&daemon.shell(script, json!({"mode": mode})), "error");
        assert_has(&task, json!({"reason": "denied", "exit_code": null}));
    }
    let id = daemon.shell("touch made", json!({"mode": "ask"}));
    assert_eq!(daemon.wait(&id, "waiting")["pid"], json!(null));
    assert!(!daemon.path("project/made").exists());
    daemon.answer(&id, 1, &json!({"decision": "allow"})).expect(200);
    daemon.wait(&id, "success");
    assert!(daemon.path("project/made").exists());
}

#[test]
fn a_second_answer_is_refused_even_before_the_keeper_has_read_the_first() {
    let daemon = daemon();
    let id = daemon.puppet("try make; result done", json!({}));
    let keeper = daemon.wait(&id, "waiting")["keeper_pid"].as_u64().unwrap();
    signal(keeper, Signal::SIGSTOP);
    let statuses = ["allow", "deny"]
        .map(|decision| daemon.answer(&id, 1, &json!({"decision": decision})).status);
    signal(keeper, Signal::SIGCONT);
    assert_eq!(statuses, [200, 409]);
}

#[test]
fn a_task_that_is_sent_into_anothers_workspace_may_work_there_and_no_further() {
    let daemon = daemon();
    let first = daemon.wait(&daemon.shell("echo hi > note", json!({"cwd": null})), "success");
    let run = |script, status| {
        daemon
            .wait(&daemon.shell(script, json!({"cwd": first["cwd"], "mode": "read-only"})), status)
    };
    assert_eq!(run("cat note", "success")["final"], "hi\n");
    assert_eq!(run("cat ../prompt.txt", "error")["reason"], "denied");
}
