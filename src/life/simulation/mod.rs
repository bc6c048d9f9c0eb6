//! Seeded lives of one task, on a supplied clock.
//!
//! The machine and recovery are the real ones. Around them a caller sends, answers and stops at
//! random, the CLI and git misbehave, limits are reached, the disk fills, and keeper, daemon or the whole machine die
//! between any two effects. [`promises`] is checked after each step.
//!
//! ```sh
//! LIVES=1000000 cargo test --release --bin subagentd simulation
//! SEED=123 cargo test --bin subagentd simulation         # one life, step by step
//! ```

mod agent;
mod daemon;
mod keeper;
mod promises;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::{agent::Kind, daemon::Daemon, keeper::Keeper, promises::Truth};
use super::{Now, recovery};
use crate::task::{
    Budget, CheckOption, Choice, Command, Event, FromProject, Message, OnLimit, Record, Span, Spec,
    Time, Timeouts, Worktree, Write, example_record,
};

const GRACE: Duration = Duration::from_secs(5);

struct World {
    random: Rng,
    verbose: bool,
    now: Now,
    kind: Kind,
    /// The answers must be JSON, which few are.
    has_schema: bool,
    spaces_starts: bool,
    /// One in this many chances of a fault is taken; none if it is 0.
    luck: u32,
    disk: Disk,
    daemon: Daemon,
    keeper: Option<Keeper>,
    truth: Truth,
}

struct Disk {
    /// The record before any event.
    blank: Record,
    checkpoint: Record,
    events: Vec<Event>,
    /// How many events would survive a power cut.
    synced: usize,
    answers: Vec<u32>,
    inbox: Vec<Command>,
    full: bool,
}

impl Disk {
    /// The record as the next writer finds it.
    fn caught_up(&self) -> Record {
        let mut record = self.checkpoint.clone();
        self.events[record.seq() as usize..].iter().for_each(|event| record.apply(event));
        record
    }

    fn stored(&self, record: Record) -> recovery::Stored {
        let message = |id: &u64| match &self.inbox[*id as usize - 1] {
            Command::Message(message) => (*id, message.clone()),
            other => panic!("{other:?} is pending"),
        };
        let pending = record.state().pending.iter().map(message).collect();
        let unread =
            (1..).zip(self.inbox.iter().cloned()).skip(record.inbox_seen as usize).collect();
        recovery::Stored { record, pending, unread }
    }
}

impl World {
    fn new(seed: u64, verbose: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let kind = random.choice(Kind::ALL).unwrap();
        let warm = !kind.abilities().one_shot && random.bool();
        let (turn, stall, request) =
            (Span::secs(100), Span::secs(30), Span::secs(random.u64(..3) * 20));
        let worktree = random.bool().then(|| Worktree {
            path: "/task/workspace".into(),
            branch: String::new(),
            base: String::new(),
            onto: None,
            repository: "/project".into(),
            changes: None,
        });
        let now = Now { instant: Instant::now(), time: Time::from_micros(0).unwrap() };
        let spec = Spec {
            protocol: kind.protocol(),
            timeouts: Timeouts {
                turn,
                stall,
                request,
                keep_alive: Span::secs(20 * u64::from(warm)),
            },
            in_place: (worktree.is_none() && random.bool()).then(|| "/project".into()),
            setup: (worktree.is_some() && random.bool()).then(|| "setup".to_owned()),
            check: CheckOption::from("check".to_owned())
                .into_check()
                .filter(|_| random.bool())
                .map(Box::new),
            from_project: FromProject { setup: false, check: random.bool() },
            worktree: worktree.map(Box::new),
            fallback: match random.u32(..3) {
                0 => [example_record().spec().agent.clone(), "spare".to_owned()]
                    .map(|agent| Choice { agent, model: None, effort: None })
                    .to_vec(),
                _ => Vec::new(),
            },
            on_limit: if random.u32(..4) == 0 { OnLimit::Wait } else { OnLimit::Fail },
            budget: Budget { tokens: (random.u32(..4) == 0).then_some(25), ..Budget::default() },
            created_at: now.time,
            ..example_record().spec().clone()
        };
        let (blank, first) = (Record::new(spec, Vec::new(), Vec::new()), Message::default());
        let (checkpoint, writes) = recovery::create(blank.clone(), &first);
        let luck = random.choice([0, 400, 100, 25]).unwrap();
        let events: Vec<_> = writes.into_iter().filter_map(event_of).collect();
        let (synced, inbox) = (events.len(), vec![Command::Message(first)]);
        Self {
            has_schema: random.u32(..5) == 0,
            spaces_starts: random.u32(..5) == 0,
            luck,
            random,
            verbose,
            now,
            kind,
            daemon: Daemon::new(&checkpoint),
            disk: Disk {
                blank,
                checkpoint,
                events,
                synced,
                answers: Vec::new(),
                inbox,
                full: false,
            },
            keeper: None,
            truth: Truth::new(luck == 0),
        }
    }

