//! What goes wrong during a storm. Each fault is over when [`Faults::strike`] returns.

use std::{collections::BTreeSet, fmt, thread, time::Duration};

use fastrand::Rng;
use nix::{
    sys::signal::{
        Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM},
        kill,
    },
    unistd::Pid,
};
use procfs::process::Process;

use crate::support::{Daemon, SmallDisk, with_descriptor_limit};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Target {
    Daemon,
    Nursery,
    Guard,
    Keeper,
    GuardAndKeeper,
    Cli,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    Signal(Target, Signal),
    NoDescriptors,
    NoSpace,
    NoInodes,
}

pub struct Faults {
    /// Each kind, and how often it has struck.
    counts: Vec<(Fault, usize)>,
    daemon_must_live: bool,
    pub small_disk: bool,
    /// The tasks whose keeper may have been killed.
    pub keepers_killed: BTreeSet<String>,
}

/// How long a fault lasts.
fn linger(random: &mut Rng) {
    thread::sleep(Duration::from_millis(random.u64(10..200)));
}

/// Returns whether any of them was still there.
fn send(pids: &[u64], signal: Signal, random: &mut Rng) -> bool {
    let send_all = |signal| {
        pids.iter().filter(|pid| kill(Pid::from_raw(**pid as i32), signal).is_ok()).count()
    };
    let reached = send_all(signal) > 0;
    if signal == SIGSTOP {
        linger(random);
        send_all(SIGCONT);
    }
    reached
}

fn leads_its_session(pid: u64) -> Option<bool> {
    let stat = Process::new(pid as i32).ok()?.stat().ok()?;
    Some(stat.session == stat.pid)
}

impl Faults {
    pub fn new(small_disk: bool) -> Self {
        use Target::{Cli, Daemon, Guard, GuardAndKeeper, Keeper, Nursery};
        let mut kinds = vec![Fault::NoDescriptors];
        for target in [Daemon, Guard, Keeper, GuardAndKeeper, Cli] {
            kinds.extend([SIGKILL, SIGTERM, SIGSTOP].map(|signal| Fault::Signal(target, signal)));
        }
        kinds.extend([SIGKILL, SIGSTOP].map(|signal| Fault::Signal(Nursery, signal)));
        if small_disk {
            // Several times, so that the disk is full for a good part of the storm.
            kinds.extend([Fault::NoSpace, Fault::NoInodes].repeat(3));
        }
        let counts = kinds.into_iter().map(|kind| (kind, 0)).collect();
        Self { counts, daemon_must_live: false, small_disk, keepers_killed: BTreeSet::new() }
    }

    pub fn spare_the_daemon(&mut self) {
        self.daemon_must_live = true;
    }

    /// How often the rarest kind has struck.
    pub fn rarest(&self) -> usize {
        self.counts.iter().map(|(_, count)| *count).min().unwrap()
    }

    /// Of two random kinds it takes the rarer, so that all get their turn in a short storm.
    pub fn strike(&mut self, daemon: &mut Daemon, random: &mut Rng) {
        let drawn = [(); 2].map(|()| random.usize(..self.counts.len()));
        let index = drawn.into_iter().min_by_key(|index| self.counts[*index].1).unwrap();
        let struck = match self.counts[index].0 {
            Fault::Signal(Target::Daemon, SIGSTOP) => send(&[daemon.pid()], SIGSTOP, random),
            Fault::Signal(Target::Daemon, _) if self.daemon_must_live => false,
            Fault::Signal(Target::Daemon, signal) => {
                let left = daemon.end(signal);
                if signal == SIGTERM {
                    assert!(left.success(), "{left}");
                    assert_eq!(daemon.task_processes(), [], "after a shutdown");
                }
                daemon.launch();
                true
            }
            Fault::Signal(Target::Nursery, signal) => {
                send(daemon.nursery().as_slice(), signal, random)
            }
            Fault::Signal(target, signal) => self.signal_a_task(daemon, target, signal, random),
            Fault::NoDescriptors => {
                // Sometimes a few are left, so that a call fails halfway.
                let open = Process::new(daemon.pid() as i32).unwrap().fd_count().unwrap() as u64;
                let limit = if random.bool() { 3 } else { open + random.u64(..4) };
                with_descriptor_limit(daemon.pid(), limit, || linger(random));
                true
            }
            Fault::NoSpace => {
                let spare = random.choice([0, 0, 4096, 16_384]).unwrap();
                self.with_a_full_disk(daemon, |disk| disk.fill(spare), random)
            }
            Fault::NoInodes => self.with_a_full_disk(daemon, SmallDisk::use_up_inodes, random),
        };
        self.counts[index].1 += usize::from(struck);
    }

    fn with_a_full_disk(
        &self,
        daemon: &mut Daemon,
        fill: impl FnOnce(&SmallDisk),
        random: &mut Rng,
    ) -> bool {
        fill(daemon.disk());
        linger(random);
        // It then takes along whatever it has reported and could not store.
        let dies = !self.daemon_must_live && random.u8(..3) == 0;
        if dies {
            daemon.end(SIGKILL);
        }
        daemon.disk().free();
        if dies {
            daemon.launch();
        }
        true
    }

    fn signal_a_task(
        &mut self,
        daemon: &Daemon,
        target: Target,
        signal: Signal,
        random: &mut Rng,
    ) -> bool {
        let mut candidates = daemon.task_processes();
        candidates.retain(|(pid, command)| {
            let ours = command.starts_with("subagentd keep");
            match target {
                Target::Guard => ours && leads_its_session(*pid) == Some(true),
                Target::Keeper => ours && leads_its_session(*pid) == Some(false),
                Target::GuardAndKeeper => ours,
                Target::Cli => command.contains("bash"),
                Target::Daemon | Target::Nursery => unreachable!(),
            }
        });
        let Some((chosen, command)) = random.choice(&candidates) else { return false };
        let victims = candidates.iter().filter(|(pid, same)| {
            pid == chosen || (target == Target::GuardAndKeeper && same == command)
        });
        // A guard that has not forked yet is its own keeper, and does not catch SIGTERM either.
        let may_kill = signal == SIGKILL || (signal == SIGTERM && target != Target::Keeper);
        if target != Target::Cli && may_kill {
            self.keepers_killed.extend(command.rsplit('/').next().map(str::to_owned));
        }
        send(&victims.map(|(pid, _)| *pid).collect::<Vec<_>>(), signal, random)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.counts.iter().try_for_each(|(kind, count)| write!(formatter, "{count} × {kind:?}; "))
    }
}
