//! Finding processes, and signalling them without hitting one that has taken over the number.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fmt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use procfs::process::{self, Stat};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal},
};

use super::{environment::Mark, is_same_file, sweep::KILL_PATIENCE};

/// A process as it was seen. With its start time, the pid names it for the rest of this boot.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: u32,
    /// Clock ticks since boot.
    pub started: u64,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) session: u32,
    pub(super) zombie: bool,
    name: String,
}

impl From<Stat> for Process {
    fn from(stat: Stat) -> Self {
        Self {
            pid: stat.pid.cast_unsigned(),
            started: stat.starttime,
            parent: stat.ppid.cast_unsigned(),
            group: stat.pgrp.cast_unsigned(),
            session: stat.session.cast_unsigned(),
            // A process whose first thread has left shows as a zombie while the others run.
            zombie: stat.state == 'Z' && stat.num_threads <= 1,
            name: stat.comm,
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.pid, crate::task::text::plain(&self.name))
    }
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        Some(open(pid)?.stat().ok()?.into())
    }

    pub fn arguments(&self) -> Vec<String> {
        open(self.pid).and_then(|process| process.cmdline().ok()).unwrap_or_default()
    }

    pub fn cwd(&self) -> Option<PathBuf> {
        open(self.pid)?.cwd().ok()
    }

    /// Whether it bears the mark of a task, of any daemon.
    pub fn is_in_a_task(&self) -> bool {
        let variables = open(self.pid).and_then(|process| process.environ().ok());
        variables.is_some_and(|all| all.contains_key(OsStr::new(super::environment::TASKS)))
    }

    pub fn leads_session(&self) -> bool {
        self.session == self.pid
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// A stopped process would not act on SIGTERM until continued.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
        self.resume();
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Whether the absolute `path` is the same file for it as for us.
    pub fn shares_path(&self, path: &Path) -> bool {
        let theirs = format!("/proc/{}/root{}", self.pid, path.display());
        // If the path is gone, only the root can be compared.
        let root = || is_same_file(format!("/proc/{}/root", self.pid).as_ref(), "/".as_ref());
        if path.exists() { is_same_file(theirs.as_ref(), path) } else { root() }
    }

    /// A path to a file that it has open, although that has been deleted from `path`.
    pub fn deleted_file(&self, path: &Path) -> Option<PathBuf> {
        let deleted = process::FDTarget::Path(format!("{} (deleted)", path.display()).into());
        let found = open(self.pid)?.fd().ok()?.flatten().find(|file| file.target == deleted)?;
        Some(format!("/proc/{}/fd/{}", self.pid, found.fd).into())
    }

    /// The files that it has open for writing.
    pub fn written_files(&self) -> Vec<PathBuf> {
        let all = open(self.pid).and_then(|process| process.fd().ok()).into_iter().flatten();
        let written = all.flatten().filter(|it| it.mode().contains(process::FDPermissions::WRITE));
        let path = |file: process::FDInfo| match file.target {
            process::FDTarget::Path(path) => Some(path),
            _ => None,
        };
        written.filter_map(path).collect()
    }

    /// A number that stays the same only while the process sleeps, waiting for something other
    /// than the disk.
    pub(super) fn activity(&self) -> Option<u64> {
        let process = open(self.pid)?;
        let (stat, status) = (process.stat().ok()?, process.status().ok()?);
        let switches = status.voluntary_ctxt_switches.unwrap_or(0);
        (!matches!(stat.state, 'R' | 'D')).then_some(stat.utime + stat.stime + switches)
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started && !now.zombie)
    }

    /// Errors are ignored: a process that is gone needs nothing, and one that resists is
    /// reported by whoever waits for it.
    fn signal(&self, signal: Signal) {
        let Some(pid) = Pid::from_raw(self.pid.cast_signed()) else { return };
        // Open first, check second: the descriptor then names the process that was checked.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if self.is_alive() {
            let _ = match handle {
                Ok(handle) => pidfd_send_signal(handle, signal),
                Err(Errno::SRCH) => Ok(()),
                // An old kernel, or a container that forbids pidfds.
                Err(_) => kill_process(pid, signal),
            };
        }
    }
}

fn open(pid: u32) -> Option<process::Process> {
    process::Process::new(pid.cast_signed()).ok()
}

fn everything() -> impl Iterator<Item = process::Process> {
    process::all_processes().into_iter().flatten().flatten()
}

pub fn all_processes() -> impl Iterator<Item = Process> {
    everything().filter_map(|process| Some(process.stat().ok()?.into()))
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn boot_id() -> Option<String> {
    procfs::sys::kernel::random::boot_id().ok().map(|id| id.trim().to_owned())
}

/// The process `pid`, its parent, and so on.
pub fn ancestors(pid: u32) -> impl Iterator<Item = Process> {
    std::iter::successors(Process::find(pid), |process| Process::find(process.parent))
}

/// The first few of `processes`, for people.
pub fn name_some(processes: &[Process]) -> String {
    let named: Vec<_> = processes.iter().take(8).map(Process::to_string).collect();
    match processes.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// The warning about processes that outlasted SIGKILL.
pub fn unkillable(survivors: &[Process]) -> String {
    format!("these processes could not be killed and may still run: {}", name_some(survivors))
}

/// A snapshot, which misses what forks meanwhile: callers repeat until nothing is left.
pub(super) fn descendants(root: u32) -> Vec<Process> {
    // Most kernels list each thread's children. Without that, every process must be read.
    let all: Option<Vec<Process>> =
        (!Path::new("/proc/thread-self/children").exists()).then(|| all_processes().collect());
    let children = |parent: u32| -> Vec<Process> {
        let mut found = all.clone().unwrap_or_else(|| {
            let threads = open(parent).and_then(|p| p.tasks().ok()).into_iter().flatten().flatten();
            let pids = threads.flat_map(|thread| thread.children().unwrap_or_default());
            pids.filter_map(Process::find).collect()
        });
        // A pid may have been reused since it was listed, or its parent may just have died.
        found.retain(|child| child.parent == parent || (all.is_none() && child.parent == root));
        found
    };
    let mut found = children(root);
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children(process.pid));
        next += 1;
    }
    found
}

/// Ends what a task left when its guard and keeper both died: `cli`, every process that carries
/// the task's mark, and their descendants. Returns those that would not die.
pub fn end_strays(mark: &Mark, cli: Option<Process>, grace: Duration) -> Vec<Process> {
    let kill_at = Instant::now() + grace;
    let mut known: Vec<Process> = cli.into_iter().collect();
    let mut asked = HashSet::new();
    loop {
        let marked =
            everything().filter(|p| p.environ().is_ok_and(|variables| mark.is_in(&variables)));
        known.extend(marked.filter_map(|p| Some(p.stat().ok()?.into())));
        known.retain(Process::is_alive);
        known.extend(known.iter().flat_map(|p| descendants(p.pid)).collect::<Vec<_>>());
        let mut seen = HashSet::from([std::process::id()]);
        known.retain(|process| !process.zombie && seen.insert(process.pid));

        let now = Instant::now();
        if known.is_empty() || now > kill_at + KILL_PATIENCE {
            return known;
        }
        for process in &known {
            if now >= kill_at {
                process.kill();
            } else if asked.insert(process.pid) {
                process.terminate();
            }
        }
        // They are not our children, so there is nothing to wait on.
        thread::sleep(Duration::from_millis(20));
    }
}