    fn live(&mut self) {
        for _ in 0..self.random.u32(..120) {
            match self.random.u32(..16) {
                0..2 => self.call(),
                2 => self.pass_time(),
                3 => self.have_an_accident(),
                _ => self.work(),
            }
            self.check_promises();
        }
        // The faults end and the caller leaves. The task must come to rest by itself.
        (self.luck, self.disk.full) = (0, false);
        for step in 0.. {
            assert!(step < 5000, "the task never finishes");
            if self.is_at_rest() {
                break;
            }
            if self.random.u32(..4) == 0 {
                self.pass_time()
            } else {
                self.work()
            }
            self.check_promises();
        }
        self.check_the_whole_story();
    }

    fn work(&mut self) {
        if self.keeper.is_some() { self.step_keeper() } else { self.step_daemon() }
    }

    /// Time passes, but not beyond what the keeper is waiting for.
    fn pass_time(&mut self) {
        let wanted =
            self.now.instant + Duration::from_millis(self.random.choice([5, 900, 60_000]).unwrap());
        let due = self.keeper.as_ref().map(Keeper::next_wake);
        let then =
            due.map_or(wanted, |due| due.expect("the keeper would sleep for ever").min(wanted));
        let passed = then.saturating_duration_since(self.now.instant);
        self.now = Now { instant: self.now.instant + passed, time: self.now.time.plus(passed) };
        self.note(|| format!("{passed:?} pass"));
        self.wake_keeper();
    }

    fn have_an_accident(&mut self) {
        self.disk.full &= self.random.bool();
        match self.random.u32(..4) {
            _ if self.luck == 0 || self.random.u32(..self.luck) >= 25 => {}
            0 => self.kill_keeper(),
            1 => self.restart_daemon(),
            2 => self.cut_power(),
            _ => self.disk.full = true,
        }
    }

    fn is_unlucky(&mut self) -> bool {
        self.luck > 0 && self.random.u32(..self.luck) == 0
    }

    fn cut_power(&mut self) {
        self.note(|| "the power is cut".to_owned());
        self.kill_keeper();
        self.disk.events.truncate(self.random.usize(self.disk.synced..=self.disk.events.len()));
        self.restart_daemon();
    }

    fn note(&self, what: impl FnOnce() -> String) {
        if self.verbose {
            println!("{}", what());
        }
    }
}

fn event_of(write: Write) -> Option<Event> {
    match write {
        Write::Event(event) | Write::TextAt(event, _) => Some(event),
        Write::Answer { .. } | Write::Sync | Write::Record => None,
    }
}

#[test]
fn no_life_breaks_a_promise() {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("LIVES").unwrap_or(10_000), |seed| seed..seed + 1);
    let mut met = std::collections::BTreeMap::new();
    for seed in seeds.clone() {
        let mut world = World::new(seed, number("SEED").is_some());
        let lived = catch_unwind(AssertUnwindSafe(|| world.live()));
        assert!(lived.is_ok(), "replay it with: SEED={seed} cargo test --bin subagentd simulation");
        let state = world.disk.checkpoint.state();
        *met.entry(state.reason.map_or("success".to_owned(), |it| it.to_string())).or_insert(0) +=
            1;
    }
    println!("{} lives ended as {met:?}", seeds.end - seeds.start);
    // Otherwise the lives have become too tame to prove much.
    assert!(seeds.end - seeds.start < 10_000 || met.len() >= 16, "{met:?}");
}
