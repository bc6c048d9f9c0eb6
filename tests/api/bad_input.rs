//! Bad input gets a problem that names the cause, and leaves nothing on disk.

use std::fs;

use serde_json::json;

use crate::support::{Daemon, id};

fn assert_nothing_on_disk(daemon: &Daemon) {
    for dir in ["home/tasks", "home/tmp", "home/keys", "home/outbox"] {
        assert_eq!(fs::read_dir(daemon.path(dir)).unwrap().count(), 0, "{dir}");
    }
}

#[test]
fn a_wrong_start_names_the_field_and_the_remedy() {
    let daemon = Daemon::new("[agents.plain]\nprotocol = 'text'\ncommand = ['cat']");
    let cases = [
        (json!({"prompt": " \n"}), "invalid_value", "`prompt` is empty"),
        (json!({"prompt": null}), "invalid_value", "`prompt` is required"),
        (json!({"prompt": 5}), "invalid_value", "`prompt` is wrong"),
        (json!({"promt": "x"}), "unknown_field", "did you mean `prompt`?"),
        (json!({"cwd": "/no/such/place"}), "invalid_value", "`cwd` \"/no/such/place\""),
        (json!({"cwd": "project"}), "invalid_value", "give an absolute path"),
        (json!({"cwd": "/dev/null"}), "invalid_value", "not a directory"),
        (json!({"cwd": "/tmp/\u{0}"}), "invalid_value", "`cwd`"),
        (json!({"agent": "nope"}), "unknown_agent", "use one of claude, codex"),
        (json!({"agent": "codex"}), "agent_missing", "npm install -g @openai/codex"),
        (json!({"agent": null, "mode": "ask"}), "unsupported", "use full"),
        (json!({"mode": "readonly"}), "invalid_value", "did you mean `read-only`?"),
        (json!({"model": "big"}), "unsupported", "`model`"),
        (json!({"keep_alive": "1m"}), "unsupported", "`keep_alive`"),
        (json!({"agent": "plain", "allow": ["ls"]}), "unsupported", "`allow`"),
        (json!({"allow": [" "]}), "invalid_value", "`allow`"),
        (json!({"timeout": "soon"}), "invalid_value", "`timeout`"),
        (json!({"timeout": -1}), "invalid_value", "not a duration"),
        (json!({"timeout": 0}), "invalid_value", "\"never\""),
        (json!({"metadata": [1]}), "invalid_value", "`metadata`"),
        (json!({"parent": "abcdef"}), "invalid_value", "`parent`"),
        (json!({"worktree": true}), "invalid_value", "needs a `cwd`"),
        (json!({"webhook": {"url": "file:///etc/passwd"}}), "invalid_value", "`webhook.url`"),
        (json!({"webhook": {"uri": "x"}}), "unknown_field", "did you mean `url`?"),
        (
            json!({"attachments": [{"name": "a", "data": "!"}]}),
            "invalid_value",
            "`attachments[0].data`",
        ),
    ];
    for (fields, code, words) in cases {
        let mut body = json!({"agent": "shell", "prompt": "true"});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        daemon
            .with_header("idempotency-key", "k")
            .post("/v1/tasks", &body)
            .refused(400, code, words);
    }
    let good = json!({"agent": "shell", "prompt": "true"});
    for (query, words) in
        [("wait=soon", "wait"), ("until=never", "until"), ("max_bytes=9999999", "max_bytes")]
    {
        daemon.post(&format!("/v1/tasks?{query}"), &good).refused(400, "invalid_value", words);
    }
    for body in [&b"{\"prompt\": "[..], b"[1]", b"prompt=x", b"{\"prompt\": \"\xff\"}"] {
        daemon.call("POST", "/v1/tasks", body).refused(400, "invalid_json", "JSON");
    }
    assert_nothing_on_disk(&daemon);
}

#[test]
fn with_no_coding_cli_a_prompt_is_never_run_as_a_script() {
    let daemon = Daemon::new("[agents.repl]\nprotocol = 'pty'\ncommand = ['bash']");
    let found = daemon.get("/v1/agents").expect(200)["default_agent"].clone();
    assert_eq!(found, json!(null), "a coding CLI in a fallback path would be run by this test");
    daemon.post("/v1/tasks", &json!({"prompt": "true"})).refused(400, "agent_missing", "shell");
}

