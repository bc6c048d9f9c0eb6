//! No agent or caller can send the terminal an escape code.

use serde_json::json;

use crate::{
    screen::Screen,
    support::{BINARY, Daemon, PUPPET, id},
};

const CODES: &str = "a\x1b]0;title\x07b\x1b[2Jc\u{9b}2Jd\x08\x7fe";

/// What a command shows on a terminal, which must be free of control characters.
#[track_caller]
fn shown(daemon: &Daemon, arguments: &[&str], code: i32) -> String {
    let text = Screen::new(daemon.machine.program(BINARY).args(arguments).env("NO_COLOR", "1"))
        .exits(code);
    let is_code = |c: char| c.is_control() && c != '\n' && c != '\t';
    assert!(!text.contains(is_code), "{arguments:?} showed {text:?}");
    text
}

#[test]
fn output_prompts_paths_and_metadata_stay_text() {
    let daemon = Daemon::new("");
    let cwd = daemon.path("project").join(CODES);
    std::fs::create_dir(&cwd).unwrap();
    let script = format!("echo '{CODES}'; echo '{CODES}' >&2; exit 1");
    let id = daemon.shell(&script, json!({"cwd": cwd, "metadata": {CODES: CODES}}));
    daemon.wait(&id, "error");
    for (arguments, code) in [
        (&["status", &id][..], 0),
        (&["ls"], 0),
        (&["logs", &id], 0),
        (&["wait", &id], 1),
        (&["stop", &id], 0),
        (&["send", "-f", &id, &script], 1),
        (&["run", "-a", "shell", &script], 1),
        (&["start", "-a", CODES, "x"], 1),
    ] {
        shown(&daemon, arguments, code);
        shown(&daemon, &[arguments, &["--json"]].concat(), code);
    }
    assert!(shown(&daemon, &["logs", "--stderr", &id], 0).starts_with("abc"));
    assert_eq!(daemon.machine.json(&["status", &id])["metadata"], json!({CODES: CODES}));
}

#[test]
fn an_approval_spells_out_what_a_sequence_would_hide() {
    let daemon = Daemon::new(PUPPET);
    let id = daemon.shell("make \x1b]; rm -r src\x07 \u{202e}x", json!({"mode": "ask"}));
    daemon.wait(&id, "waiting");
    for (command, code) in [("status", 0), ("wait", 4)] {
        let text = shown(&daemon, &[command, &id], code);
        assert!(text.contains(r"make \u{1b}]; rm -r src\u{7} \u{202e}x"), "{text}");
    }
    shown(&daemon, &["answer", &id, "deny"], 0);
}

#[test]
fn a_diff_is_safe_on_a_terminal_and_exact_in_a_pipe() {
    let daemon = Daemon::new("");
    daemon.machine.init_repository();
    let script = r"printf '\033[2J\r\n\377 no newline' > a; printf '\0\1' > binary";
    let id = id(&daemon.machine.json(&["run", "-wa", "shell", script]));
    assert!(shown(&daemon, &["diff", &id], 0).contains("-one\n+\\u{1b}[2J\\r\n"));
    let patch = daemon.get(&format!("/v1/tasks/{id}/diff")).bytes;
    assert_eq!(daemon.machine.cli(&["diff", &id]).stdout, patch);
    daemon.machine.bash(&format!("$0 diff {id} | git apply; test -e binary")).is(0, "", "");
    assert_eq!(std::fs::read(daemon.path("project/a")).unwrap(), b"\x1b[2J\r\n\xff no newline");
}
