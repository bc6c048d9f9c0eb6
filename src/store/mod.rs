//! The daemon's home and the task directories in it: the bus between daemon and keepers.
//!
//! `docs/operations.md` describes the format. Whoever holds a task's lock, as a [`Journal`], is
//! the only writer of its record and logs. The daemon alone writes the inbox.

mod dir;
mod durable;
mod events;
mod history;
mod home;
mod journal;
mod lines;
mod pointer;
mod tail;

pub use dir::{RecordError, TaskDir};
pub use durable::{create_private_dir, replace, sync_dir, write_new};
pub use events::{EventReader, StoredEvent};
pub use history::history;
pub use home::Home;
pub use journal::{Journal, TurnSummary};
pub use lines::open_for_append;
pub use pointer::Pointer;
pub use tail::{Cut, Progress, file_head, file_tail};
