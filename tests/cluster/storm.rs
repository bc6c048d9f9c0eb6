//! Three nodes and three NATS servers are killed, frozen and cut off, while callers start tasks and
//! talk to them through any node. Afterwards the history is held against what really ran.
//!
//! `CHAOS_SEED` picks the choices; the timing is the machine's own.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::{
    await_online,
    hosts::{self, Host},
    support::{BINARY, Client, Daemon, Machine, Nats, PATIENCE, id, signal, until},
};

with_nats! { a_short_storm_runs_each_task_once, a_long_storm_runs_each_task_once }

const CALLERS: usize = 6;

fn a_short_storm_runs_each_task_once() {
    storm(60, 7);
}

fn a_long_storm_runs_each_task_once() {
    storm(2000, 100);
}

/// The fields are dropped in this order.
struct World {
    nodes: [Daemon; 3],
    servers: [Nats; 3],
    /// The nodes', and then the servers'.
    hosts: [Host; 6],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillNode,
    FreezeNode,
    CutOffNode,
    KillServer,
    FreezeServer,
    CutOffServer,
    /// A node and a server are left with only each other.
    Split,
}

impl World {
    fn new() -> Self {
        let hosts = hosts::make();
        let list = |port| {
            Vec::from_iter(hosts[3..].iter().map(|it| format!("nats://{}:{port}", it.address)))
        };
        let servers = [3, 4, 5].map(|index| {
            let (address, routes) = (&hosts[index].address, list(6222));
            let config = format!("server_name: s{index}\ncluster {{ name: storm, listen: \"{address}:6222\", routes: {routes:?} }}");
            Nats::at(&format!("{address}:4222"), &config, hosts[index].wrapper())
        });
        let nodes = [0, 1, 2].map(|index| {
            let machine = Machine::new(&format!(
                "max_running = 2\n[cluster]\nurl = {:?}\nnode = 'n{index}'",
                list(4222)
            ));
            let (wrapper, listen) =
                (hosts[index].wrapper(), format!("{}:7420", hosts[index].address));
            let mut command = machine.program(&wrapper[0]);
            command.args(&wrapper[1..]).args([BINARY, "serve", "--listen", &listen]);
            machine.serve_with(command)
        });
        nodes.iter().for_each(|node| await_online(node, 3));
        Self { nodes, servers, hosts }
    }

    /// Holds the fault for as long as `meanwhile` takes.
    fn suffer(&mut self, fault: Fault, index: usize, meanwhile: impl FnOnce(&mut Self)) {
        let (node, server) = (index, index + 3);
        match fault {
            Fault::KillNode => {
                self.nodes[index].end(SIGKILL);
                meanwhile(self);
                self.nodes[index].launch();
            }
            Fault::KillServer => {
                self.servers[index].kill();
                meanwhile(self);
                self.servers[index].launch();
            }
            Fault::FreezeNode => self.freeze(self.nodes[index].pid(), meanwhile),
            Fault::FreezeServer => self.freeze(self.servers[index].pid(), meanwhile),
            Fault::CutOffNode => self.part(&[node], meanwhile),
            Fault::CutOffServer => self.part(&[server], meanwhile),
            Fault::Split => self.part(&[node, server], meanwhile),
        }
    }

    fn freeze(&mut self, pid: u64, meanwhile: impl FnOnce(&mut Self)) {
        signal(pid, SIGSTOP);
        meanwhile(self);
        signal(pid, SIGCONT);
    }

    /// The callers still reach every node.
    fn part(&mut self, side: &[usize], meanwhile: impl FnOnce(&mut Self)) {
        let set = |hosts: &[Host], verb| {
            for (inside, outside) in
                side.iter().flat_map(|it| (0..6).map(move |other| (*it, other)))
            {
                if !side.contains(&outside) {
                    hosts[inside].blackhole(verb, &hosts[outside]);
                    hosts[outside].blackhole(verb, &hosts[inside]);
                }
            }
        };
        set(&self.hosts, "add");
        meanwhile(self);
        set(&self.hosts, "del");
    }
}

/// What a caller was told: a task, and the marks of the messages that it has accepted.
type Told = (String, Vec<usize>);

