//! The keeper: the process that owns one live task.
//!
//! It is the CLI's parent and a subreaper, holds the task's lock, and needs nothing from the
//! daemon once started. The [machine](crate::life) decides and [`runner`] acts: one thread, asleep
//! in one `poll` while the task is silent. A sandbox's gate has a second one.

mod capture;
mod cli;
mod doors;
mod find;
mod framing;
mod launch;
mod mask;
mod prompt;
mod runner;

use std::{io, path::PathBuf};

pub use find::{all_keepers, enclosing_task, keepers_of};
pub use launch::Launch;
use runner::Runner;

use crate::{
    os::{self, Role},
    store::TaskDir,
};

/// The whole life of guard and keeper. An error goes to the task's `keeper.log`, and the daemon
/// quotes it when it reports the task as lost.
pub fn main(dir: PathBuf) -> io::Result<()> {
    let launch = Launch::inherited()?;
    let (_lock, fifo) = os::inherit_from_daemon()?;
    let Role::Keeper(signals) = os::fork_guard(launch.grace)? else { return Ok(()) };
    Runner::new(&launch, &TaskDir::new(dir), signals, fifo)?.run()
}
