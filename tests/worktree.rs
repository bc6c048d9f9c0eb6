//! Worktrees through the real daemon. The corners of git itself are in `src/git/tests.rs`.

mod support;

use serde_json::json;
use support::Daemon;

/// A daemon whose `project` is a repository with one commit. Git knows no name for the user.
fn with_repository() -> Daemon {
    let daemon = Daemon::new("max_running = 10");
    sh(&daemon, "git init -qb main; mkdir src; echo one > a; echo two > src/b; git add .");
    sh(&daemon, &format!("{COMMIT} first"));
    daemon
}

const COMMIT: &str = "git -c user.name=test -c user.email=test commit -qam";

#[track_caller]
fn sh(daemon: &Daemon, script: &str) -> String {
    let output = daemon.machine.program("bash").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn start(daemon: &Daemon, script: &str) -> String {
    daemon.shell(script, json!({"worktree": true}))
}

fn diff(daemon: &Daemon, id: &str) -> String {
    let reply = daemon.get(&format!("/v1/tasks/{id}/diff"));
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.text()
}

fn delete(daemon: &Daemon, id: &str) {
    daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
}

#[test]
fn work_is_kept_apart_across_follow_ups_and_comes_back_as_a_patch() {
    let daemon = with_repository();
    sh(&daemon, "echo mine > untracked");
    let script = format!("cat b; echo more >> b; {COMMIT} work; rm ../a");
    let id = daemon.shell(&script, json!({"worktree": true, "cwd": daemon.path("project/src")}));
    let task = daemon.wait(&id, "success");
    assert_eq!(task["cwd"], json!(daemon.file(&id, "workspace/src")));
    assert_eq!(task["worktree"]["base"], sh(&daemon, "git rev-parse HEAD"));
    assert!(task["warnings"].to_string().contains("uncommitted changes"), "{task:#}");

    daemon.send(&id, r"printf '\0\1' > binary; echo new > c", "now");
    let task = daemon.wait(&id, "success");
    let changes = json!({"files_changed": 4, "insertions": 2, "deletions": 1, "binary_files": 1});
    assert_eq!(task["worktree"]["changes"], changes);
    assert_eq!(sh(&daemon, "git status -s; git log --format=%s"), "?? untracked\nfirst");

    std::fs::write(daemon.path("patch"), diff(&daemon, &id)).unwrap();
    let applied = sh(&daemon, "git apply ../patch; test ! -e a; cat src/binary src/b src/c");
    assert_eq!(applied, "\0\u{1}two\nmore\nnew");
}

#[test]
fn the_diff_is_there_while_it_runs_and_stop_and_delete_keep_the_work() {
    let daemon = with_repository();
    let id = start(&daemon, "echo draft > c; echo written; sleep 600");
    daemon.wait_for_output(&id, "written");
    assert!(diff(&daemon, &id).contains("+draft"));

    let worktree = daemon.stop(&id)["worktree"].take();
    assert_eq!(worktree["changes"]["insertions"], 1);
    delete(&daemon, &id);
    let branch = worktree["branch"].as_str().unwrap();
    assert_eq!(sh(&daemon, &format!("git show {branch}:c; git worktree list | wc -l")), "draft\n1");
}

#[test]
fn a_timeout_keeps_the_work() {
    let daemon = with_repository();
    let id = daemon.shell("echo draft > c; sleep 600", json!({"worktree": true, "timeout": "3s"}));
    assert_eq!(daemon.wait(&id, "error")["reason"], "timeout");
    assert!(diff(&daemon, &id).contains("+draft"));
}

#[test]
fn ten_at_once_share_a_repository_and_empty_branches_go() {
    let daemon = with_repository();
    let meeting = daemon.path("user");
    let meet = format!(
        "touch {0}/$$.here; until [ $(ls {0}/*.here | wc -l) = 10 ]; do sleep 0.05; done",
        meeting.display()
    );
    let script = |n| format!("{meet}; cat a; {}", if n < 3 { "echo work > a" } else { ":" });
    let ids: Vec<_> = (0..10).map(|n| start(&daemon, &script(n))).collect();
    for id in &ids {
        let task = daemon.wait(id, "success");
        assert_eq!((&task["final"], &task["warnings"]), (&json!("one\n"), &json!([])));
    }
    ids.iter().for_each(|id| delete(&daemon, id));
    assert_eq!(sh(&daemon, "git branch | wc -l; git worktree list | wc -l; cat a"), "4\n1\none");
}

#[test]
fn without_a_repository_a_commit_or_git_the_start_is_refused() {
    let daemon = Daemon::new("");
    let refused = |words: &str| {
        let body = json!({"agent": "shell", "prompt": ":", "cwd": daemon.path("project"), "worktree": true});
        let problem = daemon.post("/v1/tasks", &body).expect(400);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    };
    refused("not in a git repository");
    sh(&daemon, "git init -q");
    refused("no commit yet");
    sh(&daemon, "rm ../bin/git");
    refused("cannot run `git`");
}

#[test]
fn two_tasks_that_may_write_in_one_directory_are_both_warned() {
    let daemon = with_repository();
    let running = |options| {
        let id = daemon.shell("echo here; sleep 600", options);
        daemon.wait_for_output(&id, "here");
        id
    };
    let options = [json!({}), json!({"mode": "read-only"}), json!({"worktree": true}), json!({})];
    let ids = options.map(running);
    let is_warned = |id: &String| daemon.status(id)["warnings"] != json!([]);
    support::until("the first task's warning", || is_warned(&ids[0]));
    assert_eq!(ids.each_ref().map(is_warned), [true, false, false, true]);
}
