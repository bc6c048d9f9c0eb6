//! A task's life, as one pure machine.
//!
//! [`Machine::handle`] takes an [`Input`] and the time, and returns [`Effect`]s for the keeper to
//! perform. [`recovery`] decides for a task that has no keeper. Nothing here touches a file, a
//! process or a clock, so `simulation` can put it through any fault at any moment.

mod approvals;
mod between;
pub mod choice;
mod deadlines;
mod ending;
mod fallback;
mod interface;
mod machine;
mod mailbox;
mod output;
mod recorder;
pub mod recovery;
mod run;
pub mod schema;
mod scripts;
mod session;
#[cfg(test)]
mod simulation;
mod spending;
mod turn;

pub use interface::{Cli, Compose, Effect, Git, Input, Judgement, KnockId, Now, Output, Script};
pub use machine::{Attempt, Machine, Settings};
