//! What Linux counts of a process, and limits on it.

use procfs::process::Process;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::until;

fn process(pid: u64) -> Process {
    Process::new(pid as i32).unwrap()
}

/// What it has read from files and pipes, with the children that it has reaped.
pub fn bytes_read(pid: u64) -> u64 {
    process(pid).io().unwrap().rchar
}

pub fn parent_of(pid: u64) -> u64 {
    process(pid).stat().unwrap().ppid as u64
}

/// Zombies count too.
pub fn children(pid: u64) -> Vec<u64> {
    let threads = process(pid).tasks().unwrap().flatten();
    threads.flat_map(|thread| thread.children().unwrap_or_default()).map(u64::from).collect()
}

/// Waits until it has done what it can about all that has reached it: every thread is asleep.
pub fn wait_until_asleep(pid: u64) {
    let mut in_a_row = 0;
    until("a process to fall asleep", || {
        let mut threads = process(pid).tasks().unwrap().flatten();
        let asleep = threads.all(|thread| thread.stat().is_ok_and(|stat| stat.state == 'S'));
        // One look could miss work that passes from thread to thread.
        in_a_row = if asleep { in_a_row + 1 } else { 0 };
        in_a_row == 5
    });
}

/// Runs `during` while the process can open no descriptor numbered `limit` or higher.
pub fn with_descriptor_limit<T>(pid: u64, limit: u64, during: impl FnOnce() -> T) -> T {
    let set = |limit| prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit).unwrap();
    let before = set(Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) });
    let result = during();
    set(before);
    result
}
