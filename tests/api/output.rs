//! Output may be anything. It never breaks a task or a reply, and memory does not grow with it.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Daemon, GATE, PUPPET, assert_has, peak_memory};

/// The bytes that the pieces in stdout.jsonl stand for.
fn pieces(daemon: &Daemon, id: &str) -> Vec<u8> {
    let log = fs::read_to_string(daemon.file(id, "stdout.jsonl")).unwrap();
    let decode = |piece: Value| match (piece["text"].as_str(), piece["base64"].as_str()) {
        (Some(text), _) => text.as_bytes().to_vec(),
        (_, data) => data.map(|data| BASE64_STANDARD.decode(data).unwrap()).unwrap_or_default(),
    };
    log.lines().map(|line| decode(serde_json::from_str(line).unwrap())).collect::<Vec<_>>().concat()
}

#[test]
fn every_byte_is_kept_and_only_text_is_shown() {
    let daemon = Daemon::new("");
    let script = format!(
        r"printf '\e[31mred\e[0m \xff\0  \\ \xe8\xaa'; printf '\e[1mbad\xfe' >&2; {GATE}; printf '\x9e \e[3'; printf '2mend\xe8'"
    );
    let id = daemon.shell(&script, json!({}));
    daemon.wait_for_output(&id, "red");
    daemon.open_gate("go");
    let shown = "red \u{fffd}  \\ 語 end\u{fffd}";
    assert_has(
        &daemon.wait(&id, "success"),
        json!({"stdout_tail": shown, "final": shown, "stderr_tail": "bad\u{fffd}"}),
    );
    assert_eq!(pieces(&daemon, &id), b"\x1b[31mred\x1b[0m \xff\0  \\ \xe8\xaa\x9e \x1b[32mend\xe8");
}

#[test]
fn a_cut_tail_is_a_success_and_falls_between_characters() {
    let daemon = Daemon::new("");
    let id = daemon.shell(
        "for i in $(seq 3000); do printf 語語語語語語語語語語; printf 語 >&2; done",
        json!({}),
    );
    let task = daemon.wait(&id, "success");
    let all = json!(["stdout_tail", "stderr_tail", "final"]);
    assert_has(
        &task,
        json!({"stdout_tail": "語".repeat(666), "stderr_tail": "語".repeat(666), "truncated": all}),
    );
    let small = daemon.get(&format!("/v1/tasks/{id}?max_bytes=7")).expect(200);
    assert_has(&small, json!({"stdout_tail": "語語", "stderr_tail": "語語", "final": "語語"}));
    assert_eq!(
        daemon.get(&format!("/v1/tasks/{id}?max_bytes=1048576")).expect(200)["truncated"],
        json!([])
    );
    assert!(daemon.get(&format!("/v1/tasks/{id}/final")).text() == "語".repeat(30_000));
}

#[test]
fn one_enormous_line_is_kept_in_bounded_memory() {
    let daemon = Daemon::new("");
    let id = daemon
        .shell(&format!("head -c 60000000 /dev/zero | tr '\\0' x; echo end; {GATE}"), json!({}));
    let keeper = daemon.wait_for_output(&id, "end")["keeper_pid"].as_u64().unwrap();
    assert!(peak_memory(keeper) < 16 * 1024, "{} KiB", peak_memory(keeper));
    daemon.open_gate("go");
    daemon.wait(&id, "success");
    assert_eq!(daemon.get(&format!("/v1/tasks/{id}/stdout")).bytes.len(), 60_000_004);
    assert!(peak_memory(daemon.pid()) < 32 * 1024, "{} KiB", peak_memory(daemon.pid()));
    assert_eq!(pieces(&daemon, &id).len(), 60_000_004);
    assert_eq!(fs::metadata(daemon.file(&id, "final.md")).unwrap().len(), 1024 * 1024);
}

#[test]
fn a_flood_is_written_once_and_read_back_whole() {
    let daemon = Daemon::new("");
    let id = daemon.shell(r#"seq -f '"%.0f" 語' 3000000; printf '\e[1mend'"#, json!({}));
    assert!(
        daemon.wait(&id, "success")["stdout_tail"]
            .as_str()
            .unwrap()
            .ends_with("\"3000000\" 語\nend")
    );
    let expected: String = (1..=3_000_000).map(|n| format!("\"{n}\" 語\n")).collect();
    assert!(daemon.get(&format!("/v1/tasks/{id}/stdout")).text() == expected + "end");
    let size = |name| fs::metadata(daemon.file(&id, name)).unwrap().len();
    assert!(size("events.jsonl") < size("stdout.jsonl") / 2);
}

#[test]
fn a_protocol_line_of_100_mb_is_stored_whole_and_skipped() {
    let daemon = Daemon::new(PUPPET);
    let script = r#"printf '{"big":"'; head -c 100000000 /dev/zero | tr '\0' x; echo '"}'"#;
    fs::write(daemon.path("project/big"), script).unwrap();
    let id = daemon.puppet("bash big; result done", json!({"keep_alive": "1h"}));
    let task = daemon.wait(&id, "idle");
    assert_eq!(task["final"], "done");
    assert!(peak_memory(task["keeper_pid"].as_u64().unwrap()) < 16 * 1024);
    assert!(
        daemon.events_of(&id, "notice")[0]["text"].as_str().unwrap().contains("100000010 bytes")
    );
    let log = fs::read_to_string(daemon.file(&id, "stdout.jsonl")).unwrap();
    assert!(log.lines().any(|line| line.len() == 100_000_010 && line.starts_with("{\"big\":\"x")));
}

#[test]
fn stray_broken_and_unfinished_protocol_lines_do_not_break_the_turn() {
    let daemon = Daemon::new(PUPPET);
    let script = r#"printf 'warning \xff\n\n[1]\n{"type":"stream_event","event":{"del'; sleep 0.05
        printf 'ta":{"text":"split \\ud83d \xfe"}}}\n{"type":"result","subtype":"success","result":"done"}'"#;
    fs::write(daemon.path("project/odd"), script).unwrap();
    let id = daemon.puppet("exec bash odd", json!({}));
    assert_has(
        &daemon.wait(&id, "success"),
        json!({"final": "done", "stdout_tail": "split \u{fffd} \u{fffd}"}),
    );
    assert!(pieces(&daemon, &id).starts_with(b"warning \xff\n"));
}

#[test]
fn too_much_output_is_a_failure() {
    let daemon = Daemon::new(&format!("[limits]\noutput_bytes = 2000000\n{PUPPET}"));
    let ids = [
        daemon.shell("yes", json!({})),
        daemon.shell("yes >&2", json!({})),
        daemon.puppet("cat /dev/zero", json!({})),
    ];
    for id in ids {
        assert_eq!(daemon.wait(&id, "error")["reason"], "output_overflow");
        daemon.send(&id, "touch ran", "now");
        assert_eq!(daemon.wait(&id, "error")["reason"], "output_overflow");
    }
    assert!(!daemon.path("project/ran").exists());
    assert_eq!(daemon.task_processes(), []);
}
