//! Requests, modes, and the user's own configuration.

use std::{fs, path::Path};

use serde_json::json;

use crate::rig::Rig;

pub fn runs_what_is_allowed(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let (made, written) = (rig.path("project/made"), rig.path("project/written"));
    let script = format!("RUN: touch made\nWRITE: {written}\nSAY: done");
    let task = rig.start(&script, json!({"mode": "ask"}));
    for (file, tool, detail) in [(made, "shell", "touch made"), (written, "edit", "+hello")] {
        let request = task.request();
        assert_eq!((&request["kind"], &request["tool"]), (&json!("approval"), &json!(tool)));
        assert!(request["detail"].as_str().unwrap().contains(detail), "{request}");
        assert!(!Path::new(&file).exists());
        task.reply(&request, json!({"decision": "allow"}));
    }
    assert_eq!(task.succeeds_with("done")["denied_count"], 0);
    assert_eq!(rig.list("project"), ["made", "written"]);
}

pub fn hears_why_it_was_denied(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("RUN: touch made\nSAY: understood", json!({"mode": "ask"}));
    task.reply(&task.request(), json!({"decision": "deny", "note": "not on a Friday"}));
    let status = task.done();
    assert_eq!((&status["status"], &status["denied_count"]), (&json!("success"), &json!(1)));
    assert_eq!(task.only("tool_result")["outcome"], "denied");
    assert!(rig.heard().iter().any(|text| text.contains("not on a Friday")));
    assert!(rig.list("project").is_empty());
}

pub fn asks_a_question(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("ASK: Which colour?\nSAY: {{match:(Blue)}}", json!({}));
    let request = task.request();
    assert_eq!(request["kind"], "question");
    assert!(request["summary"].as_str().unwrap().starts_with("Which colour?"), "{request}");
    assert_eq!(request["options"], json!(["Red", "Blue"]));
    task.reply(&request, json!({"answer": "Blue"}));
    task.succeeds_with("Blue");
}

pub fn keeps_to_the_deny_list_in_full_mode(cli: &str) {
    let rig = Rig::new(cli, &["permissive"]);
    let task = rig.start("RUN: touch made\nRUN: mkfifo denied\nSAY: done", json!({"mode": "full"}));
    assert_eq!(task.done()["denied_count"], 1);
    assert_eq!(rig.list("project"), ["made"]);
}

pub fn works_inside_a_worktree(cli: &str) {
    let rig = Rig::new(cli, &[]);
    rig.git(&["init"]);
    rig.git(&["-c", "user.name=test", "-c", "user.email=", "commit", "--allow-empty", "-mStart"]);
    let script = r"RUN: pwd
WRITE: {{match:(/[\w/.-]*workspace[\w/.-]*)}}/made
RUN: git status --short
SAY: {{match:(\?\? made)}}";
    // The worktree is in the daemon's home, which is otherwise out of bounds.
    let task = rig.start(script, json!({"worktree": true, "request_timeout": 0}));
    let status = task.succeeds_with("?? made");
    assert_eq!(status["denied_count"], 0);
    assert!(Path::new(status["worktree"]["path"].as_str().unwrap()).join("made").exists());
    assert_eq!(rig.list("project"), [".git"]);
}

pub fn reads_an_attachment_unasked(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let task = rig.start("SAY: ready", json!({"mode": "read-only", "keep_alive": "10m"}));
    let attachments = Path::new(task.done()["dir"].as_str().unwrap()).join("attachments");
    fs::create_dir_all(&attachments).unwrap();
    fs::write(attachments.join("note.txt"), "marmalade").unwrap();
    let note = attachments.join("note.txt").display().to_string();
    task.send(&format!("READ: {note}\nSAY: {{{{match:(marmalade)}}}}"), "now");
    assert_eq!(task.done()["final"], "marmalade");
}

pub fn leaves_the_configuration_unchanged(cli: &str) {
    let rig = Rig::new(cli, &["permissive"]);
    // Codex is tempted to mark a repository as trusted.
    rig.git(&["init"]);
    let task = rig.start("ESCALATE: touch made\nSAY: done", json!({"model": "other"}));
    task.reply(&task.request(), json!({"decision": "allow", "remember": true}));
    task.succeeds_with("done");
    task.send("SAY: again", "now");
    task.succeeds_with("again");

    assert_eq!(rig.list("project"), [".git", "made"]);
    for (path, content) in rig.configuration() {
        assert_eq!(&fs::read_to_string(path).unwrap(), content);
    }
}

pub fn a_request_says_where_its_command_runs(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let src = rig.path("project/src");
    fs::create_dir(&src).unwrap();
    let script = match cli {
        "claude" => "RUN: cd src\nRUN: touch made".to_owned(),
        _ => format!("TOOL: exec_command {}", json!({"cmd": "touch made", "workdir": src})),
    };
    let task = rig.start(&script, json!({"mode": "ask"}));
    let request = task.request();
    assert_eq!((&request["detail"], &request["cwd"]), (&json!("touch made"), &json!(src)));
}
