//! Named tokens and CORS.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::support::{Client, Daemon, PUPPET, id};

pub fn token(daemon: &Daemon, arguments: &[&str]) -> Client {
    daemon.with_token(&daemon.machine.cli_ok(&[&["token", "create"], arguments].concat()))
}

#[test]
fn a_named_token_is_stored_hashed_and_revoked_at_once() {
    let daemon = Daemon::new("");
    let bot = token(&daemon, &["bot", "--max-mode", "edit"]);
    assert_eq!(bot.get("/v1/token").expect(200)["max_mode"], "edit");
    assert!(!daemon.read("home/tokens/bot.json").contains(&bot.token));
    assert!(daemon.machine.cli_ok(&["token", "list"]).contains("--max-mode edit"));
    for name in ["bot", "main", "policy", "../x"] {
        assert!(!daemon.machine.cli(&["token", "create", name]).status.success(), "{name}");
    }
    let task = id(&bot.start(&json!({"agent": "shell", "prompt": "touch /x"})));
    daemon.wait(&task, "waiting");
    let stream = bot.stream(&format!("/v1/tasks/{task}/events?after=99"));
    daemon.machine.cli_ok(&["token", "revoke", "bot"]);
    bot.get("/v1/tasks").refused(401, "unauthorized", "not valid");
    daemon.stop(&task);
    assert_eq!(stream.count(), 0);
}

#[test]
fn a_token_sees_only_its_own_tasks_conversations_and_keys() {
    let daemon = Daemon::new("");
    let [ours, theirs] =
        ["ours", "theirs"].map(|name| token(&daemon, &[name]).with_header("idempotency-key", "k"));
    let mut heard = ours.stream("/v1/events");
    let say = |client: &Client| {
        id(&client
            .post("/v1/conversations/c/messages", &json!({"agent": "shell", "message": "true"}))
            .expect(202))
    };
    let (other, own) = (say(&theirs), say(&ours));
    assert_ne!(own, other);
    assert_eq!(heard.next().unwrap().1["task_id"], own);
    assert_eq!(ours.get("/v1/conversations/c").json()["task_id"], own);
    assert_eq!(
        [&ours, &daemon.client]
            .map(|client| client.get("/v1/tasks").json()["tasks"].as_array().unwrap().len()),
        [1, 2]
    );
    for route in ["", "/events", "/stdout", "/final", "/files/prompt.txt", "/diff"] {
        ours.get(&format!("/v1/tasks/{other}{route}")).refused(404, "not_found", "no task");
    }
    ours.post(&format!("/v1/tasks/{other}/stop"), &json!({})).refused(404, "not_found", "no task");
    daemon.wait(&other, "success");
    ours.post("/v1/prune", &json!({"keep": 0})).expect(200);
    daemon.status(&other);
}

#[test]
fn a_read_only_token_sees_everything_changes_nothing_and_alone_may_be_in_a_url() {
    let daemon = Daemon::new("");
    let viewer = token(&daemon, &["viewer", "--read-only"]);
    let task = id(&daemon
        .post(
            "/v1/conversations/c/messages",
            &json!({"agent": "shell", "message": "touch x", "mode": "ask"}),
        )
        .expect(202));
    viewer.wait(&task, "waiting");
    let calls = [
        ("/v1/tasks".to_owned(), json!({"agent": "shell", "prompt": "true"})),
        (format!("/v1/tasks/{task}/send"), json!({"message": "x"})),
        (format!("/v1/tasks/{task}/stop"), json!({})),
        (format!("/v1/tasks/{task}/requests/1"), json!({"decision": "allow"})),
        ("/v1/conversations/c/messages".to_owned(), json!({"message": "x"})),
        ("/v1/conversations/c/stop".to_owned(), json!({})),
        ("/v1/prune".to_owned(), json!({"keep": 0})),
    ];
    for (path, body) in calls {
        viewer.post(&path, &body).refused(403, "forbidden", "read-only");
    }
    for path in [&format!("/v1/tasks/{task}"), "/v1/conversations/c"] {
        viewer.delete(path).refused(403, "forbidden", "read-only");
    }
    let in_url =
        |token: &str| daemon.with_token("").get(&format!("/v1/tasks?access_token={token}"));
    in_url(&viewer.token).expect(200);
    in_url(&daemon.token).refused(401, "unauthorized", "only a read-only token");
}

