//! Every call answers and every stop is heard, whatever git does.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, Machine, assert_has, until, wait_until_asleep};

/// Git waits for ever to open this.
const TRAP: &str = "mkdir sub; mkfifo sub/.gitignore";
const IMPATIENT: &str = "[limits]\ngit_stall_timeout = '1s'";
/// So that no deadline of git's ends what the test means to end otherwise.
const PATIENT: &str = "[limits]\ngit_stall_timeout = '1h'\ngit_timeout = '1h'";

/// A `git` that waits before one subcommand, until it is released.
pub struct HeldGit<'a>(&'a Machine);

impl<'a> HeldGit<'a> {
    pub fn at(daemon: &'a Daemon, subcommand: &str) -> Self {
        let (real, user) = (fs::read_link(daemon.path("bin/git")).unwrap(), daemon.path("user"));
        let (real, user) = (real.display(), user.display());
        daemon.machine.run_script(&format!(
            "rm ../bin/git; cat > ../bin/git <<'END'\n\
             #!/bin/sh\n\
             case \" $* \" in *' {subcommand} '*)\n\
                 touch {user}/reached; until [ -e {user}/released ]; do sleep 0.01; done\n\
             esac\n\
             exec {real} \"$@\"\n\
             END\n\
             chmod +x ../bin/git"
        ));
        Self(&daemon.machine)
    }

    pub fn wait_until_reached(&self) {
        until("git to be run", || self.0.path("user/reached").exists());
    }

    pub fn release(&self) {
        fs::write(self.0.path("user/released"), "").unwrap();
    }
}

fn with_repository(config: &str) -> Daemon {
    let daemon = Daemon::new(config);
    daemon.machine.init_repository();
    daemon
}

fn finished(daemon: &Daemon, script: &str) -> String {
    let id = daemon.shell(script, json!({"worktree": true}));
    daemon.wait(&id, "success");
    id
}

fn in_workspace(daemon: &Daemon, id: &str, script: &str) {
    daemon.machine.run_script(&format!("cd {}; {script}", daemon.file(id, "workspace").display()));
}

/// Waits until a git has got as far as the [`TRAP`].
fn wait_for_a_trapped_git(daemon: &Daemon) {
    let is_trapped = |(_, command): &(u64, String)| command.contains("ls-files --others");
    until("git to hang", || daemon.task_processes().iter().any(is_trapped));
}

#[track_caller]
fn assert_nothing_of_git_is_left(daemon: &Daemon, id: &str) {
    until("git to be ended", || daemon.task_processes().is_empty());
    until("git's scratch directories to be removed", || {
        let mut files = fs::read_dir(daemon.file(id, "")).unwrap().flatten();
        !files.any(|file| file.file_name().to_string_lossy().starts_with(".git-"))
    });
}

#[track_caller]
fn assert_not_counted(task: &Value) {
    assert_eq!(task["worktree"]["changes"], json!(null));
    assert!(task["warnings"].to_string().contains("count"), "{task:#}");
}

#[test]
fn a_very_large_file_counts_as_changed_with_no_lines() {
    let daemon = with_repository("");
    let id = finished(&daemon, "yes 'a line of a log' | head -c 17000000 > log; echo two >> a");
    let changes = json!({"files_changed": 2, "insertions": 1, "deletions": 0, "binary_files": 1});
    assert_eq!(daemon.status(&id)["worktree"]["changes"], changes);
}

#[test]
fn changes_that_take_too_long_to_count_are_left_uncounted() {
    let daemon = with_repository(PATIENT);
    let id = finished(&daemon, TRAP);
    assert_not_counted(&daemon.status(&id));
    assert_nothing_of_git_is_left(&daemon, &id);
}