struct Callers {
    nodes: [Client; 3],
    /// Each message notes its task here, in the file of its mark.
    notes: PathBuf,
    marks: AtomicUsize,
    /// How many starts were told that no node had taken them yet.
    offered: AtomicUsize,
}

impl Callers {
    /// Posts to any node, again and again under one key, until it is accepted.
    fn insist(&self, path: &str, (field, mark): (&str, usize), mut random: Rng) -> Value {
        let work = format!(
            "echo $SUBAGENTD_TASK_ID >> {}/{mark}; sleep 0.{}",
            self.notes.display(),
            mark % 8
        );
        let mut body = json!({field: work});
        if !path.ends_with("/send") {
            body["agent"] = json!("shell");
        }
        let mut last = String::new();
        let deadline = Instant::now() + Duration::from_secs(300);
        while Instant::now() < deadline {
            let node =
                self.nodes[random.usize(..3)].with_header("idempotency-key", &mark.to_string());
            match node.try_call("POST", path, body.to_string().as_bytes()) {
                Ok(reply) if reply.status == 202 => {
                    self.offered.fetch_add(reply.json()["node"].is_null().into(), SeqCst);
                    return reply.json();
                }
                // Nobody else knows of a task that a node has started while it is cut off.
                Ok(reply)
                    if reply.status == 503 || (reply.status == 404 && path.ends_with("/send")) =>
                {
                    last = reply.text()
                }
                Ok(reply) => panic!("{path}: {}", reply.text()),
                Err(error) => last = error.to_string(),
            }
            thread::sleep(Duration::from_millis(random.u64(..300)));
        }
        panic!("{path} was never accepted: {last}");
    }

    /// Makes two calls at once, which must lead to one task.
    fn twice(&self, path: &str, field: &str, marks: [usize; 2], random: &mut Rng) -> String {
        let [first, second] = thread::scope(|threads| {
            let call = |mark| {
                let random = random.fork();
                threads.spawn(move || id(&self.insist(path, (field, mark), random)))
            };
            marks.map(call).map(|it| it.join().unwrap())
        });
        assert_eq!(first, second, "{path} with the marks {marks:?} has two owners");
        first
    }