#[test]
fn what_is_too_big_or_too_deep_is_refused() {
    let daemon =
        Daemon::new("[limits]\nbody_bytes = 100000\nprompt_bytes = 1000\nattachment_bytes = 10");
    let start = |field: &str, value| {
        let mut body = json!({"agent": "shell", "prompt": "true"});
        body[field] = value;
        daemon.post("/v1/tasks", &body)
    };
    start("prompt", json!("x".repeat(5_000_000))).refused(413, "too_large", "limits.body_bytes");
    start("prompt", json!("x".repeat(1001))).refused(413, "too_large", "`prompt`");
    start("metadata", json!({"x": "x".repeat(17_000)})).refused(413, "too_large", "`metadata`");
    start("attachments", json!([{"name": "a", "data": "A".repeat(16)}])).refused(
        413,
        "too_large",
        "`attachments`",
    );
    for depth in [40, 40_000] {
        let body = format!(
            r#"{{"prompt": "x", "metadata": {{"a": {}{}}}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        );
        daemon.call("POST", "/v1/tasks", body.as_bytes()).refused(400, "too_deep", "32 levels");
    }
    assert_nothing_on_disk(&daemon);
}

#[test]
fn a_body_of_countless_values_is_refused_before_it_is_parsed() {
    let daemon = Daemon::new("");
    let body = format!(r#"{{"prompt": "x", "metadata": {{"a": [{}0]}}}}"#, "0,".repeat(5_000_000));
    daemon.call("POST", "/v1/tasks", body.as_bytes()).refused(413, "too_large", "values");
    assert!(crate::support::peak_memory(daemon.pid()) < 64 * 1024);
}

#[test]
fn ids_routes_and_tokens_are_checked() {
    let daemon = Daemon::new("");
    for id in ["..%2Fx", "..%2F..%2Ftoken", "abc", "abcdef", "%00%00%00%00%00%00"] {
        daemon.get(&format!("/v1/tasks/{id}")).refused(404, "not_found", "there is no task");
    }
    daemon.get("/v2/tasks").refused(404, "not_found", "/openapi.json");
    daemon.delete("/v1/tasks").refused(405, "method_not_allowed", "DELETE");
    daemon.get("/v1/tasks?status=done").refused(400, "invalid_value", "`status`");
    daemon.get("/v1/tasks?stauts=error").refused(400, "unknown_field", "did you mean `status`?");
    daemon.get("/v1/tasks?cursor=x").refused(400, "invalid_value", "`cursor`");
    for path in [
        "/v1/tasks",
        "/v1/events",
        "/v1/agents",
        "/v1/doctor",
        "/metrics",
        "/v1/tasks/abcdef/final",
    ] {
        daemon.with_token("").get(path).refused(401, "unauthorized", "Bearer");
        daemon.with_token("wrong").get(path).refused(401, "unauthorized", "not valid");
    }
    assert_eq!(daemon.with_token("").get("/healthz").expect(200)["status"], "ok");
}

#[test]
fn a_prompt_is_data_whatever_its_size_or_first_character() {
    let daemon = Daemon::new(
        "[agents.stdin]\nprotocol = 'text'\ncommand = ['wc', '-c']
         [agents.argument]\nprotocol = 'text'\ncommand = ['echo', '{prompt}']
         [agents.deaf]\nprotocol = 'text'\ncommand = ['true']",
    );
    let huge = "é".repeat(4 * 1024 * 1024);
    let task = daemon.shell(&huge, json!({"agent": "stdin"}));
    assert_eq!(daemon.wait(&task, "success")["final"], "8388608\n");
    assert!(fs::read_to_string(daemon.file(&task, "prompt.txt")).unwrap() == huge);
    daemon.wait(&daemon.shell(&huge, json!({"agent": "deaf"})), "success");

    for (prompt, echoed) in
        [("--version", " --version\n"), ("$(touch x) {prompt_file}", "$(touch x) {prompt_file}\n")]
    {
        assert_eq!(
            daemon.wait(&daemon.shell(prompt, json!({"agent": "argument"})), "success")["final"],
            echoed
        );
    }
    let too_long = daemon.wait(&daemon.shell(&huge, json!({"agent": "argument"})), "error");
    assert!(too_long["error"]["hint"].as_str().unwrap().contains("{prompt_file}"));

    let with_mark = daemon.call(
        "POST",
        "/v1/tasks",
        "\u{feff}{\"agent\": \"shell\", \"prompt\": \"cat\\necho on\"}\r\n".as_bytes(),
    );
    assert_eq!(daemon.wait(&id(&with_mark.expect(202)), "success")["final"], "on\n");
}
