//! `subagentd outside`.

use serde_json::json;

use crate::{
    answer, auto, machine, run, settle,
    support::{GATE, until},
    write,
};

const PROJECT: &str = "policy.deny = ['mkfifo']\n[projects.app]\npath = '{root}/project'\noutside = ['cat ../user/open', 'git status']";

with_bubblewrap! {
    fn it_asks_and_then_returns_the_output_and_the_status() {
        let daemon = machine("").serve();
        write(&daemon.machine, &[("user/notes", "private\n")]);
        let line = "cat ~/notes; echo $SET-inside >&2; exit 7";
        let script = format!(
            "SET=set subagentd outside '{line}' 2>&1 || echo $?; \
             subagentd outside head -c 300000 /dev/zero | wc -c; subagentd outside head -c 1 /dev/zero | wc -c; \
             subagentd outside touch ../made 2>&1 || echo $?"
        );
        let id = auto(&daemon, &script, json!({}));
        let request = settle(&daemon, &id, ("outside", &format!("bash -c '{line}'")), json!({"decision": "allow"}));
        assert_eq!(request["cwd"], json!(daemon.path("project")));
        settle(&daemon, &id, ("outside", "head -c 300000 /dev/zero"), json!({"rule": "head -c"}));
        settle(&daemon, &id, ("outside", "touch ../made"), json!({"decision": "deny", "note": "not there"}));
        let said = answer(&daemon, &id).replace("-inside\nprivate\n", "private\n-inside\n");
        assert_eq!(said, "private\n-inside\n7\n300000\n1\nsubagentd's sandbox: Denied by the user: not there\n126");
        assert!(!daemon.path("made").exists());
        assert!(!daemon.machine.cli(&["outside", "true"]).status.success());
    }

    fn a_projects_prefixes_need_no_question_and_nothing_else_passes_for_them() {
        let daemon = machine(PROJECT).serve();
        daemon.machine.init_repository();
        write(&daemon.machine, &[("user/open", "open\n")]);
        let unattended = || json!({"request_timeout": 0});
        let script = "subagentd outside cat ../user/open; subagentd outside 'cat ../user/open'; subagentd outside git status -s";
        assert_eq!(run(&daemon, script, unattended()), "open\nopen");
        for (script, why) in [
            ("subagentd outside 'cat ../user/open; touch ../made'", "unattended"),
            ("subagentd outside cat ../user/opened", "unattended"),
            ("git init -q planted; cd planted; subagentd outside git status", "unattended"),
            ("cd /tmp; subagentd outside git status", "from the working directory"),
            ("x=mkfifo; subagentd outside $x pipe", "deny list"),
        ] {
            let said = run(&daemon, &format!("{script} 2>&1 || echo $?"), unattended());
            assert!(said.contains(why) && said.ends_with("126"), "{script}: {said}");
        }
    }

    fn the_command_ends_with_its_caller_and_with_the_task() {
        let daemon = machine("[projects.app]\npath = '{root}/project'\noutside = ['bash']").serve();
        let sleepers = || daemon.task_processes().iter().filter(|it| it.1 == "sleep 1000").count();
        let sleeper = "subagentd outside 'setsid sleep 1000 & sleep 1000'";
        let script = format!("{sleeper} & first=$!; {sleeper} & subagentd outside true & {GATE}; kill $first $!; wait");
        let id = auto(&daemon, &script, json!({}));
        daemon.wait(&id, "waiting");
        until("both to run", || sleepers() == 4);
        daemon.open_gate("go");
        until("one to end", || sleepers() == 2);
        daemon.wait_until(&id, "the request's withdrawal", |task| task["status"] == "running");
        daemon.stop(&id);
        assert_eq!(daemon.task_processes(), []);
    }
}
