//! Going on in a session of the CLI's own, and that it never has two writers.

use std::{process::Stdio, thread};

use serde_json::{Value, json};

use crate::{
    support::{Client, Daemon, PUPPET, Reply, assert_has, id, store_session},
    tokens::token,
};

fn adopt(daemon: &Daemon, client: &Client, session: Value, orders: &str) -> Reply {
    let cwd = daemon.path("project");
    client.post(
        "/v1/tasks",
        &json!({"agent": "puppet", "prompt": orders, "session": session, "cwd": cwd}),
    )
}

#[test]
fn of_many_that_adopt_a_session_one_writes_at_a_time() {
    let mut daemon = Daemon::new(PUPPET);
    let at_once = |_| adopt(&daemon, &daemon, json!({"id": "mine"}), "gate go; result one");
    let replies: Vec<_> = thread::scope(|scope| {
        let calls: Vec<_> = (0..8).map(|n| scope.spawn(move || at_once(n))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    let (won, lost): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 202);
    assert_eq!(won.len(), 1);
    let first = id(&won[0].json());
    lost.iter().for_each(|reply| drop(reply.refused(409, "session_busy", &first)));

    let fork =
        id(&adopt(&daemon, &daemon, json!({"id": "mine", "fork": true}), "result copy")
            .expect(202));
    assert_eq!(daemon.wait(&fork, "success")["session_id"], "copy-of-mine");
    daemon.send(&fork, "result again", "now");
    assert_eq!(daemon.wait(&fork, "success")["session_id"], "copy-of-mine", "it is copied once");

    daemon.open_gate("go");
    assert_eq!(daemon.wait(&first, "success")["session_id"], "mine");
    let second = id(&adopt(&daemon, &daemon, json!({"id": "mine"}), "gate never").expect(202));
    daemon.crash_and_restart();
    let send = daemon.post(&format!("/v1/tasks/{first}/send"), &json!({"message": "result two"}));
    send.refused(409, "session_busy", &second);
    daemon.stop(&second);
    daemon.send(&first, "result two", "now");
    assert_eq!(daemon.wait(&first, "success")["final"], "two");
}

#[test]
fn a_session_that_the_cli_lacks_is_not_replaced_by_an_empty_one() {
    let daemon = Daemon::new(PUPPET);
    daemon.open_gate("forget");
    let task = id(&adopt(&daemon, &daemon, json!({"id": "typo"}), "result done").expect(202));
    let failed = daemon.wait(&task, "error");
    assert_has(&failed, json!({"reason": "spawn", "session_id": null}));
    assert!(failed["error"]["message"].as_str().unwrap().contains("session typo"), "{failed:#}");
}

#[test]
fn a_token_reaches_only_its_own_sessions_and_those_of_its_directories() {
    let daemon = Daemon::new(PUPPET);
    let bot = token(&daemon, &["bot", "--root", daemon.path("project").to_str().unwrap()]);
    let mains = id(&adopt(&daemon, &daemon, json!({"id": "private"}), "result done").expect(202));
    daemon.wait(&mains, "success");
    for session in [json!({"id": "private", "fork": true}), json!({"id": "elsewhere"})] {
        adopt(&daemon, &bot, session, "result done").refused(403, "forbidden", "`session`");
    }
    let home = daemon.path("user");
    for list in ["sessions", "models"] {
        let path = format!("/v1/agents/puppet/{list}?cwd={}", home.display());
        bot.get(&path).refused(403, "forbidden", "`cwd`");
    }
    let own = id(&adopt(&daemon, &bot, Value::Null, "result done").expect(202));
    let session = daemon.wait(&own, "success")["session_id"].clone();
    adopt(&daemon, &bot, json!({"id": session}), "result done").expect(202);
    bot.post(&format!("/v1/tasks/{own}/attach"), &json!({"pid": 1})).refused(
        403,
        "forbidden",
        "main",
    );
}

#[test]
fn a_session_stays_its_owners_when_the_task_has_left_it() {
    let daemon = Daemon::new(&format!("{PUPPET}{}", PUPPET.replace("s.puppet]", "s.other]")));
    let (bot, session) = (token(&daemon, &["bot"]), store_session(&daemon.machine, "Hush"));
    let path = format!("/v1/agents/puppet/sessions?cwd={}", daemon.path("project").display());
    assert_eq!(bot.get(&path).expect(200)["sessions"][0]["id"], session);

    let task = id(&adopt(&daemon, &daemon, json!({"id": session}), "result done").expect(202));
    daemon.wait(&task, "success");
    let changed = daemon.patch(&task, json!({"agent": "other"})).expect(200);
    assert!(changed["warnings"][0].as_str().unwrap().contains("only this task's own turns"));
    assert_eq!(bot.get(&path).expect(200)["sessions"], json!([]));
    adopt(&daemon, &bot, json!({"id": session}), "result").refused(403, "forbidden", "`session`");
}

#[test]
fn a_session_that_brings_servers_takes_the_right_to_them() {
    let daemon = Daemon::new("agents.goose.command = ['false']");
    let bot = token(&daemon, &["bot", "--max-mode", "edit"]);
    let start = json!({"agent": "goose", "prompt": "go on", "session": {"id": "20260101_1"}});
    bot.post("/v1/tasks", &start).refused(403, "forbidden", "brings MCP servers");
}

#[test]
fn a_session_is_busy_in_the_users_own_terminal_but_not_for_sharing_a_name() {
    let daemon = Daemon::new(PUPPET);
    let tasks = [(); 2].map(|()| daemon.puppet("result one", json!({})));
    for task in &tasks {
        assert_eq!(daemon.wait(task, "success")["session_id"], "session");
        daemon.send(task, "say up; gate never", "now");
        daemon.wait_for_output(task, "up");
    }

    let mut terminal =
        daemon.machine.program(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/puppet"));
    let mut terminal = terminal.arg("--resume=by-hand").stdin(Stdio::piped()).spawn().unwrap();
    let go_on = || adopt(&daemon, &daemon, json!({"id": "by-hand"}), "result done");
    go_on().refused(409, "session_busy", &format!("process {}", terminal.id()));
    // Waiting closes its stdin, at which it leaves.
    terminal.wait().unwrap();
    go_on().expect(202);
}
