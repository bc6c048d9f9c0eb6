//! Start, status, stop and the routes around them.

use std::{fs, io::Write, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{Daemon, GATE, Machine, assert_has, id, pluck};

#[test]
fn a_task_is_a_private_directory_with_its_prompt_output_and_answer() {
    let daemon = Daemon::new("");
    let id = daemon.shell("echo out; echo err >&2", json!({"metadata": {"chat": 7}}));
    let task = daemon.wait(&id, "success");
    assert_has(
        &task,
        json!({
            "reason": null, "error": null, "agent": "shell", "mode": "full", "turn": 1, "final": "out\n",
            "final_turn": 1, "stdout_tail": "out\n", "stderr_tail": "err\n", "truncated": [], "exit_code": 0,
            "title": "echo out; echo err >&2", "metadata": {"chat": 7}, "pid": null, "activity": null,
            "usage": {"input_tokens": null, "output_tokens": null, "cost_usd": null, "cost_estimated": false},
        }),
    );
    let read = |name| fs::read_to_string(daemon.file(&id, name)).unwrap();
    assert_eq!(read("prompt.txt"), "echo out; echo err >&2");
    assert_eq!(
        (read("stdout.jsonl"), read("final.md")),
        ("{\"text\":\"out\\n\"}\n".into(), "out\n".into())
    );
    let record: Value = serde_json::from_str(&read("session.json")).unwrap();
    assert_has(
        &record,
        json!({"format": 1, "task_id": id, "status": "success", "final_file": daemon.file(&id, "final.md")}),
    );
    assert_eq!(
        fs::metadata(task["dir"].as_str().unwrap()).unwrap().permissions().mode() & 0o777,
        0o700
    );
    let events = daemon.events(&id);
    assert_eq!(
        pluck(&events, "type"),
        json!(["message", "status", "status", "message", "text", "turn_end", "status"])
    );
    assert_eq!(task["seq"], events.len());
}

#[test]
fn start_answers_at_once_and_status_shows_output_as_it_comes() {
    let daemon = Daemon::new("");
    let id = daemon.shell(&format!("echo one; {GATE}; echo two"), json!({}));
    let task = daemon.wait_for_output(&id, "one");
    assert_has(&task, json!({"status": "running", "final": null, "finished_at": null}));
    daemon.get(&format!("/v1/tasks/{id}/final")).refused(409, "wrong_state", "no answer yet");
    assert_eq!(
        daemon.get(&format!("/v1/tasks/{}?wait=50ms", &id[..6])).expect(200)["status"],
        "running"
    );
    daemon.delete(&format!("/v1/tasks/{id}")).refused(409, "wrong_state", "stop it first");

    daemon.get(&format!("/v1/tasks/{id}/files/final.md")).refused(404, "not_found", "yet");
    let later = format!("/v1/tasks/{id}?wait=1m&after={}", task["seq"]);
    daemon.open_gate("go");
    assert!(daemon.get(&later).expect(200)["seq"].as_u64() > task["seq"].as_u64());
    daemon.wait(&id, "success");
    assert_eq!(daemon.get(&format!("/v1/tasks/{id}/stdout")).text(), "one\ntwo\n");
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
    daemon.get(&format!("/v1/tasks/{id}")).refused(404, "not_found", "no task");
    assert!(!daemon.file(&id, "").exists());
}

#[test]
fn a_status_shows_an_event_whose_notification_has_not_come() {
    let daemon = Daemon::new("");
    let id = daemon.shell(&format!("echo one; {GATE}"), json!({}));
    let seq = daemon.wait_for_output(&id, "one")["seq"].as_u64().unwrap();
    let mut event = daemon.events_of(&id, "text").remove(0);
    (event["seq"], event["text"]) = (json!(seq + 1), json!("two\n"));
    daemon.status(&id);

    // A write through a name in another directory notifies nobody.
    fs::hard_link(daemon.file(&id, "events.jsonl"), daemon.path("unwatched")).unwrap();
    let mut log = fs::File::options().append(true).open(daemon.path("unwatched")).unwrap();
    let length = log.metadata().unwrap().len();
    log.write_all(format!("{event}\n").as_bytes()).unwrap();
    let task = daemon.get(&format!("/v1/tasks/{id}?wait=1m&after={seq}")).expect(200);
    assert_has(&task, json!({"seq": seq + 1, "stdout_tail": "one\ntwo\n"}));
    log.set_len(length).unwrap();
    daemon.stop(&id);
}

#[test]
fn outcomes_are_true() {
    let daemon = Daemon::new("[agents.broken]\nprotocol = 'text'\ncommand = ['{root}/broken']");
    let failed =
        daemon.wait(&daemon.shell("echo partial; echo why >&2; exit 3", json!({})), "error");
    assert_has(&failed, json!({"reason": "exit", "exit_code": 3, "final": "partial\n"}));
    assert_eq!(failed["error"]["message"], "the program exited with 3: why");
    assert!(failed["error"]["hint"].as_str().unwrap().contains("stderr"));
    let crashed = daemon.wait(&daemon.shell("kill -KILL $$", json!({})), "error");
    assert_has(&crashed, json!({"reason": "crashed", "exit_code": null}));

    let id = daemon.shell("trap 'exit 0' TERM; echo up; sleep 3000 & wait", json!({}));
    daemon.wait_for_output(&id, "up");
    let stopped = daemon.stop(&id);
    assert_has(
        &stopped,
        json!({"status": "stopped", "reason": "requested", "error": null, "final": "up\n"}),
    );
    assert_eq!(daemon.stop(&id), stopped);

    fs::write(daemon.path("broken"), "#!/no/such/interpreter\n").unwrap();
    fs::set_permissions(daemon.path("broken"), fs::Permissions::from_mode(0o755)).unwrap();
    let id = daemon.shell("hello", json!({"agent": "broken"}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "spawn");
    assert_eq!(pluck(&daemon.events_of(&id, "message"), "state"), json!(["accepted", "dropped"]));
}

#[test]
fn a_task_without_a_cwd_gets_a_scratch_directory_and_a_warning() {
    let daemon = Daemon::new("");
    let task = daemon
        .post("/v1/tasks?wait=1m", &json!({"agent": "shell", "prompt": "pwd", "cwd": null}))
        .expect(202);
    assert_eq!(task["final"], format!("{}\n", daemon.file(&id(&task), "workspace").display()));
    assert!(task["warnings"][0].as_str().unwrap().contains("scratch"));
    let at_home = daemon.wait(&daemon.shell("pwd", json!({"cwd": "~/"})), "success");
    assert_eq!(at_home["final"], format!("{}\n", daemon.path("user").display()));
}

#[test]
fn files_are_served_whole_or_by_range_and_never_as_a_page() {
    let daemon = Daemon::new("");
    let id = daemon.shell("echo '<b>hello</b>'", json!({}));
    daemon.wait(&id, "success");
    let path = |name: &str| format!("/v1/tasks/{id}/files/{name}");
    for name in
        ["session.json", "prompt.txt", "stdout.jsonl", "stderr.log", "events.jsonl", "final.md"]
    {
        let reply = daemon.get(&path(name));
        assert_eq!(reply.bytes, fs::read(daemon.file(&id, name)).unwrap());
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
    }
    let part = daemon.with_header("range", "bytes=3-7").get(&path("final.md"));
    assert_eq!(
        (part.status, part.text(), part.header("content-range")),
        (206, "hello".into(), "bytes 3-7/13")
    );
    daemon.with_header("range", "bytes=99-").get(&path("final.md")).refused(
        416,
        "range_not_satisfiable",
        "Range",
    );
    for (file, route) in
        [("stderr.log", "/files/stderr.log"), ("stderr.log", ""), ("turns/1.md", "/final")]
    {
        fs::remove_file(daemon.file(&id, file)).unwrap();
        std::os::unix::fs::symlink(daemon.path("home/token"), daemon.file(&id, file)).unwrap();
        daemon.get(&format!("/v1/tasks/{id}{route}")).refused(409, "damaged", "not a plain file");
    }
    for name in ["lock", "..%2F..%2Ftoken", "webhook.json"] {
        daemon.get(&path(name)).refused(404, "not_found", "session.json");
    }
}

#[test]
fn the_agent_gets_a_cleaned_environment_and_the_log_no_secrets() {
    let mut machine = Machine::new("[agents.shell]\nenv = { EXTRA = 'profile-secret' }");
    for (name, value) in [
        ("SUBAGENTD_TOKEN", "main-secret"),
        ("CLAUDECODE", "1"),
        ("INVOCATION_ID", "x"),
        ("KEPT", "yes"),
    ] {
        machine.env.insert(name.into(), value.into());
    }
    let daemon = machine.serve();
    let script =
        "env; ls /proc/$$/fd | wc -l; grep -E 'Sig(Blk|Ign)' /proc/self/status # prompt-secret";
    let id = daemon.shell(script, json!({}));
    let seen = daemon.wait(&id, "success")["final"].as_str().unwrap().to_owned();
    let task_id = format!("SUBAGENTD_TASK_ID={id}");
    for line in [
        "KEPT=yes",
        "EXTRA=profile-secret",
        "CI=true",
        "TERM=dumb",
        "GIT_PAGER=cat",
        "GIT_TERMINAL_PROMPT=0",
        &task_id,
        "SigBlk:\t0000000000000000",
    ] {
        assert!(seen.lines().any(|seen| seen == line), "{line} is not in {seen}");
    }
    for name in ["main-secret", "CLAUDECODE", "INVOCATION_ID", "SUBAGENTD_LAUNCH"] {
        assert!(!seen.contains(name), "{name} is in {seen}");
    }
    assert!(
        daemon.log().contains(&id)
            && !daemon.log().contains("secret")
            && !daemon.read("greeting").contains("secret")
    );
    assert!(
        !fs::read_to_string(daemon.file(&id, "session.json")).unwrap().contains("profile-secret")
    );
}

#[test]
fn the_agent_inherits_neither_the_lock_nor_the_fifo() {
    let daemon = Daemon::new("");
    let task = daemon.wait(&daemon.shell("ls -l /proc/$$/fd/", json!({})), "success");
    let open = task["final"].as_str().unwrap();
    assert!(open.contains("pipe:") && !open.contains("lock") && !open.contains("wake"), "{open}");
}

#[test]
fn a_second_daemon_says_who_holds_the_home() {
    let daemon = Daemon::new("");
    let second = daemon.machine.cli(&["serve", "--listen", "127.0.0.1:0"]);
    let said = String::from_utf8(second.stderr).unwrap();
    assert!(
        !second.status.success()
            && said.contains(&daemon.pid().to_string())
            && said.contains(&daemon.url),
        "{said}"
    );
    assert_eq!(daemon.read("home/url").trim(), daemon.url);
    assert_eq!(daemon.machine.cli_ok(&["token"]).trim(), daemon.token);
    assert_eq!(
        fs::metadata(daemon.path("home/token")).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn the_list_filters_and_pages_newest_first() {
    let daemon = Daemon::new("");
    let run = |n: u64| {
        daemon.shell(&format!("exit {}", n % 2), json!({"metadata": {"n": n, "team": "a b"}}))
    };
    let ids: Vec<_> = (0..5).map(run).collect();
    for (id, status) in ids.iter().zip(["success", "error"].iter().cycle()) {
        daemon.wait(id, status);
    }
    let list = |query: &str| daemon.get(&format!("/v1/tasks?{query}")).expect(200);
    let found = |query: &str| pluck(list(query)["tasks"].as_array().unwrap(), "task_id");
    assert_eq!(found("status=error,stopped"), json!([ids[3], ids[1]]));
    assert_eq!(found("metadata.n=2&metadata.team=a%20b&agent=shell"), json!([ids[2]]));
    assert_eq!(found("agent=codex"), json!([]));

    let first = list("limit=3");
    assert!(
        first["tasks"][0].get("stdout_tail").is_none() && first["tasks"][0].get("final").is_none()
    );
    run(6);
    let second = list(&format!("limit=3&cursor={}", first["cursor"].as_str().unwrap()));
    assert_eq!(
        (pluck(second["tasks"].as_array().unwrap(), "task_id"), &second["cursor"]),
        (json!([ids[1], ids[0]]), &json!(null))
    );

    let latest = list("")["tasks"][0]["task_id"].as_str().unwrap().to_owned();
    let since = daemon.wait(&latest, "success")["updated_at"].as_str().unwrap().to_owned();
    daemon.send(&ids[0], "true", "now");
    assert_eq!(found(&format!("updated_after={since}")), json!([ids[0]]));
}

#[test]
fn metrics_count_tasks_and_the_openapi_document_needs_no_token() {
    let daemon = Daemon::new("");
    daemon.wait(&daemon.shell("exit 1", json!({})), "error");
    let metrics = daemon.get("/metrics").text();
    assert!(metrics.contains("subagentd_tasks{agent=\"shell\",status=\"error\"} 1"), "{metrics}");
    assert!(
        metrics.contains("subagentd_task_errors{agent=\"shell\",reason=\"exit\"} 1"),
        "{metrics}"
    );
    let document = daemon.with_token("").get("/openapi.json").expect(200);
    assert!(document["openapi"].as_str().unwrap().starts_with("3.1"));
    assert!(document["paths"]["/v1/tasks/{id}/send"]["post"].is_object());
    let text = document.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
}
