//! PATCH of a task, PUT of a conversation, and `when: steer`.

use serde_json::{Value, json};

use crate::{
    support::{Client, Daemon, PUPPET, Receiver, Reply, assert_has, id, pluck},
    tokens::token,
};

/// A second agent that takes words. Its answer is all that it was told.
const PARROT: &str = "[agents.parrot]\nprotocol = 'text'\ncommand = ['cat']\n";

fn point(client: &Client, key: &str, task: &str) -> Reply {
    let body = json!({"task_id": task}).to_string();
    client.call("PUT", &format!("/v1/conversations/{key}"), body.as_bytes())
}

fn say(client: &Client, key: &str, message: &str) -> String {
    let body = json!({"message": message, "agent": "puppet"});
    id(&client.post(&format!("/v1/conversations/{key}/messages"), &body).expect(202))
}

fn statuses(daemon: &Daemon, task: &str) -> Value {
    pluck(&daemon.events_of(task, "status"), "status")
}

#[test]
fn rights_change_within_the_turn() {
    let daemon = Daemon::new(PUPPET);
    let orders = "try make a; gate one; try make b; try rm c; gate two; try make d; result over";
    let task = daemon.puppet(orders, json!({"request_timeout": 0}));
    daemon.wait_until(&task, "a denial", |task| task["denied_count"] == 1);
    daemon.patch(&task, json!({"allow": ["make"]})).expect(200);
    daemon.open_gate("one");
    daemon.wait_until(&task, "another denial", |task| task["denied_count"] == 2);
    assert_eq!(daemon.patch(&task, json!({"mode": "read-only"})).expect(200)["mode"], "read-only");
    daemon.open_gate("two");
    daemon.wait(&task, "success");
    let outcomes = pluck(&daemon.events_of(&task, "tool_result"), "outcome");
    assert_eq!(outcomes, json!(["denied", "ok", "denied", "denied"]));
}

#[test]
fn a_new_model_holds_from_the_next_turn_and_through_a_crash() {
    let mut daemon = Daemon::new(PUPPET);
    let task =
        daemon.puppet("gate go; result $flags", json!({"model": "small", "keep_alive": "1h"}));
    daemon.wait_for_session(&task);
    daemon.send(&task, "result $flags", "next");
    daemon.patch(&task, json!({"model": "large", "mode": "edit"})).expect(200);
    daemon.crash_and_restart();
    daemon.open_gate("go");
    daemon.wait(&task, "idle");
    let flags = pluck(&daemon.events_of(&task, "turn_end"), "final");
    let has = |turn: usize, flag| flags[turn].as_str().unwrap().contains(flag);
    assert!(has(0, "--model=small") && has(1, "--model=large") && has(1, "--resume="), "{flags}");
    let [event] = daemon.events_of(&task, "settings").try_into().unwrap();
    assert_has(
        &event,
        json!({"model": "large", "mode": null, "why": "the token \"main\" asked for it"}),
    );

    daemon.patch(&task, json!({"model": ""})).refused(400, "invalid_value", "keeps the last");
    let before = daemon.stop(&task);
    let same = json!({"model": "large", "effort": "", "agent": "puppet"});
    assert_eq!(daemon.patch(&task, same).expect(200), before);
}

#[test]
fn another_agent_goes_on_with_the_history() {
    let (daemon, receiver) = (Daemon::new(&format!("{PARROT}{PUPPET}")), Receiver::new());
    let options = json!({"model": "small", "mode": "full", "webhook": receiver.hook()});
    let task = daemon.puppet("gate go; result plum", options);
    daemon.wait_for_session(&task);
    daemon.send(&task, "which fruit?", "next");
    let changed = daemon.patch(&task, json!({"agent": "parrot"})).expect(200);
    assert_has(&changed, json!({"agent": "parrot", "model": null, "session_id": null}));
    daemon.open_gate("go");
    let told = daemon.wait(&task, "success")["final"].as_str().unwrap().to_owned();
    assert!(told.contains("<assistant>\nplum") && told.ends_with("which fruit?"), "{told}");
    assert_eq!(
        statuses(&daemon, &task),
        json!(["queued", "running", "queued", "running", "success"])
    );

    // The first agent's own session knows nothing of the second's turn.
    assert_eq!(daemon.patch(&task, json!({"agent": "puppet"})).expect(200)["status"], "success");
    daemon.send(&task, "result $flags", "now");
    assert!(!daemon.wait(&task, "success")["final"].as_str().unwrap().contains("--resume"));
    assert!(daemon.read(&format!("project/heard.{task}")).contains("which fruit?"));
}

#[test]
fn a_queued_task_starts_with_its_new_agent() {
    let daemon = Daemon::new(&format!("{PARROT}{PUPPET}max_running = 1"));
    let first = daemon.puppet("gate go", json!({}));
    let task = daemon.puppet("hello", json!({"mode": "full"}));
    daemon.patch(&task, json!({"agent": "parrot"})).expect(200);
    assert_eq!(daemon.wait(&task, "success")["final"], "hello");
    daemon.stop(&first);
}

