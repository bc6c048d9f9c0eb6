//! The daemon's home and the task directories in it: the bus between daemon and keepers.
//!
//! `docs/operations.md` describes the format. Whoever holds a task's lock, as a [`Journal`], is
//! the only writer of its record and logs. The daemon alone writes the inbox.

mod dir;
mod durable;
mod ends;
mod events;
mod history;
mod home;
mod journal;
pub mod ledger;
mod lines;
mod pointer;
mod progress;

pub use dir::{RecordError, TaskDir};
pub use durable::{
    create_private_dir, make_dir, private, replace, sync_dir, write_input, write_new,
};
pub use ends::{Cut, file_head, file_tail};
pub use events::{Batch, EventReader, StoredEvent};
pub use history::{history, open_turn};
pub use home::{Claim, Home};
pub use journal::Journal;
pub use ledger::Ledger;
pub use lines::open_for_append;
pub use progress::Progress;
