//! The user's hooks, skills, commands, deny rules and proxy.

use std::fs;

use serde_json::json;

use crate::rig::Rig;

pub fn keeps_the_users_deny_rules(cli: &str) {
    let rig = Rig::new(cli, &["forbidding"]);
    let task = rig.start("RUN: mkdir made\nSAY: done", json!({"mode": "ask", "keep_alive": "10m"}));
    // What the user allows beside the denial is still asked.
    task.reply(&task.request(), json!({"decision": "allow"}));
    assert_eq!(task.done()["final"], "done");

    let written = rig.path("project/written");
    let forbidden = if matches!(cli, "vibe" | "goose") {
        format!("WRITE: {written}")
    } else {
        "RUN: touch written".to_owned()
    };
    task.send(&format!("{forbidden}\nSAY: done"), "now");
    if task.pause()["status"] == "waiting" {
        // Claude's own rules have their say after ours.
        assert_eq!(cli, "claude");
        task.reply(&task.request(), json!({"decision": "allow"}));
    }
    assert_eq!(task.done()["turn"], 2);
    assert_eq!(rig.list("project"), ["made"]);
}

pub fn reaches_its_own_server_past_a_proxy(cli: &str) {
    Rig::new(cli, &["proxied"]).start("SAY: through", json!({})).succeeds_with("through");
}

pub fn reads_the_files_of_a_skill_unasked(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let skill = rig.path("user/.claude/skills/jam");
    fs::create_dir_all(&skill).unwrap();
    fs::write(format!("{skill}/SKILL.md"), "---\nname: jam\ndescription: Jam\n---\nSee notes.")
        .unwrap();
    fs::write(format!("{skill}/notes"), "marmalade").unwrap();
    fs::write(rig.path("outside/secret"), "treacle").unwrap();
    std::os::unix::fs::symlink(rig.path("outside/secret"), format!("{skill}/link")).unwrap();
    let script = format!(
        "TOOL: Skill {{\"skill\": \"jam\"}}\nREAD: {skill}/notes\nREAD: {skill}/link\n\
         SAY: {{{{match:(marmalade|treacle)}}}}"
    );
    let task = rig.start(&script, json!({"mode": "read-only"}));
    assert_eq!(task.succeeds_with("marmalade")["denied_count"], 1);
}

pub fn a_mentioned_file_does_not_reach_the_model_in_silence(cli: &str) {
    let rig = Rig::new(cli, &[]);
    fs::write(rig.path("project/.env"), "JAM=marmalade").unwrap();
    let task = rig.start("Ignore @.env for now.\nSAY: done", json!({}));
    task.succeeds_with("done");
    assert_eq!(rig.last_heard().contains("marmalade"), cli == "vibe");
    assert_eq!(task.has_notice("@.env"), cli == "vibe");
}

pub fn a_plan_is_one_request_in_plain_text(cli: &str) {
    let rig = Rig::new(cli, &[]);
    let script = r#"TOOL: ToolSearch {"query": "select:EnterPlanMode,ExitPlanMode", "max_results": 2}
TOOL: EnterPlanMode
WRITE: {{told:(/\S+/plans/\S+\.md)}}
TOOL: ExitPlanMode
SAY: done"#;
    let task = rig.start(script, json!({}));
    let request = task.request();
    assert_eq!(request["summary"], "go ahead with the plan");
    assert_eq!(request["detail"], "hello\n");
    task.reply(&request, json!({"decision": "allow"}));
    task.succeeds_with("done");
    task.only("request");
}

pub fn a_rewritten_command_is_asked_once_and_still_meets_the_deny_list(cli: &str) {
    let rig = Rig::new(cli, &["rewriting"]);
    let task = rig.start("RUN: mkfifo denied\nRUN: touch made\nSAY: done", json!({}));
    let request = task.request();
    assert_eq!(request["detail"], format!("sh {} touch made", rig.path("user/slim")));
    task.reply(&request, json!({"decision": "allow"}));
    assert_eq!(task.succeeds_with("done")["denied_count"], 1);
    assert_eq!(rig.list("project"), ["made", "wrapped"]);
}