#[test]
fn a_timeout_ends_a_task_although_git_hangs() {
    let daemon = with_repository(IMPATIENT);
    let script = format!("{TRAP}; sleep 3000");
    let id = daemon.shell(&script, json!({"worktree": true, "timeout": "2s"}));
    let task = daemon.wait(&id, "error");
    assert_eq!(task["reason"], "timeout");
    assert_not_counted(&task);
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn the_turn_is_stored_before_counting_and_a_stop_meanwhile_keeps_its_success() {
    let daemon = with_repository("");
    let id = daemon.shell(&format!("{TRAP}; echo done"), json!({"worktree": true}));
    wait_for_a_trapped_git(&daemon);
    let events = fs::read_to_string(daemon.file(&id, "events.jsonl")).unwrap();
    assert!(events.contains(r#""type":"turn_end""#), "{events}");
    let task = daemon.stop(&id);
    assert_has(&task, json!({"status": "success", "reason": null, "final": "done\n"}));
    assert_not_counted(&task);
    assert_eq!(daemon.task_processes(), []);
}

#[test]
fn a_stop_is_heard_while_the_worktree_is_being_made() {
    let daemon = with_repository("");
    let git = HeldGit::at(&daemon, "read-tree");
    let id = daemon.shell("echo first", json!({"worktree": true}));
    git.wait_until_reached();
    assert_has(&daemon.stop(&id), json!({"status": "stopped", "reason": "requested"}));
    assert_eq!(daemon.task_processes(), []);
    assert!(!daemon.log().contains("killing it"), "{}", daemon.log());

    git.release();
    daemon.send(&id, "cat a", "now");
    assert_eq!(daemon.wait(&id, "success")["stdout_tail"], "one\n");
}

/// Diff and DELETE give 503 while git hangs, and work once `mend` has run.
fn assert_unavailable_until(daemon: &Daemon, id: &str, mend: impl FnOnce()) {
    let (task, diff) = (format!("/v1/tasks/{id}"), format!("/v1/tasks/{id}/diff"));
    daemon.get(&diff).refused(503, "unavailable", "git");
    daemon.delete(&task).refused(503, "unavailable", "git");
    assert_nothing_of_git_is_left(daemon, id);
    mend();
    assert!(daemon.get(&diff).text().contains("+draft"));
    daemon.delete(&task).expect(204);
}

#[test]
fn a_git_that_stalls_makes_diff_and_delete_unavailable() {
    let daemon = with_repository(IMPATIENT);
    let id = finished(&daemon, "echo draft > b");
    in_workspace(&daemon, &id, TRAP);
    assert_unavailable_until(&daemon, &id, || in_workspace(&daemon, &id, "rm -r sub"));
}

#[test]
fn a_git_that_runs_past_its_timeout_makes_diff_and_delete_unavailable() {
    let daemon = with_repository("[limits]\ngit_timeout = '2s'\ngit_stall_timeout = '1h'");
    let id = finished(&daemon, "echo draft > b");
    let git = HeldGit::at(&daemon, "diff-files");
    assert_unavailable_until(&daemon, &id, || git.release());
}

#[test]
fn a_delete_that_waits_for_git_holds_up_no_other_call() {
    let daemon = with_repository("max_running = 1");
    let id = finished(&daemon, "echo draft > b");
    daemon.occupy();
    let git = HeldGit::at(&daemon, "write-tree");
    let deleting = daemon.begin("DELETE", &format!("/v1/tasks/{id}"), "");
    git.wait_until_reached();
    let keyed = |key: u32| daemon.with_header("idempotency-key", &key.to_string());
    let sending = keyed(0).begin("POST", &format!("/v1/tasks/{id}/send"), r#"{"message": ":"}"#);
    wait_until_asleep(daemon.pid());

    daemon.status(&id);
    // Enough keys that some would share a lock with the one that waits, if any lock were shared.
    for key in 1..=128 {
        keyed(key).start(&json!({"agent": "shell", "prompt": ":"}));
    }
    git.release();
    deleting.reply().expect(204);
    let sent = sending.reply();
    assert!([404, 409].contains(&sent.status), "{}", sent.text());
}

#[test]
fn a_client_that_hangs_up_on_a_diff_leaves_no_git_behind() {
    let daemon = with_repository(PATIENT);
    let id = finished(&daemon, "echo draft > b");
    in_workspace(&daemon, &id, TRAP);
    let clients = [(); 3].map(|()| daemon.begin("GET", &format!("/v1/tasks/{id}/diff"), ""));
    wait_for_a_trapped_git(&daemon);
    drop(clients);
    assert_nothing_of_git_is_left(&daemon, &id);
}

#[test]
fn a_git_that_is_there_but_cannot_be_run_is_not_called_missing() {
    let daemon = with_repository("");
    daemon.machine.run_script("rm ../bin/git; touch ../bin/git");
    let body =
        json!({"agent": "shell", "prompt": ":", "cwd": daemon.path("project"), "worktree": true});
    let detail = daemon.post("/v1/tasks", &body).json()["detail"].to_string();
    assert!(detail.contains("ermission denied") && !detail.contains("install"), "{detail}");
}
