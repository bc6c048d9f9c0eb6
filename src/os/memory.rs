//! Holding our descendants to a limit on memory, without privileges.
//!
//! A cgroup would need to be delegated to us, and an rlimit holds one process, by its address
//! space, of which Node alone reserves gigabytes. So they are measured again and again.

use std::{cmp::Reverse, time::Duration};

use procfs::process;

use super::process::{Process, descendants};

/// About as many bytes as a process can touch in a second.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Our descendants were over the limit.
#[derive(Debug)]
pub struct Excess {
    pub used: u64,
    /// The largest, as many as it took to get under the limit.
    pub killed: Vec<Process>,
}

/// Returns how soon to look again, and the excess if there was one.
pub fn limit_memory(limit: u64) -> (Duration, Option<Excess>) {
    let measure = |process: Process| (resident(&process).unwrap_or(0), process);
    let mut all: Vec<_> = descendants(std::process::id()).into_iter().map(measure).collect();
    let total = |all: &[(u64, Process)]| all.iter().map(|(size, _)| size).sum::<u64>();
    // That counts a shared page for each who has it. The true figure is slow to get.
    if total(&all) > limit {
        all.iter_mut().for_each(|(size, process)| *size = own_share(process).unwrap_or(*size));
    }
    let used = total(&all);
    let until_full = Duration::from_secs_f64(limit.saturating_sub(used) as f64 / FASTEST_GROWTH);
    all.sort_by_key(|(size, _)| Reverse(*size));
    let (mut left, mut killed) = (used, Vec::new());
    for (size, process) in all {
        if left > limit {
            process.kill();
            left -= size;
            killed.push(process);
        }
    }
    (
        until_full.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        (used > limit).then_some(Excess { used, killed }),
    )
}

fn resident(of: &Process) -> Option<u64> {
    let status = process::Process::new(of.pid.cast_signed()).ok()?.status().ok()?;
    Some((status.vmrss? + status.vmswap.unwrap_or(0)) * 1024)
}

fn own_share(of: &Process) -> Option<u64> {
    let Ok(process) = process::Process::new(of.pid.cast_signed()) else { return Some(0) };
    let rollup = process.smaps_rollup().ok()?.memory_map_rollup;
    let sizes = &rollup.iter().next()?.extension.map;
    Some(sizes.get("Pss")? + sizes.get("SwapPss").unwrap_or(&0))
}
