//! Clients start, send, answer and stop at random, while daemons, guards, keepers and CLIs are
//! killed, terminated and frozen at random, and descriptors and the disk run out. Afterwards every
//! promise is checked against what the agents really did.
//!
//! `CHAOS_SEED` picks the choices; the timing is the machine's own.

#[path = "../support/mod.rs"]
mod support;

mod clients;
mod day;
mod faults;
mod promises;

use std::{collections::BTreeMap, thread, time::Duration};

use clients::{Clients, Played};
use fastrand::Rng;
use faults::Faults;
use serde_json::json;
use support::{Daemon, PUPPET, until};

const CLIENTS: usize = 4;

fn seed() -> u64 {
    let seed = std::env::var("CHAOS_SEED").map_or(7420, |seed| seed.parse().unwrap());
    println!("CHAOS_SEED={seed}");
    seed
}

struct Storm {
    tasks_per_client: usize,
    least_rounds: usize,
    /// How often each kind of fault must have struck.
    least_of_each: usize,
    /// Further rounds that one daemon lives through, to see whether it grows.
    sparing_rounds: usize,
    small_disk: bool,
}

/// What the daemon holds when it has no task.
#[derive(Debug)]
struct Sample {
    pid: u64,
    tasks_so_far: usize,
    heap_kib: u64,
    descriptors: usize,
}

struct World {
    daemon: Daemon,
    clients: Clients,
    faults: Faults,
    random: Rng,
    outcomes: BTreeMap<String, usize>,
    turns: usize,
}

impl World {
    /// Ends with all its tasks checked and deleted.
    fn round(&mut self, tasks_per_client: usize) {
        let Self { daemon, clients, faults, random, outcomes, turns } = self;
        let tasks: Vec<Played> = thread::scope(|threads| {
            let clients = &*clients;
            let playing = [(); CLIENTS].map(|()| {
                let mut random = random.fork();
                let play = move |_| clients.play(&mut random);
                threads.spawn(move || (0..tasks_per_client).map(play).collect::<Vec<_>>())
            });
            while !playing.iter().all(|client| client.is_finished()) {
                thread::sleep(Duration::from_millis(random.u64(..150)));
                faults.strike(daemon, random);
                clients.connect(daemon);
            }
            playing.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        for task in &tasks {
            *outcomes.entry(promises::check(daemon, task, faults)).or_insert(0) += 1;
            *turns += daemon.events_of(&task.id, "turn_end").len();
        }
        let listed = daemon.get("/v1/tasks?limit=1000").expect(200);
        let mut unknown = listed["tasks"].as_array().unwrap().clone();
        unknown.retain(|listed| tasks.iter().all(|task| listed["task_id"] != task.id));
        assert!(unknown.is_empty(), "no caller was told of {}", json!(unknown));
        daemon.get("/v1/agents");
        assert_eq!(daemon.task_processes(), []);
        until("zombies to be reaped", || daemon.is_childless());
        assert_eq!(daemon.post("/v1/prune", &json!({"keep": 0})).expect(200)["failed"], json!([]));
        let counted = &daemon.get("/v1/usage").expect(200)["total"]["turns"];
        assert_eq!(counted, turns, "the ledger has each turn once");
    }

    fn sample(&self) -> Sample {
        let pid = self.daemon.pid();
        let process = procfs::process::Process::new(pid as i32).unwrap();
        Sample {
            pid,
            tasks_so_far: self.outcomes.values().sum(),
            heap_kib: process.status().unwrap().rssanon.unwrap(),
            descriptors: process.fd_count().unwrap(),
        }
    }
}

impl Storm {
    fn run(&self) {
        let config = format!("grace = '100ms'\n{PUPPET}");
        let daemon =
            if self.small_disk { Daemon::on_a_small_disk(&config) } else { Daemon::new(&config) };
        let mut world = World {
            clients: Clients::new(&daemon, self.small_disk),
            daemon,
            faults: Faults::new(self.small_disk),
            random: Rng::with_seed(seed()),
            outcomes: BTreeMap::new(),
            turns: 0,
        };
        for round in 0.. {
            if round >= self.least_rounds && world.faults.rarest() >= self.least_of_each {
                break;
            }
            assert!(round < self.least_rounds * 50, "some faults never struck: {}", world.faults);
            world.round(self.tasks_per_client);
        }

        world.faults.spare_the_daemon();
        // A new daemon grows as it first does each thing, so the first sample follows a round.
        world.round(self.tasks_per_client);
        let first = world.sample();
        (0..self.sparing_rounds).for_each(|_| world.round(self.tasks_per_client));
        let last = world.sample();
        println!("no violation: {:?}\n{}\n{first:?}\n{last:?}", world.outcomes, world.faults);
        assert!(first.pid == last.pid && last.tasks_so_far >= first.tasks_so_far + 48);
        assert!(last.heap_kib <= first.heap_kib + 4096, "its heap grew");
        assert!(last.descriptors <= first.descriptors + 4, "it leaks descriptors");
    }
}

const SHORT: Storm = Storm {
    tasks_per_client: 8,
    least_rounds: 2,
    least_of_each: 1,
    sparing_rounds: 2,
    small_disk: false,
};

#[test]
fn a_short_storm_breaks_no_promise() {
    SHORT.run();
}

#[test]
#[ignore = "needs `unshare` and user namespaces, to mount a small disk; .ci/run runs it"]
fn a_storm_on_a_small_disk_breaks_no_promise() {
    Storm { small_disk: true, least_of_each: 3, ..SHORT }.run();
}

#[test]
#[ignore = "takes minutes: cargo test --release --test chaos -- --ignored --nocapture long"]
fn a_long_storm_breaks_no_promise() {
    Storm {
        tasks_per_client: 50,
        least_rounds: 18,
        least_of_each: 100,
        sparing_rounds: 6,
        ..SHORT
    }
    .run();
}
