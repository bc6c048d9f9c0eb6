//! Clients start, send, answer and stop at random while daemons, guards, keepers and CLIs are
//! killed at random. Afterwards every promise is checked against what the agents really did.
//!
//! `CHAOS_SEED` picks the choices; the timing is the machine's own.

mod support;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::{
        Mutex, RwLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use support::{Client, Daemon, PUPPET, eventually, id, until};

const CLIENTS: usize = 4;

/// A task that was acknowledged, and the marks of its acknowledged messages, by their id.
struct Acknowledged {
    id: String,
    marks: BTreeMap<u64, u64>,
}

/// What the clients and the killer share.
struct World {
    client: RwLock<Client>,
    project: std::path::PathBuf,
    calls: AtomicUsize,
    keepers_killed: Mutex<BTreeSet<String>>,
}

impl World {
    /// Repeats a call that the daemon died during, under the same key, as a client should.
    fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let key = self.calls.fetch_add(1, SeqCst).to_string();
        eventually("a daemon", || {
            let client = self.client.read().unwrap().with_header("idempotency-key", &key);
            let reply = client.try_call("POST", path, body.to_string().as_bytes()).ok()?;
            Some((reply.status, reply.json()))
        })
    }

    /// Starts a task and does a few things to it.
    fn play(&self, random: &mut Rng) -> Acknowledged {
        let puppet = random.bool();
        let asks = puppet && random.bool();
        let script = |mark: u64, random: &mut Rng| {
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
        };
        let agent = if puppet { "puppet" } else { "shell" };
        let mut body = json!({"agent": agent, "cwd": self.project, "prompt": script(0, random), "request_timeout": 0.3});
        body["keep_alive"] = json!(if puppet && random.bool() { 0.05 } else { 0.0 });
        let (status, started) = self.post("/v1/tasks", &body);
        assert_eq!(status, 202, "{started}");
        let mut task = Acknowledged { id: id(&started), marks: [(1, 0)].into() };
        let path = format!("/v1/tasks/{}", task.id);
        for mark in 1..random.u64(1..5) {
            let wait = random.choice(["", "?wait=10ms", "?wait=100ms"]).unwrap();
            match random.u8(..6) {
                0 => assert_eq!(self.post(&format!("{path}/stop"), &json!({})).0, 200),
                1 => {
                    let decision = json!({"decision": random.choice(["allow", "deny"])});
                    let (status, reply) = self.post(&format!("{path}/requests/1"), &decision);
                    assert!([200, 404, 409].contains(&status), "{reply}");
                }
                _ => {
                    // The puppet does not listen while it asks, and obeys only the last of the
                    // messages that an interrupt joins.
                    let ways = ["next", "now", "interrupt"];
                    let when = ways[random.usize(..3 - usize::from(puppet) - usize::from(asks))];
                    let body = json!({"message": script(mark, random), "when": when});
                    let (status, sent) = self.post(&format!("{path}/send{wait}"), &body);
                    assert_eq!(status, 202, "{sent}");
                    assert!(
                        task.marks.insert(sent["message_id"].as_u64().unwrap(), mark).is_none()
                    );
                }
            }
        }
        task
    }

    /// Kills one process of the daemon's, if there is one.
    fn kill_one(&self, daemon: &Daemon, random: &mut Rng) -> bool {
        let is_target = |(_, command): &(u64, String)| {
            command.starts_with("subagentd keep") || command.contains("bash")
        };
        let targets: Vec<_> = daemon.task_processes().into_iter().filter(is_target).collect();
        let Some((pid, command)) = random.choice(&targets) else { return false };
        let kept = command.strip_prefix("subagentd keep").and_then(|dir| dir.rsplit('/').next());
        self.keepers_killed.lock().unwrap().extend(kept.map(str::to_owned));
        // Sometimes guard and keeper together.
        let both = kept.is_some() && random.u8(..4) == 0;
        let victims =
            targets.iter().filter(|(other, same)| other == pid || (both && same == command));
        victims.filter(|(pid, _)| kill(Pid::from_raw(*pid as i32), Signal::SIGKILL).is_ok()).count()
            > 0
    }