#[test]
fn a_change_that_cannot_hold_changes_nothing() {
    let daemon = Daemon::new(&format!("{PARROT}{PUPPET}"));
    let limits = ["bot", "--max-mode", "edit", "--no-answer", "--agent", "puppet"];
    let bot = token(&daemon, &limits);
    let task = id(&bot.start(&json!({"prompt": "result done", "instructions": "be brief"})));
    let before = daemon.wait(&task, "success");
    let wrong = [
        (&bot, json!({"mode": "full"}), 403, "forbidden", "`mode`"),
        (&bot, json!({"allow": ["rm"]}), 403, "forbidden", "`allow`"),
        (&bot, json!({"allow_tools": ["*"]}), 403, "forbidden", "`allow_tools`"),
        (&bot, json!({"agent": "parrot"}), 403, "forbidden", "`agent`"),
        (&bot, json!({"owner": "main"}), 403, "forbidden", "main token"),
        (&daemon, json!({"owner": "nobody"}), 400, "invalid_value", "is no token"),
        (&daemon, json!({"agent": "shell"}), 400, "unsupported", "as code"),
        (&daemon, json!({"agent": "none"}), 400, "unknown_agent", "none"),
        (&daemon, json!({"agent": "parrot"}), 400, "unsupported", "`mode` edit"),
        (&daemon, json!({"agent": "parrot", "mode": "full"}), 400, "unsupported", "`instructions`"),
        (&daemon, json!({"model": "--help", "mode": "ask"}), 400, "invalid_value", "`model`"),
        (&daemon, json!({"cwd": "/"}), 400, "unknown_field", "cwd"),
    ];
    for (client, patch, status, code, words) in wrong {
        client.patch(&task, patch).refused(status, code, words);
    }
    assert_eq!(daemon.status(&task), before);
}

#[test]
fn a_task_is_handed_over_without_its_key() {
    let mut daemon = Daemon::new(PUPPET);
    let [old, new] = ["old", "new"].map(|name| token(&daemon, &[name]));
    let keyed = old.with_header("idempotency-key", "k");
    let (task, own) = (say(&keyed, "c", "result one"), say(&new, "c", "result two"));
    assert_eq!(daemon.patch(&task, json!({"owner": "new"})).expect(200)["owner"], "new");
    let again = keyed
        .post("/v1/conversations/c/messages", &json!({"message": "result one", "agent": "puppet"}));
    again.refused(409, "key_reused", "new owner");
    daemon.wait(&task, "success");
    daemon.crash_and_restart();
    let [old, new] = [old, new].map(|client| daemon.with_token(&client.token));
    for path in [&format!("/v1/tasks/{task}"), "/v1/conversations/c"] {
        assert_eq!(old.get(path).status, 404);
    }
    assert_eq!(new.status(&task)["final"], "one");
    assert_eq!(new.get("/v1/conversations/c").json()["task_id"], own);
}

#[test]
fn a_key_is_pointed_at_another_task() {
    let mut daemon = Daemon::new(PUPPET);
    let first = say(&daemon, "c", "gate never");
    let second = daemon.puppet("result two", json!({}));
    daemon.wait_for_session(&first);
    for _ in 0..2 {
        assert_eq!(point(&daemon, "c", &second[..8]).expect(200)["conversation"], "c");
    }
    assert_eq!(say(&daemon, "c", "result more"), second);
    daemon.crash_and_restart();
    assert_eq!(daemon.get("/v1/conversations/c").json()["task_id"], second);
    assert_eq!(daemon.status(&first)["status"], "running");
    point(&daemon, "c", &first).expect(200);
    point(&daemon, "d", &first).expect(200);
    assert_eq!(daemon.get("/v1/conversations/c").status, 404, "a task has one key");
    daemon.delete("/v1/conversations/d");
    assert_eq!(daemon.status(&first)["status"], "stopped");

    let bot = token(&daemon, &["bot"]);
    let theirs = say(&bot, "c", "result three");
    point(&bot, "c", &first).refused(404, "not_found", "no task");
    point(&daemon, "c", &theirs).refused(409, "wrong_state", "`owner`");
    assert_eq!(bot.get("/v1/conversations/c").json()["task_id"], theirs);
}

#[test]
fn a_steer_joins_the_turn_but_leaves_a_request_open() {
    let daemon = Daemon::new(PUPPET);
    let task = daemon.puppet("question Which; result over", json!({}));
    daemon.wait(&task, "waiting");
    assert_eq!(daemon.send(&task, "be quick", "steer")["delivery"], "steered");
    assert_eq!(daemon.wait(&task, "waiting")["requests"][0]["summary"], "Which");
    daemon.stop(&task);

    let script = daemon.shell("touch /x", json!({"mode": "ask"}));
    daemon.wait(&script, "waiting");
    assert_eq!(daemon.send(&script, "true", "steer")["delivery"], "queued");
    assert_eq!(daemon.wait(&script, "waiting")["denied_count"], 0);
}
