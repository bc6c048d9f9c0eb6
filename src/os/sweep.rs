//! Ending every descendant of a subreaper.
//!
//! Whatever forks, detaches or clears its environment is still a descendant, and `waitpid`
//! answering `ECHILD` proves that none is left.

use std::{
    collections::HashSet,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, getpgrp, kill_process_group, wait},
};

use super::process::{Process, descendants};

/// How long SIGKILL gets. What outlasts it is another user's, or stuck in the kernel.
pub(super) const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// Only children announce their deaths, so deeper descendants are looked at this often.
const RESCAN: Duration = Duration::from_millis(20);
/// Zombies collected in one go. A program that forks without end must not keep us here.
const REAP_BATCH: usize = 1024;

/// Collects children that have ended. Returns whether any may be left.
pub fn reap(mut on_exit: impl FnMut(u32, ExitStatus)) -> bool {
    for _ in 0..REAP_BATCH {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                on_exit(pid.as_raw_pid().cast_unsigned(), ExitStatus::from_raw(status.as_raw()));
            }
            Err(Errno::CHILD) => return false,
            Ok(None) | Err(_) => break,
        }
    }
    true
}

/// SIGTERM now, SIGKILL after the grace period. Step it until [`reap`] finds nothing left.
#[derive(Debug)]
pub struct Sweep {
    kill_at: Instant,
    /// Process groups that have had SIGTERM.
    asked: HashSet<u32>,
    /// What was alive at the start.
    pub found: Vec<Process>,
}

impl Sweep {
    pub fn begin(kill_at: Instant) -> Self {
        let mut found = descendants(std::process::id());
        let mut sweep =
            Self { kill_at: kill_at.max(Instant::now()), asked: HashSet::new(), found: Vec::new() };
        found.iter().for_each(|process| sweep.ask(process));
        found.retain(|process| !process.zombie);
        Self { found, ..sweep }
    }

    /// A later stop may shorten the grace period, but not extend it.
    pub fn hurry(&mut self, kill_at: Instant) {
        self.kill_at = self.kill_at.min(kill_at.max(Instant::now()));
    }

    /// Returns when to step again, or the survivors once it is no use.
    pub fn step(&mut self) -> Result<Instant, Vec<Process>> {
        let (now, me) = (Instant::now(), std::process::id());
        let mut left = descendants(me);
        if now > self.kill_at + KILL_PATIENCE {
            left.retain(|process| !process.zombie);
            return Err(left);
        }
        for process in &left {
            if now >= self.kill_at {
                signal_group(process, Signal::KILL);
                process.kill();
            } else if process.parent == me {
                // A new orphan. What a live parent starts may be its clean-up, and is left alone.
                self.ask(process);
            }
        }
        Ok(now + RESCAN)
    }

    fn ask(&mut self, process: &Process) {
        if in_own_group(process) {
            process.terminate();
        } else if self.asked.insert(process.group) {
            signal_group(process, Signal::TERM);
            signal_group(process, Signal::CONT);
        }
    }
}

fn in_own_group(process: &Process) -> bool {
    process.group.cast_signed() == getpgrp().as_raw_pid()
}

/// A signal to a group cannot be outrun by forking. A group lies within one session, and we
/// lead or made every session that our descendants are in, so it holds no bystander.
fn signal_group(member: &Process, signal: Signal) {
    let group = Pid::from_raw(member.group.cast_signed()).filter(|group| !group.is_init());
    if let Some(group) = group.filter(|_| !in_own_group(member)) {
        let _ = kill_process_group(group, signal);
    }
}

/// Kills the sessions that a CLI opened for commands, but for those that hold one of `spared`.
pub(super) fn kill_commands(cli: [u32; 2], spared: &[Process]) {
    let all = descendants(std::process::id());
    let own = all.iter().filter(|process| cli.contains(&process.pid));
    let spared: HashSet<_> = spared.iter().chain(own).map(|process| process.session).collect();
    for process in all.iter().filter(|process| !spared.contains(&process.session)) {
        signal_group(process, Signal::KILL);
    }
}