#[test]
fn limits_hold_on_start_and_on_resume_with_links_resolved() {
    let daemon = Daemon::new(PUPPET);
    let limits = [
        "bot",
        "--root",
        ".",
        "--agent",
        "shell",
        "--max-mode",
        "edit",
        "--no-answer",
        "--webhook",
        "http://127.0.0.1:9/hooks",
    ];
    let bot = token(&daemon, &limits);
    let inside = daemon.path("project/inside");
    fs::create_dir(&inside).unwrap();
    symlink(daemon.path("user"), daemon.path("project/link")).unwrap();
    let start = |field: &str, value| {
        let mut body = json!({"agent": "shell", "prompt": "ls", "cwd": inside});
        body[field] = value;
        bot.post("/v1/tasks?wait=1m", &body)
    };
    start("cwd", json!(daemon.path("project/link"))).refused(403, "forbidden", "`cwd`");
    start("agent", json!("puppet")).refused(403, "forbidden", "`agent`");
    start("mode", json!("full")).refused(403, "forbidden", "`mode`");
    start("allow", json!(["rm"])).refused(403, "forbidden", "`allow`");
    for url in [
        "http://127.0.0.1:9/hooks/../admin",
        "http://127.0.0.1:9/hooksx",
        "http://127.0.0.1:99/hooks",
    ] {
        start("webhook", json!({"url": url})).refused(403, "forbidden", "`webhook`");
    }

    let asking = id(&start("prompt", json!("make")).expect(202));
    bot.answer(&asking, 1, &json!({"decision": "allow"})).refused(
        403,
        "forbidden",
        "may not answer",
    );
    assert_eq!(bot.send(&asking, "ls", "now")["delivery"], "queued");
    bot.stop(&asking);
    fs::remove_dir(&inside).unwrap();
    symlink(daemon.path("user"), &inside).unwrap();
    bot.post(&format!("/v1/tasks/{asking}/send"), &json!({"message": "ls"})).refused(
        403,
        "forbidden",
        "`cwd`",
    );
}

#[test]
fn cors_admits_listed_origins_only_and_covers_errors() {
    let daemon = Daemon::new("cors_origins = ['http://localhost:5173']");
    let from = |origin| daemon.with_token("").with_header("origin", origin);
    let refused = from("http://localhost:5173").get("/v1/tasks");
    assert_eq!(
        (refused.status, refused.header("access-control-allow-origin")),
        (401, "http://localhost:5173")
    );
    let preflight = from("http://localhost:5173")
        .with_header("access-control-request-method", "POST")
        .call("OPTIONS", "/v1/tasks", b"");
    assert!(preflight.header("access-control-allow-headers").contains("idempotency-key"));
    assert_eq!(
        from("http://localhost:9999").get("/healthz").header("access-control-allow-origin"),
        ""
    );
}

#[test]
fn a_new_token_of_the_same_name_ends_the_old_ones_streams_and_is_held_to_its_own_limits() {
    let daemon = Daemon::new("");
    let old = token(&daemon, &["bot"]);
    let task = id(&old.start(
        &json!({"agent": "shell", "prompt": "make", "mode": "ask", "allow": ["cargo test"]}),
    ));
    old.wait(&task, "waiting");
    let stream = old.stream("/v1/events");
    let rotate = |limits: &[&str]| {
        daemon.machine.cli_ok(&["token", "revoke", "bot"]);
        token(&daemon, &[&["bot"], limits].concat())
    };
    rotate(&["--max-mode", "read-only"]).answer(&task, 1, &json!({"decision": "allow"})).refused(
        403,
        "forbidden",
        "`mode`",
    );
    let new = rotate(&["--no-answer"]);
    new.stop(&task);
    new.post(&format!("/v1/tasks/{task}/send"), &json!({"message": "cargo test"})).refused(
        403,
        "forbidden",
        "`allow`",
    );
    assert!(stream.into_iter().all(|(_, task)| task["status"] != "stopped"));
}
