//! A confined task that starts others.

use serde_json::{Value, json};

use crate::{answer, auto, machine, run, support::assert_has, write};

with_bubblewrap! {
    fn a_child_is_as_confined_as_its_parent() {
        let daemon = machine("max_running = 1\n[projects.app]\npath = '{root}/project'").serve();
        write(&daemon.machine, &[("user/notes", "private"), ("project/sub/a", "")]);
        let script = "cd sub; subagentd run -a shell 'cat ~/notes 2>&1; touch made ../above; echo $SUBAGENTD_SANDBOX'";
        let id = auto(&daemon, script, json!({"hosts": ["a.test"]}));
        assert!(answer(&daemon, &id).ends_with("No such file or directory\n1"));
        assert!(daemon.path("project/sub/made").exists() && !daemon.path("project/above").exists());
        let child = &daemon.get("/v1/tasks").json()["tasks"][0];
        assert_has(child, json!({"parent": id, "mode": "auto", "sandboxed": true, "project": "app"}));

        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "start", "arguments": {"agent": "shell", "prompt": "echo by-mcp-$SUBAGENTD_SANDBOX"}}});
        let headers = "-H content-type:application/json -H accept:application/json,text/event-stream";
        assert!(run(&daemon, &format!("curl -s {headers} $http_proxy/mcp -d '{call}'"), json!({})).contains("by-mcp-1"));
    }

    fn it_gets_no_more_through_the_daemon_than_it_has() {
        let daemon = machine("[projects.other]\npath = '{root}/user'\n").serve();
        daemon.machine.init_repository();
        daemon.machine.run_script("mkdir ../elsewhere; ln -s ../elsewhere link");
        let stranger = daemon.shell("true", json!({}));
        let start = |mut options: Value| {
            (options["agent"], options["prompt"]) = (json!("shell"), json!("true"));
            ("POST", "/v1/tasks".to_owned(), options, 403)
        };
        let own = "/v1/tasks/$SUBAGENTD_TASK_ID";
        let calls = [
            start(json!({"mode": "full"})),
            start(json!({"mode": "edit", "sandbox": false})),
            start(json!({"cwd": daemon.path("elsewhere")})),
            start(json!({"cwd": daemon.path("project/link")})),
            start(json!({"cwd": daemon.path("project/.git/hooks")})),
            start(json!({"add_dirs": [daemon.path("project/.git")]})),
            start(json!({"cwd": daemon.path("project"), "worktree": true})),
            start(json!({"hosts": ["a.test"]})),
            start(json!({"project": "other"})),
            start(json!({"env": {"A": "b"}})),
            start(json!({"allow": ["make"]})),
            start(json!({"webhook": {"url": "http://127.0.0.1:9/"}})),
            ("GET", format!("/v1/tasks/{stranger}"), json!({}), 404),
            ("PATCH", own.to_owned(), json!({"mode": "full"}), 404),
            ("POST", format!("{own}/requests/1"), json!({"decision": "allow"}), 404),
            ("POST", "/v1/conversations/a/messages".to_owned(), json!({"message": "x"}), 403),
            ("GET", "/v1/doctor".to_owned(), json!({}), 403),
            ("GET", "/v1/agents/shell/models".to_owned(), json!({}), 403),
            ("GET", "/metrics".to_owned(), json!({}), 403),
        ];
        for (method, path, body, status) in calls {
            let script = format!("curl -s -w ' %{{http_code}}' -X {method} $http_proxy{path} -d '{body}'");
            let said = run(&daemon, &script, json!({}));
            assert!(said.ends_with(&format!(" {status}")), "{path} {body}: {said}");
        }
        let script = "child=$(subagentd start -a shell 'subagentd outside touch ../made'); subagentd wait $child || true; \
                      subagentd answer $child allow 2>&1 || subagentd set $child --mode edit --sandbox false 2>&1 || subagentd ls --quiet | wc -l; \
                      subagentd stop $child >/dev/null";
        let said = run(&daemon, script, json!({}));
        assert!(said.contains("may not approve") && said.contains("only tasks with `sandbox`") && said.ends_with("\n1"), "{said}");
    }

    fn no_link_of_its_parents_making_shows_a_child_more() {
        let mut machine = machine("");
        write(&machine, &[("user/tool", "#!secret"), ("user/src/other/.env", "secret"), ("user/src/app/.venv/bin/a", "")]);
        let venv = format!(":{}", machine.path("user/src/app/.venv/bin").display());
        machine.env.entry("PATH".to_owned()).and_modify(|path| *path += &venv);
        let daemon = machine.serve();
        let script = "mkdir a sub; echo 'gitdir: ../a' > sub/.git; echo $PWD/sub/.git > a/gitdir; \
                      ln -s ~/tool .venv/bin/; echo \"#!$HOME/src/other/.env\" > .venv/bin/python; \
                      cd sub; subagentd run -a shell 'cat ~/tool ~/src/other/.env 2>&1 | grep -c No.such'";
        assert_eq!(run(&daemon, script, json!({"cwd": daemon.path("user/src/app")})), "2");
    }

    fn from_a_worktree_it_can_give_a_child_one_too() {
        let daemon = machine("").serve();
        daemon.machine.init_repository();
        let commit = "git -c user.name=a -c user.email=a@localhost commit -q --allow-empty -m by-child";
        let script = format!("subagentd run -a shell --worktree '{commit}'; git log --all --format=%s");
        assert!(run(&daemon, &script, json!({"worktree": true})).contains("by-child"));
    }
}
