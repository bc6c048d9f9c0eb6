//! Linux's system calls, behind safe functions. Nothing above this module names one.

mod child;
pub mod environment;
mod fifo;
mod guard;
mod process;
mod resources;
pub mod socket;
mod sweep;
mod tree;
mod waiting;

pub use child::{Child, Stream};
pub use fifo::{FifoReader, FifoWriter, Wake, inherit_from_daemon};
pub use guard::{
    Overdue, Role, Supervised, TimeLimits, contain, contained, contained_with_input, fork_guard,
    fork_supervised, own_binary,
};
pub use process::{
    Process, all_processes, ancestors, boot_id, end_strays, name_some, unkillable, user_id,
};
pub use resources::{
    create_private_dir, free_space, hard_descriptor_limit, is_open_as, is_same_file, is_shortage,
    is_storage_full, keep_large_blocks_mapped, open_plain, raise_descriptor_limit, release_memory,
    reserve_space, try_again, write_behind,
};
pub use sweep::{Sweep, reap};
pub use tree::remove_tree;
pub use waiting::{Signals, discard_input, wait_for};
