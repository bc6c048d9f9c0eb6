//! The real binary under faults: a full disk, a git that hangs, a copied home, a flood of output.
//!
//! Nothing here is timed. Cost is what Linux counts: bytes read, memory and connections.

#[path = "../support/mod.rs"]
mod support;

mod copied_home;
mod cost;
mod errors;
mod full_disk;
mod git;
mod lines;
mod options;
mod processes;
mod recovery;
mod removal;
mod webhooks;
