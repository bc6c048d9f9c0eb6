//! The keeper: the process that owns one live task.
//!
//! It is the CLI's parent and a subreaper, holds the task's lock, and needs nothing from the
//! daemon once started. [`machine`] decides and [`run`] acts: one thread, asleep in one `poll`
//! while the task is silent. It runs the CLI as often as messages need it, and publishes the end
//! only when no process is left and the logs are on disk.

mod approvals;
mod capture;
mod deadlines;
mod framing;
mod launch;
mod machine;
mod mailbox;
mod run;
mod turn;

use std::{io, path::PathBuf, time::Instant};

pub use launch::{Launch, enclosing_task, keepers_of};
use machine::Machine;
use run::Run;

use crate::{
    git,
    os::{self, Role},
    store::{Journal, TaskDir},
    task::{Failure, Reason},
};

/// The whole life of guard and keeper. If it fails, the daemon reports the task as lost.
pub fn main(dir: PathBuf) -> io::Result<()> {
    let launch = Launch::inherited()?;
    let (_lock, bell) = os::inherit_from_daemon()?;
    let Role::Keeper(signals) = os::fork_guard(launch.grace)? else { return Ok(()) };

    let dir = TaskDir::new(dir);
    let mut machine = Machine::new(&launch, Journal::open(&dir)?, Instant::now())?;
    let mut run = Run::new(&launch, &dir, signals, bell);
    if let Err(failure) = make_worktree(&mut machine) {
        machine.fail(failure);
    }
    loop {
        run.until_nothing_is_left(&mut machine)?;
        if !machine.start_again() {
            break;
        }
    }
    count_changes(&mut machine);
    machine.publish()
}

fn make_worktree(machine: &mut Machine) -> Result<(), Failure> {
    let Some(worktree) = machine.journal.record().worktree.clone() else { return Ok(()) };
    let warnings = git::create(&worktree, &machine.journal.record().cwd).map_err(|error| {
        Failure::new(Reason::Spawn, format!("cannot make the task's worktree: {error}"))
            .with_hint("mend the repository, then send a message to try again")
    })?;
    warnings.into_iter().for_each(|warning| machine.journal.record_mut().warn(warning));
    Ok(())
}

fn count_changes(machine: &mut Machine) {
    if let Some(worktree) = &mut machine.journal.record_mut().worktree {
        worktree.changes = git::changes(worktree).ok();
    }
}
