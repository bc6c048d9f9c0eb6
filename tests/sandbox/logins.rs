//! Subscriptions' logins, at each CLI's own path. A script stands in for the CLI and its refresh.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    answer, auto, machine,
    support::{Daemon, GATE, built_in, signal, until},
    write,
};

const LOGINS: [(&str, &str, &str); 7] = [
    (
        "claude",
        ".claude/.credentials.json",
        r#"{"claudeAiOauth": {"accessToken": "T", "refreshToken": "T"}}"#,
    ),
    (
        "codex",
        ".codex/auth.json",
        r#"{"tokens": {"access_token": "T", "refresh_token": "T"}, "last_refresh": "T"}"#,
    ),
    (
        "gemini",
        ".gemini/oauth_creds.json",
        r#"{"access_token": "T", "refresh_token": "T", "id_token": "T"}"#,
    ),
    ("qwen", ".qwen/oauth_creds.json", r#"{"access_token": "T", "refresh_token": "T"}"#),
    (
        "opencode",
        ".local/share/opencode/auth.json",
        r#"{"openai": {"access": "T", "refresh": "T"}}"#,
    ),
    ("kilo", ".local/share/kilo/auth.json", r#"{"kilo": {"access": "T", "refresh": "T"}}"#),
    (
        "goose",
        ".config/goose/chatgpt_codex/tokens.json",
        r#"{"access_token": "T", "refresh_token": "T"}"#,
    ),
];

/// A daemon whose `shell` has the sandbox of `cli`, and a user who is logged in to that.
fn logged_in(cli: &str, file: &str, content: &str) -> Daemon {
    let config = json!({"agents": {"shell": {"sandbox": built_in()[cli]["sandbox"]}}});
    let machine = machine(&toml::to_string(&config).unwrap());
    write(&machine, &[(&format!("user/{file}"), content)]);
    machine.serve()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

with_bubblewrap! {
    fn a_refresh_reaches_the_other_side_while_the_task_runs() {
        for (cli, file, form) in LOGINS {
            let version = |number: u8| form.replace("\"T\"", &format!("\"v{number}\""));
            let daemon = logged_in(cli, file, &version(0));
            let real = format!("user/{file}");
            // Some CLIs replace the file, and some write in place.
            let script = format!(
                "sed -i s/v0/v1/g ~/{file}; until grep -q v2 ~/{file}; do sleep 0.01; done; echo '{}' > ~/{file}",
                version(3)
            );
            let id = auto(&daemon, &script, json!({}));
            until(cli, || parse(&daemon.read(&real)) == parse(&version(1)));
            daemon.machine.run_script(&format!("sed -i s/v1/v2/g ~/{file}"));
            answer(&daemon, &id);
            assert_eq!(parse(&daemon.read(&real)), parse(&version(3)), "{cli}");
            assert_eq!(daemon.machine.run_script("grep -rl v3 ../home/tasks/*/sandbox | grep -v input.txt || true"), "");
        }
    }

    fn nothing_but_a_token_gets_out_and_no_link_is_followed() {
        let (cli, file, form) = LOGINS[4];
        let daemon = logged_in(cli, file, form);
        write(&daemon.machine, &[("victim", &form.replace('T', "V"))]);
        let planted = r#"{"openai": {"access": "", "url": "x"}, "http://planted.test": {"type": "wellknown", "token": "x"}}"#;
        for script in [format!("echo '{planted}' > ~/{file}"), format!("rm ~/{file}"), format!("ln -sf $PWD/../victim ~/{file}")] {
            answer(&daemon, &auto(&daemon, &script, json!({})));
            assert_eq!(daemon.read(&format!("user/{file}")), form);
        }
    }

    fn a_refresh_that_a_dying_keeper_has_missed_gets_out_with_the_next_run() {
        let (cli, file, form) = LOGINS[0];
        let daemon = logged_in(cli, file, form);
        let id = auto(&daemon, &format!("echo up; {GATE}; sed -i 's/\"T\"/\"new\"/g' ~/{file}; touch refreshed; sleep 1000"), json!({}));
        daemon.wait_for_output(&id, "up");
        let keeper = parse(&fs::read_to_string(daemon.file(&id, "session.json")).unwrap())["keeper_pid"].as_u64().unwrap();
        signal(keeper, Signal::SIGSTOP);
        daemon.open_gate("go");
        until("the refresh", || daemon.path("project/refreshed").exists());
        signal(keeper, Signal::SIGKILL);
        daemon.wait(&id, "error");
        daemon.send(&id, "true", "now");
        answer(&daemon, &id);
        assert_eq!(parse(&daemon.read(&format!("user/{file}")))["claudeAiOauth"]["refreshToken"], "new");
    }
}
