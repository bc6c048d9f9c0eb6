//! Tokens that are held to the sandbox.

use serde_json::{Value, json};

use crate::{
    answer, machine,
    support::{assert_has, id},
};

with_bubblewrap! {
    fn every_task_of_a_sandboxed_token_is_confined_and_stays_so() {
        let daemon = machine("").serve();
        let bot = daemon.with_token(daemon.machine.cli_ok(&["token", "create", "bot", "--sandboxed"]).trim());
        assert!(daemon.machine.cli_ok(&["token", "list"]).contains("--sandboxed"));
        let start = |mut options: Value| {
            options["agent"] = json!("shell");
            options["prompt"] = json!("subagentd outside true; echo $SUBAGENTD_SANDBOX");
            bot.post("/v1/tasks", &options)
        };
        daemon.machine.run_script("mkdir ~/.ssh");
        for options in [json!({"cwd": "~/.ssh"}), json!({"sandbox": false}), json!({"env": {"A": "b"}}), json!({"hosts": ["localhost:22"]})] {
            start(options).refused(403, "forbidden", "bot");
        }
        let task = id(&start(json!({"hosts": ["a.test"]})).expect(202));
        assert_has(&bot.wait(&task, "waiting"), json!({"mode": "full", "sandboxed": true}));
        bot.answer(&task, 1, &json!({"decision": "allow"})).refused(403, "forbidden", "let a task out");
        bot.patch(&task, json!({"sandbox": false})).refused(403, "forbidden", "`sandbox`");
        bot.answer(&task, 1, &json!({"decision": "deny"})).expect(200);
        assert_eq!(answer(&daemon, &task), "1");

        let loose = daemon.shell("true", json!({}));
        daemon.patch(&loose, json!({"owner": "bot"})).expect(200);
        bot.post(&format!("/v1/tasks/{loose}/send"), &json!({"message": "true"})).refused(403, "forbidden", "`sandbox`");
    }

    fn auto_lies_between_edit_and_full_and_can_be_the_default() {
        let daemon = machine("default_mode = 'auto'").serve();
        let start = |flags: &[&str], mut options: Value| {
            let name = flags.concat().replace('-', "");
            let token = daemon.machine.cli_ok(&[&["token", "create", &name], flags].concat());
            (options["agent"], options["prompt"]) = (json!("shell"), json!("true"));
            let reply = daemon.with_token(token.trim()).post("/v1/tasks", &options);
            daemon.machine.cli_ok(&["token", "revoke", &name]);
            reply
        };
        let (edit, auto) = (["--max-mode", "edit"], ["--max-mode", "auto"]);
        start(&edit, json!({"mode": "auto"})).refused(403, "forbidden", "its widest is edit");
        start(&auto, json!({"mode": "full"})).refused(403, "forbidden", "its widest is auto");
        start(&["--no-answer"], json!({"hosts": ["a.test"]})).refused(403, "forbidden", "`hosts`");
        assert_has(&start(&edit, json!({})).expect(202), json!({"mode": "edit", "sandboxed": true}));
        assert_has(&start(&auto, json!({})).expect(202), json!({"mode": "auto", "sandboxed": true}));
        let agents = daemon.get("/v1/agents").expect(200);
        assert_eq!(agents["agents"][0]["capabilities"]["default_mode"], "auto");
        assert!(daemon.machine.cli_ok(&["policy", "check", "--mode", "auto", "make"]).starts_with("allow"));
    }
}