    fn play(&self, random: &mut Rng) -> Told {
        let mark = self.marks.fetch_add(3, SeqCst);
        let (task, mut marks) = match random.bool() {
            true => (self.twice("/v1/tasks", "prompt", [mark; 2], random), vec![mark]),
            false => {
                let (path, marks) =
                    (format!("/v1/conversations/c{mark}/messages"), [mark, mark + 1]);
                (self.twice(&path, "message", marks, random), marks.to_vec())
            }
        };
        if random.u8(..4) == 0 {
            self.twice(&format!("/v1/tasks/{task}/send"), "message", [mark + 2; 2], random);
            marks.push(mark + 2);
        }
        (task, marks)
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn all_tasks(node: &Client) -> BTreeMap<String, Value> {
    let (mut all, mut cursor) = (BTreeMap::new(), String::new());
    loop {
        let page = node.get(&format!("/v1/tasks?limit=1000&cursor={cursor}")).expect(200);
        all.extend(page["tasks"].as_array().unwrap().iter().map(|task| (id(task), task.clone())));
        let Some(next) = page["cursor"].as_str() else { return all };
        cursor = next.to_owned();
    }
}

fn storm(tasks: usize, faults: usize) {
    use Fault::*;
    let seed = std::env::var("CHAOS_SEED").map_or(7420, |seed| seed.parse().unwrap());
    println!("CHAOS_SEED={seed}");
    let (mut world, mut random, began) = (World::new(), Rng::with_seed(seed), Instant::now());
    let notes = tempfile::tempdir().unwrap();
    let callers = Callers {
        nodes: world.nodes.each_ref().map(|node| node.client.clone()),
        notes: notes.path().to_owned(),
        marks: AtomicUsize::new(0),
        offered: AtomicUsize::new(0),
    };
    let (allowed, begun, is_over) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let mut struck = BTreeMap::new();
    let told: Vec<Told> = thread::scope(|threads| {
        let playing = [(); CALLERS].map(|()| {
            let (mut random, callers, allowed, begun, is_over) =
                (random.fork(), &callers, &allowed, &begun, &is_over);
            // The work is spread over the faults.
            let next = move || loop {
                let was_over = is_over.load(SeqCst);
                match begun.fetch_update(SeqCst, SeqCst, |it| {
                    (it < allowed.load(SeqCst)).then_some(it + 1)
                }) {
                    Ok(_) => return Some(callers.play(&mut random)),
                    Err(_) if was_over => return None,
                    Err(_) => thread::sleep(Duration::from_millis(20)),
                }
            };
            threads.spawn(move || std::iter::from_fn(next).collect::<Vec<_>>())
        });
        // Or a failure here would leave the callers waiting for ever.
        let ending = SetOnDrop(&is_over);
        let kinds =
            [KillNode, KillServer, Split, FreezeNode, CutOffServer, CutOffNode, FreezeServer];
        for (number, fault) in (1..=faults).zip(kinds.into_iter().cycle()) {
            allowed.store(tasks * number / faults, SeqCst);
            thread::sleep(Duration::from_millis(random.u64(50..1500)));
            let (index, lasts) = (
                random.usize(..3),
                Duration::from_millis(random.choice([200, 1500, 4000, 9000]).unwrap()),
            );
            // Now and then a second node dies meanwhile.
            let second = (random.u8(..4) == 0).then_some((index + 1) % 3);
            world.suffer(fault, index, |world| match second {
                Some(other) => world.suffer(KillNode, other, |_| thread::sleep(lasts)),
                None => thread::sleep(lasts),
            });
            for fault in [fault].into_iter().chain(second.map(|_| KillNode)) {
                *struck.entry(fault).or_insert(0) += 1;
            }
            // The callers must get on, or the faults would hit an idle cluster.
            let due = tasks * number.saturating_sub(2) / faults;
            until("the callers", || {
                begun.load(SeqCst) >= due || playing.iter().any(|it| it.is_finished())
            });
        }
        drop(ending);
        playing.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    check(&world, &told, &callers);
    let (messages, offered) =
        (told.iter().map(|it| it.1.len()).sum::<usize>(), callers.offered.load(SeqCst));
    println!(
        "{} tasks and {messages} messages ran once, in {:.0?}, under {struck:?}; {offered} replies came from the work queue",
        told.len(),
        began.elapsed()
    );
    assert!(told.len() == tasks && offered > 0);
}

fn check(world: &World, told: &[Told], callers: &Callers) {
    let (mut left, mut changed_at) = (usize::MAX, Instant::now());
    while left > 0 {
        thread::sleep(Duration::from_millis(200));
        let lists = world.nodes.each_ref().map(|node| all_tasks(node));
        let shown = |task| lists.each_ref().map(|it| it.get(task).unwrap_or(&Value::Null));
        let open = told.iter().map(|(task, _)| (task, shown(task)));
        let open: Vec<_> = open
            .filter(|(_, shown)| shown.iter().any(|it| it["finished_at"].is_null()))
            .map(|(task, shown)| {
                (task, shown.map(|it| json!([it["node"], it["status"]]).to_string()))
            })
            .collect();
        if open.len() < left {
            (left, changed_at) = (open.len(), Instant::now());
        }
        assert!(changed_at.elapsed() < PATIENCE, "the three lists stay at {open:?}");
    }
    let listed = all_tasks(&world.nodes[0]);
    for (task, marks) in told {
        let homes = world.nodes.iter().filter(|node| node.file(task, "session.json").exists());
        assert_eq!(
            (homes.count(), &listed[task]["status"]),
            (1, &json!("success")),
            "{}",
            listed[task]
        );
        for mark in marks {
            let ran = fs::read_to_string(callers.notes.join(mark.to_string())).unwrap_or_default();
            assert_eq!(
                ran,
                format!("{task}\n"),
                "the message {mark} did not run once, in its task"
            );
        }
    }
    let directories =
        world.nodes.iter().map(|node| fs::read_dir(node.path("home/tasks")).unwrap().count());
    assert_eq!(
        [directories.sum(), listed.len()],
        [told.len(); 2],
        "a task that no caller was told of"
    );
    world.nodes.iter().for_each(|node| assert_eq!(node.task_processes(), []));
}
