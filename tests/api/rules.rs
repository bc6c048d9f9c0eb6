//! Prefixes that an answer allows from then on, and the projects that keep them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, PUPPET, assert_has, id};

#[test]
fn an_answer_allows_a_suggested_prefix_for_the_task() {
    let mut daemon = Daemon::new(PUPPET);
    let id =
        daemon.puppet("try npm test -w a; try npm test -w b; try rm x; result done", json!({}));
    assert_eq!(daemon.wait(&id, "waiting")["requests"][0]["rules"], json!(["npm test"]));
    daemon.answer(&id, 1, &json!({"decision": "deny", "rule": "npm"})).refused(
        400,
        "invalid_value",
        "only allow",
    );
    daemon
        .answer(&id, 1, &json!({"decision": "allow", "rule": "npm test", "scope": "task"}))
        .expect(200);
    assert_has(&daemon.wait(&id, "waiting")["requests"][0], json!({"detail": "rm x", "rules": []}));
    daemon.answer(&id, 2, &json!({"scope": "task"})).refused(400, "invalid_value", "suggests none");
    daemon.answer(&id, 2, &json!({"decision": "deny"})).expect(200);
    daemon.wait(&id, "success");

    daemon.crash_and_restart();
    daemon.send(&id, "try npm test; result again", "now");
    daemon.wait(&id, "success");
    daemon.wait(&daemon.puppet("try npm test", json!({})), "waiting");
}

#[test]
fn a_rule_for_the_project_goes_into_the_config_as_the_user_wrote_that() {
    let projects = "\u{feff}# mine\r\n[projects]\r\napp = { path = '{root}/project', allow = ['ls'] } # ours\r\n";
    let daemon = Daemon::new(&(projects.to_owned() + &PUPPET.replace('\n', "\r\n")));
    let before = daemon.read("config.toml");
    let bot = daemon.with_token(daemon.machine.cli_ok(&["token", "create", "bot"]).trim());
    let task = id(&bot.start(&json!({"agent": "shell", "mode": "edit", "prompt": "mkdir a && touch a/b", "project": "app"})));
    assert_eq!(bot.wait(&task, "waiting")["requests"][0]["rules"], json!(["mkdir", "touch"]));
    bot.answer(&task, 1, &json!({"scope": "project"})).refused(403, "forbidden", "main token");
    daemon.answer(&task, 1, &json!({"scope": "project"})).expect(200);
    let expected = before.replace("['ls']", "['ls', \"mkdir\", \"touch\"]");
    assert_eq!(
        daemon.read("config.toml").trim_start_matches('\u{feff}'),
        expected.trim_start_matches('\u{feff}')
    );
    daemon.wait(&task, "success");
    daemon.wait(&daemon.shell("touch c", json!({"mode": "edit"})), "success");
    assert!(daemon.machine.cli_ok(&["policy", "check", "touch d"]).starts_with("allow"));
}

#[test]
fn a_project_gives_defaults_with_no_restart_and_no_more_rights() {
    let daemon = Daemon::new("");
    let start = |client: &crate::support::Client, mut options: Value| {
        options["prompt"] = json!("echo $GREETING");
        client.post("/v1/tasks?wait=60", &options)
    };
    start(&daemon, json!({"project": "app"})).refused(400, "invalid_value", "under [projects]");
    let app = "[projects.app]\npath = '{root}/project'\nagent = 'shell'\nmode = 'full'\n";
    daemon.machine.configure(&format!("{app}env.GREETING = 'hello'"));
    fs::create_dir(daemon.path("project/sub")).unwrap();
    for options in [json!({"project": "app"}), json!({"cwd": daemon.path("project/sub")})] {
        assert_has(
            &start(&daemon, options).expect(202),
            json!({"project": "app", "final": "hello\n"}),
        );
    }
    start(&daemon, json!({"project": "app", "cwd": daemon.path("user")})).refused(
        400,
        "invalid_value",
        "outside the project",
    );

    let bot = daemon.with_token(
        daemon.machine.cli_ok(&["token", "create", "bot", "--max-mode", "edit"]).trim(),
    );
    start(&bot, json!({"project": "app"})).refused(403, "forbidden", "count as given");
    daemon.machine.configure(app);
    assert_eq!(start(&bot, json!({"project": "app"})).expect(202)["mode"], "edit");
    daemon.machine.configure(&format!("{app}hosts = ['a b']"));
    let warnings = start(&daemon, json!({"project": "app"})).expect(202)["warnings"].to_string();
    assert!(warnings.contains("is not a host"), "{warnings}");
}
