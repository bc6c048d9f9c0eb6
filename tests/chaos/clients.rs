//! Callers that do random things to tasks, and note what they were told.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::{
        RwLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Client, Daemon, eventually, id};

/// What one task's only caller was told. Each message has a mark, which it notes when it runs.
pub struct Played {
    pub id: String,
    /// The marks of the acknowledged messages, by their id.
    pub marks: BTreeMap<u64, u64>,
    /// Marks that were refused, or had not run when the task was reported finished.
    pub must_never_run: Vec<u64>,
}

pub struct Clients {
    client: RwLock<Client>,
    project: PathBuf,
    calls: AtomicUsize,
    small_disk: bool,
}

/// The marks that a task's scripts have noted in their file `ran` or `said`.
pub fn noted(project: &Path, file: &str, id: &str) -> Vec<u64> {
    let lines = fs::read_to_string(project.join(format!("{file}.{id}"))).unwrap_or_default();
    lines.lines().map(|mark| mark.parse().unwrap()).collect()
}

/// The task's guard, its keeper and whatever its CLI has started.
fn processes_of(id: &str) -> Vec<(i32, Vec<String>)> {
    let all = procfs::process::all_processes().unwrap().flatten();
    all.filter_map(|process| {
        let words = process.cmdline().ok()?;
        let marked = process.environ().ok()?.remove(OsStr::new("SUBAGENTD_TASK_ID"));
        let keeps = words.last().is_some_and(|dir| dir.ends_with(id));
        (keeps || marked.is_some_and(|marked| marked == id)).then_some((process.pid, words))
    })
    .collect()
}

fn script(mark: u64, puppet: bool, asks: bool, random: &mut Rng) -> String {
    let say = if puppet { "say" } else { "echo" };
    let extra = match random.u8(..8) {
        0 => "setsid sleep 3000 & true",
        1 if asks => "try make",
        2..5 => "sleep 0.05",
        _ => "true",
    };
    let end = if puppet { "result done" } else { "true" };
    format!(
        "echo {mark} >> ran.$SUBAGENTD_TASK_ID; {say} mark{mark}.; echo {mark} >> said.$SUBAGENTD_TASK_ID; {extra}; {end}"
    )
}

impl Clients {
    pub fn new(daemon: &Daemon, small_disk: bool) -> Self {
        let (client, project) = (RwLock::new(daemon.client.clone()), daemon.path("project"));
        Self { client, project, calls: AtomicUsize::new(0), small_disk }
    }

    /// A new daemon has a new port.
    pub fn connect(&self, daemon: &Daemon) {
        let mut client = self.client.write().unwrap();
        *client = daemon.with_token(&client.token);
    }

    pub fn with_token(mut self, token: &str) -> Self {
        self.client.get_mut().unwrap().token = token.to_owned();
        self
    }

    /// Repeats a call under the same key, as a client should, if the daemon died during it or was
    /// unavailable. It gives 507 only if no attempt can have taken effect.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let key = self.calls.fetch_add(1, SeqCst).to_string();
        let mut in_doubt = false;
        eventually("a daemon", || {
            let client = self.client.read().unwrap().with_header("idempotency-key", &key);
            match client.try_call(method, path, body.to_string().as_bytes()) {
                Ok(reply) if reply.status == 503 => {
                    in_doubt |= reply.text().contains("may have taken effect");
                    None
                }
                Ok(reply) if reply.status == 507 && in_doubt => None,
                Ok(reply) if reply.status == 204 => Some((204, Value::Null)),
                Ok(reply) => Some((reply.status, reply.json())),
                Err(_) => {
                    in_doubt = true;
                    None
                }
            }
        })
    }

    /// The reply, or `None` if the disk was full.
    pub fn post(&self, path: &str, body: &Value, expected: &[u16]) -> Option<Value> {
        let (status, reply) = self.call("POST", path, body);
        let disk_full = self.small_disk && status == 507;
        assert!(disk_full || expected.contains(&status), "{path}: {reply}");
        (!disk_full).then_some(reply)
    }

    /// Starts a task and does a few things to it.
    pub fn play(&self, random: &mut Rng) -> Played {
        let puppet = random.bool();
        let asks = puppet && random.bool();
        let body = json!({
            "agent": if puppet { "puppet" } else { "shell" },
            "cwd": self.project,
            "prompt": script(0, puppet, asks, random),
            "request_timeout": 0.3,
            "keep_alive": if puppet && random.bool() { 0.05 } else { 0.0 },
        });
        let started = eventually("room for a task", || self.post("/v1/tasks", &body, &[202]));
        let mut task =
            Played { id: id(&started), marks: [(1, 0)].into(), must_never_run: Vec::new() };
        let path = format!("/v1/tasks/{}", task.id);
        for mark in 1..random.u64(1..6) {
            let wait = random.choice(["", "?wait=10ms", "?wait=100ms"]).unwrap();
            let reply = match random.u8(..7) {
                0 => self.post(&format!("{path}/stop"), &json!({}), &[200]).inspect(|stopped| {
                    assert!(!stopped["finished_at"].is_null(), "{stopped:#}");
                }),
                1 => {
                    let decision = json!({"decision": random.choice(["allow", "deny"])});
                    self.post(&format!("{path}/requests/1"), &decision, &[200, 404, 409])
                }
                2 => {
                    let (status, reply) = self.call("GET", &format!("{path}{wait}"), &Value::Null);
                    assert_eq!(status, 200, "{reply}");
                    Some(reply)
                }
                _ => {
                    // The puppet does not listen while it asks, and obeys only the last of the
                    // messages that an interrupt joins.
                    let ways = ["next", "now", "interrupt"];
                    let when = ways[random.usize(..3 - usize::from(puppet) - usize::from(asks))];
                    let body = json!({"message": script(mark, puppet, asks, random), "when": when});
                    let sent = self.post(&format!("{path}/send{wait}"), &body, &[202]);
                    match sent.as_ref().map(|sent| sent["message_id"].as_u64().unwrap()) {
                        Some(message) => assert!(task.marks.insert(message, mark).is_none()),
                        None => task.must_never_run.push(mark),
                    }
                    sent
                }
            };
            if let Some(reply) = reply.filter(|reply| !reply["finished_at"].is_null()) {
                assert_eq!(processes_of(&task.id), [], "after {reply:#}");
                let ran = noted(&self.project, "ran", &task.id);
                task.must_never_run.extend(task.marks.values().filter(|mark| !ran.contains(mark)));
            }
        }
        task
    }
}
