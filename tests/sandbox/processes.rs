//! The released promises about processes, from inside a sandbox.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    answer, auto, machine, run,
    screen::Screen,
    server::Server,
    support::{BINARY, GATE, PUPPET, assert_has, parent_of, signal, until},
};

const STRAYS: &str = "setsid env -i sleep 1000 & (trap '' TERM; sleep 1000) &";

with_bubblewrap! {
    fn exit_statuses_are_true() {
        let daemon = machine("[agents.broken]\nprotocol = 'text'\ncommand = ['{root}/bin/broken']").serve();
        let ended = |script| daemon.wait(&auto(&daemon, script, json!({})), "error");
        assert_has(&ended("exit 139"), json!({"reason": "exit", "exit_code": 139}));
        let crashed = ended("kill -SEGV $$");
        assert_has(&crashed, json!({"reason": "crashed", "exit_code": null}));
        assert_eq!(crashed["error"]["message"], "the program was ended by signal 11");
        crate::write(&daemon.machine, &[("bin/broken", "#!/no/such/shell")]);
        assert_eq!(daemon.wait(&auto(&daemon, "", json!({"agent": "broken"})), "error")["reason"], "spawn");

        let id = auto(&daemon, "kill -KILL 1; kill -TERM 1; echo alive", json!({}));
        assert_eq!(answer(&daemon, &id), "alive");
        assert!(daemon.events_of(&id, "notice").is_empty());
    }

    fn a_stop_gives_the_grace_period_and_leaves_nothing() {
        let daemon = machine("").serve();
        let script = format!("{STRAYS} trap 'touch asked; {GATE}; touch cleaned; exit' TERM; echo up; wait");
        let id = auto(&daemon, &script, json!({}));
        let pid = daemon.wait_for_output(&id, "up")["pid"].clone();
        assert!(fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("input.txt"));
        let stop = daemon.begin("POST", &format!("/v1/tasks/{id}/stop"), r#"{"grace": "3s"}"#);
        until("SIGTERM", || daemon.path("project/asked").exists());
        daemon.open_gate("go");
        assert_eq!(stop.reply().expect(200)["status"], "stopped");
        assert!(daemon.path("project/cleaned").exists());
        assert_eq!(daemon.task_processes(), []);
    }

    fn what_the_agent_leaves_running_is_named_and_ended() {
        let daemon = machine("").serve();
        let id = auto(&daemon, "setsid sleep 1000 & until grep -q sleep /proc/$!/comm; do :; done", json!({}));
        answer(&daemon, &id);
        let notice = daemon.events_of(&id, "notice")[0]["text"].to_string();
        assert!(notice.contains("(sleep)") && !notice.contains(','), "{notice}");
        assert_eq!(daemon.task_processes(), []);
    }

    fn it_outlives_the_daemon_and_its_binary_but_not_its_keeper_and_guard() {
        let (machine, server) = (machine("grace = '0.2s'"), Server::new());
        let binary = machine.path("subagentd");
        fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
        let mut serve = machine.program(&binary);
        serve.arg("serve");
        let (mut daemon, host) = (machine.serve_with(serve), format!("localhost:{}", server.port));
        let script = format!("{STRAYS} echo up; {GATE}; curl -s {host} > reply; wait");
        let id = auto(&daemon, &script, json!({"hosts": [host]}));
        daemon.wait_for_output(&id, "up");
        daemon.end(Signal::SIGKILL);
        daemon.open_gate("go");
        until("its call", || fs::read(daemon.path("project/reply")).is_ok_and(|it| it == b"hello\n"));
        daemon.launch();
        let record: serde_json::Value = serde_json::from_slice(&fs::read(daemon.file(&id, "session.json")).unwrap()).unwrap();
        let keeper = record["keeper_pid"].as_u64().unwrap();
        [parent_of(keeper), keeper].into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
        assert_eq!(daemon.wait(&id, "error")["reason"], "lost");
        assert_eq!(daemon.task_processes(), []);

        fs::remove_file(binary).unwrap();
        assert!(run(&daemon, "subagentd --version", json!({})).starts_with("subagentd"));
    }

    fn ctrl_c_on_a_terminal_reaches_the_command_alone() {
        let config = "[agents.bash]\nprotocol = 'pty'\ncommand = ['bash', '--norc']\nenv.PS1 = 'ready> '\npty.prompt = 'ready> $'";
        let daemon = machine(config).serve();
        let id = daemon.shell("kept=yes; sleep 1000", json!({"agent": "bash", "mode": "auto"}));
        until("the command", || daemon.task_processes().iter().any(|it| it.1 == "sleep 1000"));
        daemon.send(&id, "echo $kept >/dev/stdout", "interrupt");
        daemon.wait_until(&id, "its answer", |task| task["status"] == "idle" && task["final"] == "yes");
    }

    fn a_task_moves_into_the_sandbox_and_out_of_it() {
        let daemon = machine(PUPPET).serve();
        let orders = "result $SUBAGENTD_SANDBOX $flags";
        let id = daemon.puppet("gate go; try make; result asked", json!({}));
        daemon.wait_for_session(&id);
        // Until its next run it is not confined, and so still asks.
        daemon.patch(&id, json!({"mode": "auto"})).expect(200);
        daemon.open_gate("go");
        crate::settle(&daemon, &id, ("shell", "make"), json!({"decision": "deny"}));
        answer(&daemon, &id);
        daemon.send(&id, &format!("try make; {orders}"), "now");
        let said = answer(&daemon, &id);
        assert!(said.starts_with("1 ") && said.contains("--resume=session"), "{said}");
        daemon.machine.cli_ok(&["set", &id, "--mode", "edit"]);
        daemon.send(&id, orders, "now");
        let said = answer(&daemon, &id);
        assert!(said.starts_with('-') && !said.contains("--resume"), "{said}");
    }

    fn attach_opens_the_session_inside_the_sandbox() {
        let daemon = machine(&format!("{PUPPET}attach = ['bash', '--norc']\nenv.PS1 = 'ready> '")).serve();
        crate::write(&daemon.machine, &[("user/notes", "")]);
        let (server, other) = (Server::new(), Server::new());
        let id = daemon.puppet("echo kept > ~/own; result done", json!({"mode": "auto", "hosts": [format!("localhost:{}", server.port)]}));
        answer(&daemon, &id);
        let mut screen = Screen::of(&daemon.machine, &["attach", &id]);
        screen.expect("ready> ").press("cat ~/own ~/notes\n").expect("kept").expect("No such file");
        screen.press(&format!("curl localhost:{}\n", server.port)).expect("hello");
        screen.press(&format!("curl --noproxy '' localhost:{}\n", other.port)).expect("subagentd set --host");
        screen.press("sleep 1000\n");
        until("the command", || daemon.task_processes().iter().any(|it| it.1 == "sleep 1000"));
        screen.press("\x03").expect("^C").expect("ready> ").press("setsid sleep 1000 & exit 3\n").exits(3);
        assert_eq!(daemon.task_processes(), []);
    }
}
