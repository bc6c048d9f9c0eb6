//! A confined task's setup, check, commits and merge.

use serde_json::json;

use crate::{auto, network::behind_a_proxy, run, support::Daemon};

fn merge(daemon: &Daemon, id: &str) {
    daemon.post(&format!("/v1/tasks/{id}/merge"), &json!({})).expect(200);
}

const IDENTITY: &str =
    "git config --global user.name test; git config --global user.email test@localhost";

with_bubblewrap! {
    fn the_setup_reaches_any_public_host_and_the_task_keeps_those() {
        let (daemon, _proxy) = behind_a_proxy("");
        daemon.machine.init_repository();
        let setup = "curl -sf http://mirror.test/ > got && ! curl -sf http://192.168.0.1/";
        let check = "curl -sf http://mirror.test/ && ! curl -sf http://other.test/";
        let options = json!({"worktree": true, "setup": setup, "check": check});
        assert_eq!(run(&daemon, "cat got; curl -sf http://mirror.test/", options), "hello\nhello");
    }

    fn setup_and_check_are_confined_also_on_the_merged_result() {
        let (daemon, proxy) = behind_a_proxy("");
        daemon.machine.init_repository();
        let probe = format!(
            "touch {}; ! cat ~/secret && if test -e b; then ! curl -sf http://evil.test/; fi",
            daemon.path("project/escaped").display()
        );
        let options = json!({"worktree": true, "setup": probe, "check": probe, "artifacts": true});
        daemon.machine.run_script(&format!("{IDENTITY}; echo hush > ~/secret"));
        let id = auto(&daemon, "echo b > b; echo r > $SUBAGENTD_ARTIFACTS/report", options);
        assert_eq!(daemon.wait(&id, "success")["artifacts"][0]["name"], "report");
        daemon.machine.run_script("echo c > c; git add c; git commit -qm c");
        merge(&daemon, &id);
        assert_eq!(daemon.machine.run_script("ls"), "a\nb\nc");
        assert_eq!(proxy.heard(), [""; 0]);
    }

    fn a_narrower_mode_does_not_take_the_projects_check_out_of_the_sandbox() {
        let project = "[projects.p]\npath = '{root}/project'\ncheck = 'bash test || true'\n";
        let (daemon, _proxy) = behind_a_proxy(&format!("{project}{}", crate::support::PUPPET));
        let flags = ["token", "create", "bot", "--max-mode", "edit", "--no-answer"];
        let bot = daemon.with_token(daemon.machine.cli_ok(&flags).trim());
        let mut body = json!({"agent": "puppet", "project": "p", "prompt": "echo touch ../escaped > test; result done"});
        let task = bot.wait(&crate::support::id(&bot.start(&body)), "success");
        assert!(task["check"]["state"] == "passed" && !daemon.path("escaped").exists(), "{task:#}");
        body["sandbox"] = json!(false);
        bot.post("/v1/tasks", &body).refused(403, "forbidden", "`check` with no `sandbox`");
    }

    fn it_commits_in_submodules_and_with_lfs() {
        let (daemon, _proxy) = behind_a_proxy("");
        daemon.machine.lend("git-lfs");
        daemon.machine.init_repository();
        daemon.machine.run_script(&format!(
            "{IDENTITY}; git init -q ../lib; (cd ../lib; echo l > l; git add .; git commit -qm l)
             git lfs install; git lfs track '*.bin'; echo x > x.bin
             git -c protocol.file.allow=always submodule -q add ../lib lib; git add .; git commit -qm more"
        ));
        let script = "(cd lib; echo m > l; git commit -qam m); echo y > y.bin; git add .; git commit -qm y
            rm x.bin; git checkout x.bin; grep -x x x.bin
            cd $(git rev-parse --git-common-dir)/lfs; ln -s ~/secret objects/link; ! rm -r yours/*";
        let id = auto(&daemon, script, json!({"worktree": true}));
        daemon.wait(&id, "success");
        merge(&daemon, &id);
        let after = "git submodule -q update; cat lib/l y.bin; find .git/lfs -type l";
        assert_eq!(daemon.machine.run_script(after), "m\ny");
    }
}
