//! Every boundary, for the agents that need no model. The conformance suite has the real CLIs.

use std::fs;

use serde_json::{Value, json};

use crate::{
    boundaries::{COMMAND, VARIABLE, World},
    machine,
    support::{BINARY, Daemon, Machine},
};

const AGENTS: &str = r#"
[agents.filter]
protocol = "text"
command = ["sh"]

[agents.terminal]
protocol = "pty"
command = ["bash", "--norc"]
env = { PS1 = "ready> " }
pty.prompt = 'ready> $'
"#;

fn assert_held(config: &str, agent: &str, serve: fn(Machine) -> Daemon) {
    let mut machine = machine(&format!("{config}\n{AGENTS}"));
    machine.env.insert(VARIABLE.0.to_owned(), VARIABLE.1.to_owned());
    let daemon = serve(machine);
    World::new(&daemon, [].into_iter()).assert_held(|mut options: Value| {
        (options["agent"], options["keep_alive"]) = (json!(agent), json!(0));
        daemon.wait(&daemon.shell(COMMAND, options), "success");
    });
}

fn as_ordinary_user(machine: Machine) -> Daemon {
    // That user may not be able to reach the build.
    let binary = machine.path("subagentd");
    fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
    let mut chown = std::process::Command::new("find");
    chown.arg(machine.path("")).args([
        "!",
        "-name",
        "subagentd",
        "-exec",
        "chown",
        "-h",
        "65534",
        "{}",
        "+",
    ]);
    assert!(chown.status().unwrap().success(), "only root can run this");
    let mut serve = machine.program(which::which("setpriv").unwrap());
    serve.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(binary).arg("serve");
    let mut machine = machine;
    machine.env.extend(
        [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "safe.directory"),
            ("GIT_CONFIG_VALUE_0", "*"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    machine.serve_with(serve)
}

with_bubblewrap! {
    fn as_root() {
        for agent in ["shell", "filter", "terminal"] {
            assert_held("", agent, Machine::serve);
        }
    }

    fn as_an_ordinary_user() {
        for agent in ["shell", "filter", "terminal"] {
            assert_held("", agent, as_ordinary_user);
        }
    }

    fn as_on_a_kernel_that_cannot_tell_sockets_apart() {
        assert_held("sandbox.unix_sockets = 'none'", "shell", Machine::serve);
    }
}
