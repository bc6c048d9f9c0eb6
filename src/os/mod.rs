//! Linux's system calls, behind safe functions. Nothing above this module names one.

mod channel;
mod child;
pub mod confine;
pub mod environment;
mod fifo;
mod guard;
mod memory;
mod nursery;
mod pinned;
mod process;
mod resources;
pub mod socket;
mod sweep;
mod tree;
mod waiting;

pub use channel::{Channel, memory_file, pass_descriptor, take_descriptors};
pub use child::{Child, Stream, ignore_keyboard, lead_session, reset_inheritance};
pub use fifo::{FifoReader, FifoWriter, Wake, close_standard_streams, redirect_stderr};
pub use guard::{
    Overdue, Role, Supervised, TimeLimits, contain, contained, contained_with_grace,
    contained_with_input, fork_guard, fork_supervised, own_binary,
};
pub use memory::limit_memory;
pub use nursery::{Birth, Nursery, retitle, serve_forks};
pub use pinned::{Pinned, Watch, open_beneath, path_of};
pub use process::{
    Process, all_processes, ancestors, boot_id, end_strays, name_some, unkillable, user_id,
};
pub use resources::{
    create_private_dir, free_space, hard_descriptor_limit, is_open_as, is_same_file, is_shortage,
    is_storage_full, keep_large_blocks_mapped, open_plain, raise_descriptor_limit, release_code,
    release_memory, reserve_space, try_again, write_behind,
};
pub use sweep::{Sweep, reap};
pub use tree::remove_tree;
pub use waiting::{Bell, Signals, discard_input, wait_for};
