//! Swaps the released binary for this one, and back, under a home that is in use.

mod support;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use nix::sys::signal::Signal::{SIGTERM, SIGUSR2};
use serde_json::{Value, json};
use support::{BINARY, Daemon, Machine, PUPPET, Receiver, assert_has, id, pluck};

/// The commit of the last release.
const RELEASE: &str = "90ef16e";

static RELEASED: LazyLock<PathBuf> = LazyLock::new(build_release);

#[track_caller]
fn run(command: &mut Command, advice: &str) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{advice}\n{command:?}: {said}");
}

/// Builds it once, and keeps the binary. It has a target directory of its own: in ours, it would
/// replace the binary under test.
fn build_release() -> PathBuf {
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(env!("CARGO_MANIFEST_DIR"));
        git
    };
    run(
        git().args(["cat-file", "-e", &format!("{RELEASE}^{{commit}}")]),
        &format!("this clone lacks the released commit {RELEASE}; run `git fetch --unshallow`"),
    );
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{RELEASE}"));
    let (binary, build) = (cache.join("subagentd"), cache.join("build"));
    fs::create_dir_all(&cache).unwrap();
    // Another run of these tests may be building it.
    let lock = fs::File::open(&cache).unwrap();
    lock.lock().unwrap();
    if binary.exists() {
        return binary;
    }
    // A build that was cut short may have left half a file.
    let _ = fs::remove_dir_all(&build);
    copy_dependencies(&build.join("target/debug"));
    let archive = build.join("source.tar");
    run(git().args(["archive", RELEASE, "--output"]).arg(&archive), "cannot export the release");
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&build), "cannot unpack it");
    run(
        Command::new(env!("CARGO"))
            .args(["build", "--locked", "--bin", "subagentd", "--target-dir", "target"])
            .current_dir(&build),
        "cannot build the release; if it lacks a crate, run this test once with a network",
    );
    fs::rename(build.join("target/debug/subagentd"), &binary).unwrap();
    fs::remove_dir_all(build).unwrap();
    binary
}

/// Spares the release minutes of compiling. Cargo checks each, and builds those that do not fit.
/// They are copies, since it would write through a link.
fn copy_dependencies(to: &Path) {
    fs::create_dir_all(to.join("deps")).unwrap();
    let script = r#"cp -a .fingerprint build "$0" && cp -a deps/lib* "$0/deps""#;
    let ours = Path::new(BINARY).parent().unwrap();
    let copied = Command::new("sh").args(["-c", script]).arg(to).current_dir(ours).status();
    if !copied.unwrap().success() {
        eprintln!("cannot copy the compiled dependencies, so all of them are built again");
        fs::remove_dir_all(to).unwrap();
    }
}

/// By another process: a file that this one has had open for writing may not be executable yet.
fn install(machine: &Machine, binary: &Path) {
    let mut copy = machine.program("cp");
    run(copy.arg("--remove-destination").arg(binary).arg(machine.path("subagentd")), "");
}

fn serve(binary: &Path) -> Daemon {
    let machine = Machine::new(&format!("max_running = 1\n{PUPPET}"));
    machine.init_repository();
    install(&machine, binary);
    let mut command = machine.program(machine.path("subagentd"));
    command.arg("serve");
    machine.serve_with(command)
}

/// As docs/operations.md says to.
fn swap(daemon: &mut Daemon, binary: &Path) {
    install(&daemon.machine, binary);
    assert!(daemon.end(SIGUSR2).success());
    daemon.launch();
    assert_eq!(
        daemon.get("/v1/tasks").expect(200).get("damaged").unwrap_or(&json!([])),
        &json!([])
    );
}

/// One task of each kind that a home in use has.
struct Tasks {
    finished: String,
    in_worktree: String,
    waiting: String,
    queued: String,
}

const CHAT: &str = "/v1/conversations/chat/messages?wait=1m";

impl Tasks {
    fn start(daemon: &Daemon, receiver: &Receiver) -> Self {
        let body = json!({"agent": "puppet", "message": "try make; result one", "cwd": "~", "metadata": {"n": 1}});
        let finished =
            id(&daemon.with_header("idempotency-key", "k").post(CHAT, &body).expect(202));
        daemon.answer(&finished, 1, &json!({"decision": "allow", "remember": true})).expect(200);
        daemon.wait(&finished, "success");
        let in_worktree = daemon.shell("echo draft > b", json!({"worktree": true}));
        daemon.wait(&in_worktree, "success");
        let options = json!({"webhook": receiver.hook()});
        let waiting = daemon.puppet("say up; try make; result allowed", options);
        daemon.wait(&waiting, "waiting");
        let queued = daemon.shell("echo ran >> runs", json!({}));
        Self { finished, in_worktree, waiting, queued }
    }

    fn all(&self) -> [&String; 4] {
        [&self.finished, &self.in_worktree, &self.waiting, &self.queued]
    }

    /// The keeper of the waiting task is still the other binary's.
    fn answer(&self, daemon: &Daemon) {
        assert_eq!(daemon.send(&self.waiting, "result next", "next")["delivery"], "queued");
        daemon.answer(&self.waiting, 1, &json!({"decision": "allow"})).expect(200);
        daemon.wait(&self.waiting, "success");
        let turns = daemon.events_of(&self.waiting, "turn_end");
        assert_eq!(pluck(&turns, "final"), json!(["allowed", "next"]));
        daemon.wait(&self.queued, "success");
        assert_eq!(daemon.read("project/runs"), "ran\n");
    }

