//! The keeper: the process that owns one live task.
//!
//! It is the CLI's parent and a subreaper, holds the task's lock, and needs nothing from the
//! daemon once started. The [machine](crate::life) decides and [`runner`] acts: one thread, asleep
//! in one `poll` while the task is silent. A sandbox's gate has another, and so has a flood.

mod capture;
mod cli;
mod doors;
mod find;
mod flusher;
mod framing;
mod launch;
mod mask;
mod nursery;
mod prompt;
mod runner;

pub use find::{all_keepers, enclosing_task, keepers_of};
pub use launch::Launch;
pub use nursery::{Nursery, ROLE, main};
use runner::Runner;
