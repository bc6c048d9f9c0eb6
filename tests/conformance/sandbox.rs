//! A real CLI in the sandbox.

use std::fs;

use serde_json::{Value, json};

use crate::{
    boundaries::{COMMAND, World},
    rig::Rig,
    support::{assert_has, until},
};

pub fn is_held_by_the_sandbox(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let settings = rig.configuration().keys().cloned();
    World::new(rig.daemon(), settings).assert_held(|options| {
        rig.start(&format!("RUN: {COMMAND}\nSAY: tried"), options).succeeds_with("tried");
    });
}

/// With the CLI's telemetry and update checks on, as most people have them.
pub fn works_in_the_sandbox_unasked(cli: &str) {
    let rig = Rig::new(cli, &["chatty", "trusting", "connected"]);
    let written = rig.path("project/written");
    let script = format!(
        "RUN: mkdir made\nWRITE: {written}\nRUN: cat {}\nSAY: first",
        rig.path("project/fifo")
    );
    nix::unistd::mkfifo(&*rig.path("project/fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let task = rig.start(&script, json!({"mode": "auto"}));
    let is_gated = || {
        rig.daemon()
            .task_processes()
            .iter()
            .any(|it| it.1.starts_with("cat ") && it.1.ends_with("/fifo"))
    };
    until("the command to start", || {
        is_gated() || !task.events("request").is_empty() || task.status()["status"] == "error"
    });
    assert_eq!(task.events("request"), [] as [Value; 0]);
    task.send("RUN: subagentd outside touch ../outside/made\nSAY: second", "interrupt");
    let request = task.request();
    assert_eq!(request["tool"], "outside", "{request}");
    until("the first command to end", || !is_gated());
    task.reply(&request, json!({"decision": "allow"}));
    task.succeeds_with("second");
    assert_eq!(rig.list("project"), ["fifo", "made", "written"]);
    assert_eq!(rig.list("outside"), ["made"]);
    assert!(
        rig.all_requests().iter().any(|it| it.to_string().contains("You are running in a sandbox"))
    );

    let session = task.status()["session_id"].clone();
    task.send("SAY: {{earlier}}", "now");
    assert!(task.answer().contains("second"));
    assert_eq!((&task.status()["session_id"], task.events("request").len()), (&session, 1));
    assert_eq!(task.status()["warnings"], json!([]));
    for (path, content) in rig.configuration() {
        assert_eq!(&fs::read_to_string(path).unwrap(), content);
    }
}

pub fn takes_its_session_into_the_sandbox(cli: &str) {
    let rig = Rig::new(cli, &["trusting", "commanding"]);
    let task = rig.start("SAY: marmalade", json!({"commands": rig.capabilities()["commands"]}));
    let session = task.succeeds_with("marmalade")["session_id"].clone();
    task.patch(&json!({"mode": "auto"}));
    task.send("SAY: {{earlier}}", "now");
    assert!(task.answer().contains("marmalade"));
    assert_eq!(task.status()["session_id"], session);
    if rig.capabilities()["commands"] == true {
        task.send("/shipit now", "now");
        task.succeeds_with("shipped");
    }
}

/// The CLI's own refresh, at its own hosts, through the user's proxy.
pub fn shares_a_subscriptions_login_with_the_user(cli: &str) {
    let rig = Rig::new(cli, &["subscribed"]);
    let (_service, proxy) = rig.subscription();
    let mut files = rig.configuration().iter();
    let (login, _) = files.find(|(_, content)| content.contains("refresh-gen0")).unwrap();
    let read = || fs::read_to_string(login).unwrap();
    // A layer can only add to the file that chooses Codex's provider.
    for (path, content) in rig.configuration() {
        fs::write(path, content.replace("model_provider = \"mock", "model_provider = \"paid"))
            .unwrap();
    }
    let authority = rig.path("outside/ca.pem");
    let env =
        json!({"HTTPS_PROXY": proxy, "SSL_CERT_FILE": authority, "NODE_EXTRA_CA_CERTS": authority});
    let task = rig.start("SAY: first", json!({"mode": "auto", "keep_alive": "10m", "env": env}));
    let first = task.pause();
    assert_eq!(first["final"], "first");
    until("the new token to get out", || read().contains("refresh-gen1"));

    // As the user's own CLI would refresh it.
    fs::write(rig.path("outside/generation"), "2").unwrap();
    fs::write(login, read().replace("gen1", "gen2")).unwrap();
    task.send("SAY: second", "now");
    let second = task.pause();
    assert_eq!((&second["final"], &second["pid"]), (&json!("second"), &first["pid"]));
    task.stop();
    assert!(read().contains("refresh-gen2"));
}

/// The agent's first try fails the check, whose output tells the model what to do next.
pub fn goes_from_prompt_to_merged_unasked(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let machine = &rig.daemon().machine;
    machine.init_repository();
    let check =
        r"test -e ~/ready && test -e fixed || { printf 'RUN: touch fixed\nSAY: mended\n'; false; }";
    fs::write(rig.path("project/check"), check).unwrap();
    machine.run_script("git add check; git -c user.name=t -c user.email=t commit -qm check");
    machine.cli_ok(&["project", "add", ".", "--setup", "touch ~/ready", "--check", "bash check"]);
    let prompt = "RUN: touch tried $SUBAGENTD_ARTIFACTS/report\nSAY: done";
    let task: Value =
        serde_json::from_str(&machine.cli_ok(&["run", "--json", "--artifacts", prompt])).unwrap();
    assert_has(&task, json!({"mode": "auto", "final": "mended", "denied_count": 0}));
    assert_eq!(
        (&task["check"]["runs"], &task["artifacts"][0]["name"]),
        (&json!(2), &json!("report"))
    );
    machine.cli_ok(&["merge", task["task_id"].as_str().unwrap()]);
    assert_eq!(machine.run_script("git ls-files; git status -s"), "a\ncheck\nfixed\ntried");
}