    fn resume(&self, daemon: &Daemon) {
        // It has its conversation, its remembered approval and its CLI's session.
        let orders = "try make; result $(cat /proc/$$/cmdline | tr -c a-z=- ' ')";
        let task = daemon.post(CHAT, &json!({"message": orders})).expect(202);
        let expected =
            json!({"task_id": self.finished, "status": "success", "turn": 2, "metadata": {"n": 1}});
        assert_has(&task, expected);
        assert!(task["final"].to_string().contains("--resume=session"), "{task:#}");
        let reused =
            daemon.with_header("idempotency-key", "k").post(CHAT, &json!({"message": ":"}));
        reused.refused(409, "key_reused", "Idempotency-Key");

        daemon.send(&self.in_worktree, "echo more >> b", "now");
        let changes = json!({"files_changed": 1, "insertions": 2, "deletions": 0});
        assert_eq!(daemon.wait(&self.in_worktree, "success")["worktree"]["changes"], changes);
        let diff = daemon.get(&format!("/v1/tasks/{}/diff", self.in_worktree)).text();
        assert!(diff.ends_with("+draft\n+more\n"), "{diff}");
    }

    fn delete(&self, daemon: &Daemon) {
        let branch = daemon.status(&self.in_worktree)["worktree"]["branch"].take();
        for id in self.all() {
            daemon.events(id);
            daemon.delete(&format!("/v1/tasks/{id}")).expect(204);
        }
        let script = format!("git show {}:b; git worktree list | wc -l", branch.as_str().unwrap());
        assert_eq!(daemon.machine.run_script(&script), "draft\nmore\n1");
        assert_eq!(daemon.task_processes(), []);
    }
}

fn carry_on_after_a_swap(from: &Path, to: &Path) {
    let (mut daemon, receiver) = (serve(from), Receiver::new());
    let tasks = Tasks::start(&daemon, &receiver);
    let unanswered = receiver.take();
    let before = tasks.all().map(|id| daemon.status(id));
    swap(&mut daemon, to);

    for (id, before) in tasks.all().into_iter().zip(before) {
        let after = daemon.status(id);
        for field in ["status", "turn", "final", "stdout_tail", "pid", "cwd"] {
            assert_eq!(after[field], before[field], "`{field}` of {after:#}");
        }
        for field in ["path", "branch", "base", "repository", "changes"] {
            assert_eq!(after["worktree"][field], before["worktree"][field], "{after:#}");
        }
        // A request has these only if both the keeper and the daemon know them.
        let requests = |task: &Value| {
            let mut requests = task["requests"].as_array().unwrap().clone();
            for request in &mut requests {
                request.as_object_mut().unwrap().retain(|name, _| name != "cwd" && name != "rules");
            }
            requests
        };
        assert_eq!(requests(&after), requests(&before));
    }
    let again = receiver.take();
    assert_eq!(again.id, unanswered.id);
    again.answer(200);
    tasks.answer(&daemon);
    for kind in ["task.turn_end", "task.turn_end", "task.finished"] {
        assert_eq!(receiver.take().answer(200)["type"], kind);
    }
    tasks.resume(&daemon);
    tasks.delete(&daemon);
}

#[test]
#[ignore = "builds the released commit; .ci/run runs it"]
fn tasks_of_the_release_are_answered_resumed_diffed_and_deleted_after_an_upgrade() {
    carry_on_after_a_swap(&RELEASED, BINARY.as_ref());
}

#[test]
#[ignore = "builds the released commit; .ci/run runs it"]
fn the_release_answers_resumes_diffs_and_deletes_our_tasks_after_a_downgrade() {
    carry_on_after_a_swap(BINARY.as_ref(), &RELEASED);
}

#[test]
#[ignore = "builds the released commit; .ci/run runs it"]
fn a_keeper_of_the_release_is_stopped_and_shut_down_after_an_upgrade() {
    for reason in ["requested", "shutdown"] {
        let mut daemon = serve(&RELEASED);
        let id = daemon.shell("setsid sleep 3000 & echo up; wait", json!({}));
        daemon.wait_for_output(&id, "up");
        swap(&mut daemon, BINARY.as_ref());
        if reason == "requested" {
            daemon.stop(&id);
        }
        assert!(daemon.end(SIGTERM).success());
        assert_eq!(daemon.task_processes(), []);
        daemon.launch();
        assert_has(&daemon.status(&id), json!({"status": "stopped", "reason": reason}));
    }
}

#[test]
#[ignore = "builds the released commit; .ci/run runs it"]
fn metadata_that_is_replaced_under_a_keeper_of_the_release_is_kept() {
    let mut daemon = serve(&RELEASED);
    let say = |daemon: &Daemon, n: u8| {
        let body = json!({"agent": "puppet", "message": "result ok", "keep_alive": "1h", "metadata": {"n": n}});
        daemon.post(CHAT, &body).expect(202)
    };
    let keeper = say(&daemon, 1)["keeper_pid"].take();
    swap(&mut daemon, BINARY.as_ref());
    let task = say(&daemon, 2);
    assert_has(&task, json!({"status": "idle", "turn": 2, "keeper_pid": keeper}));
    daemon.stop(&id(&task));
    daemon.crash_and_restart();
    assert_eq!(daemon.status(&id(&task))["metadata"], json!({"n": 2}));
}