    fn check(&self, daemon: &Daemon, task: &Acknowledged) -> String {
        let Acknowledged { id, marks } = task;
        let status = daemon.wait_until(id, "the end", |task| !task["finished_at"].is_null());
        let events = daemon.events(id);
        let story = || events.iter().map(|event| format!("{event}\n")).collect::<String>();
        assert_eq!(status["seq"], events.len(), "{}", story());
        assert_eq!(events.last().unwrap()["status"], status["status"], "{}", story());
        let keeper_killed = self.keepers_killed.lock().unwrap().contains(id);
        assert!(
            keeper_killed || events.iter().all(|event| event["reason"] != "lost"),
            "{id}: {}",
            story()
        );
        let expected =
            [json!(null), json!("requested"), json!("lost"), json!("crashed"), json!("exit")];
        assert!(expected.contains(&status["reason"]), "{}", story());

        let with_state = |state: &str| -> Vec<u64> {
            events
                .iter()
                .filter(|event| event["state"] == state)
                .map(|event| event["message_id"].as_u64().unwrap())
                .collect()
        };
        let (delivered, ids) = (with_state("delivered"), Vec::from_iter(marks.keys().copied()));
        let mut settled = [delivered.clone(), with_state("dropped")].concat();
        settled.sort_unstable();
        assert!(
            with_state("accepted") == ids && settled == ids && delivered.is_sorted(),
            "{id}: {}",
            story()
        );

        let noted = |file: &str| -> Vec<u64> {
            let lines =
                fs::read_to_string(self.project.join(format!("{file}.{id}"))).unwrap_or_default();
            lines.lines().map(|mark| mark.parse().unwrap()).collect()
        };
        let ran = noted("ran");
        assert!(ran.is_sorted_by(|a, b| a < b), "{id} ran {ran:?}: {}", story());
        for turn in events
            .iter()
            .filter(|event| event["type"] == "turn_end" && event["outcome"] == "success")
        {
            let mut of_turn = turn["message_ids"]
                .as_array()
                .unwrap()
                .iter()
                .map(|id| marks[&id.as_u64().unwrap()]);
            assert!(of_turn.all(|mark| ran.contains(&mark)), "{id} ran {ran:?}: {}", story());
        }
        let log = daemon.get(&format!("/v1/tasks/{id}/stdout")).text();
        let complete = noted("said").iter().all(|mark| log.contains(&format!("mark{mark}.")));
        assert!(complete || keeper_killed, "{id} lost output: {}", story());
        assert!(daemon.file(id, "final.md").exists());
        format!("{} {}", status["status"], status["reason"])
    }
}

/// Each round ends with all its tasks checked and deleted. The last quarter of the rounds spare
/// the daemon, to see whether it grows.
fn chaos(rounds: usize, tasks_per_client: usize, least_kills: usize) {
    let seed = std::env::var("CHAOS_SEED").map_or(7420, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let mut daemon = Daemon::new(&format!("grace = '100ms'\n{PUPPET}"));
    let world = World {
        client: RwLock::new(daemon.client.clone()),
        project: daemon.path("project"),
        calls: AtomicUsize::new(0),
        keepers_killed: Mutex::default(),
    };
    let (mut kills, mut daemon_kills, mut outcomes, mut sizes) =
        (0, 0, BTreeMap::new(), Vec::new());
    for round in 0..rounds * 20 {
        if round >= rounds && kills >= least_kills {
            break;
        }
        let spare_daemon = round >= rounds - rounds / 4;
        let tasks: Vec<Acknowledged> = std::thread::scope(|threads| {
            let clients: Vec<_> = (0..CLIENTS)
                .map(|_| {
                    let (world, mut random) = (&world, random.fork());
                    threads.spawn(move || {
                        (0..tasks_per_client).map(|_| world.play(&mut random)).collect::<Vec<_>>()
                    })
                })
                .collect();
            while !clients.iter().all(|client| client.is_finished()) {
                std::thread::sleep(Duration::from_millis(random.u64(..200)));
                if !spare_daemon && random.u8(..4) == 0 {
                    daemon.crash_and_restart();
                    *world.client.write().unwrap() = daemon.client.clone();
                    (kills, daemon_kills) = (kills + 1, daemon_kills + 1);
                } else {
                    kills += usize::from(world.kill_one(&daemon, &mut random));
                }
            }
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        for task in &tasks {
            *outcomes.entry(world.check(&daemon, task)).or_insert(0) += 1;
        }
        assert_eq!(
            daemon.get("/v1/tasks?limit=1000").json()["tasks"].as_array().unwrap().len(),
            tasks.len()
        );
        daemon.get("/v1/agents");
        assert_eq!(daemon.task_processes(), []);
        let process = procfs::process::Process::new(daemon.pid() as i32).unwrap();
        let children = || {
            process
                .tasks()
                .unwrap()
                .flatten()
                .flat_map(|thread| thread.children().unwrap_or_default())
                .count()
        };
        until("zombies to be reaped", || children() == 0);
        assert_eq!(daemon.post("/v1/prune", &json!({"keep": 0})).expect(200)["failed"], json!([]));
        if spare_daemon {
            sizes.push((process.status().unwrap().rssanon.unwrap(), process.fd_count().unwrap()));
        }
    }
    let tasks: usize = outcomes.values().sum();
    println!(
        "seed {seed}: {tasks} tasks, {kills} kills ({daemon_kills} of the daemon), no violation: {outcomes:?}"
    );
    println!("the daemon's (KiB of heap, descriptors) after each round that spared it: {sizes:?}");
    assert!(kills >= least_kills);
    let (first, last) = (sizes[0], sizes[sizes.len() - 1]);
    assert!(last.0 <= first.0 + 4096 && last.1 <= first.1 + 4, "it grew: {sizes:?}");
}

#[test]
fn a_short_storm_breaks_no_promise() {
    chaos(4, 12, 10);
}

#[test]
#[ignore = "takes minutes: cargo test --release --test chaos -- --ignored --nocapture"]
fn a_long_storm_breaks_no_promise() {
    chaos(25, 50, 500);
}
