//! Projects, from the command line and in the daemon.

use serde_json::json;

use crate::{support::assert_has, *};

#[test]
fn three_commands_need_no_daemon() {
    let machine = machine();
    machine.cli_ok(&[
        "project",
        "add",
        ".",
        "--setup",
        "mkdir node_modules",
        "--check",
        "grep two a",
    ]);
    let run = machine.cli(&["run", "-a", "shell", "test -d node_modules && echo two > a"]);
    let told = String::from_utf8(run.stderr).unwrap();
    assert!(
        run.status.success() && told.contains("check: passed\n  modified  a  +1 -1\n"),
        "{told}"
    );
    let next: Vec<_> = told.split("next: subagentd ").nth(1).unwrap().split(' ').take(2).collect();
    assert_eq!(next[0], "merge");
    std::thread::scope(|scope| (0..10).for_each(|_| _ = scope.spawn(|| machine.cli_ok(&next))));
    assert_eq!(machine.run_script("cat a; git status -s"), "two");
}

#[test]
fn adding_suggests_from_lock_files_and_keeps_the_comments() {
    let machine = machine();
    machine.configure("# my settings\nmax_running = 3 # few\n");
    machine
        .run_script(r#"touch package-lock.json; echo '{"scripts": {"test": "x"}}' > package.json"#);
    let listed = || {
        serde_json::from_str::<Value>(&machine.cli_ok(&["project", "ls", "--json"])).unwrap()["projects"].take()
    };
    machine.cli_ok(&["project", "add"]);
    assert_has(&listed()[0], json!({"name": "project", "worktree": true, "setup": "npm ci"}));
    machine.cli_ok(&["project", "add", "--check", "say \"it\"", "--setup", ""]);
    assert_eq!(
        (&listed()[0]["check"]["command"], &listed()[0]["setup"]),
        (&json!("say \"it\""), &json!(null))
    );
    machine.cli_ok(&["project", "add", "--protect", "a"]);
    machine.cli_ok(&["project", "add", "--protect", "tests/", "--protect", "*.snap"]);
    machine.cli_ok(&["project", "add", "--check", "make"]);
    assert_has(&listed()[0]["check"], json!({"command": "make", "protect": ["tests/", "*.snap"]}));
    let refused = machine.cli(&["project", "add", "--check", "", "--protect", "a"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("give one with --check"));
    machine.cli_ok(&["project", "rm", "project"]);
    assert_eq!(machine.run_script("cat ../config.toml"), "# my settings\nmax_running = 3 # few");
}

#[test]
fn a_changed_config_applies_to_the_next_task_and_a_broken_one_is_reported() {
    let daemon = daemon();
    let config = "[projects.p]\npath = '{root}/project'\ncheck = 'false'\n[agents.new]\nprotocol = 'text'\ncommand = ['touch', 'b']\n";
    daemon.machine.configure(config);
    assert_eq!(
        daemon.wait(&start(&daemon, "true", json!({})), "success")["check"]["state"],
        "skipped"
    );
    daemon.machine.configure("[projects");
    let task = daemon.wait(&start(&daemon, "go", json!({"agent": "new", "mode": "full"})), "error");
    assert!(
        task["reason"] == "check_failed" && task["warnings"].to_string().contains("last valid"),
        "{task:#}"
    );
    let listed = daemon.get("/v1/projects").expect(200);
    assert!(listed["problem"].is_string() && listed["projects"][0]["name"] == "p", "{listed}");
}

#[test]
fn no_new_option_or_route_gets_round_a_tokens_limits() {
    let daemon = daemon();
    let projects = "[projects.p]\npath = '{root}/project'\nworktree = true\ncheck = 'true'\n[projects.q]\npath = '{root}/bin'\n";
    daemon.machine.configure(&format!("{projects}{}", support::PUPPET));
    let token = |name: &str, flags: &[&str]| {
        daemon
            .with_token(daemon.machine.cli_ok(&[&["token", "create", name], flags].concat()).trim())
    };
    let bot = token("bot", &["--project", "p", "--max-mode", "edit", "--no-merge"]);
    let body = |field: &str, value: &str| json!({"agent": "puppet", "prompt": "echo b > b; result done", field: value});
    bot.post("/v1/tasks", &body("setup", "true")).refused(
        403,
        "forbidden",
        "`setup` takes the right to mode full",
    );
    bot.post("/v1/tasks", &body("check", "id")).refused(
        403,
        "forbidden",
        "`check` takes the right to mode full",
    );
    bot.post("/v1/tasks", &body("project", "q")).refused(403, "forbidden", "`project` \"p\"");
    assert_eq!(bot.get("/v1/projects").expect(200)["projects"].as_array().unwrap().len(), 1);
    let id = support::id(&bot.start(&body("mode", "edit")));
    assert_eq!(bot.wait(&id, "success")["check"]["state"], "passed");
    bot.patch(&id, json!({"check": "id"})).refused(403, "forbidden", "`check`");
    let reader = token("reader", &["--read-only"]);
    for route in ["merge", "push"].map(|verb| format!("/v1/tasks/{id}/{verb}")) {
        bot.post(&route, &json!({})).refused(403, "forbidden", "may not merge or push");
        reader.post(&route, &json!({})).refused(403, "forbidden", "read-only");
    }
    reader.get(&format!("/v1/tasks/{id}/workspace/a")).refused(403, "forbidden", "read-only");
    let mute = token("mute", &["--project", "p", "--no-answer"]);
    mute.post("/v1/tasks", &body("check", "")).refused(
        403,
        "forbidden",
        "in place of the project's",
    );
}
