//! Bounds on what callers and agents can make the daemon hold.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use crate::{os::TimeLimits, task::Span};

const MIB: usize = 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub body_bytes: usize,
    pub prompt_bytes: usize,
    pub attachment_bytes: usize,
    pub metadata_bytes: usize,
    pub json_depth: usize,
    pub queue_length: usize,
    pub waiting_messages: usize,
    pub connections: usize,
    /// How long a client may take to send a request, or to accept part of a reply.
    pub client_timeout: Span,
    pub output_bytes: u64,
    /// A longer protocol line is stored whole, and parsed with its long strings cut.
    pub line_bytes: u64,
    /// How many tasks may stand in a line of parents and children.
    pub task_depth: u32,
    /// How long git may take to make a worktree, a diff, or the commit of a deleted task.
    pub git_timeout: Span,
    /// How long it may do nothing meanwhile.
    pub git_stall_timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // Room for the largest prompt beside the largest attachments in base64.
            body_bytes: 40 * MIB,
            prompt_bytes: 8 * MIB,
            attachment_bytes: 20 * MIB,
            metadata_bytes: 16 * 1024,
            json_depth: 32,
            queue_length: 1000,
            waiting_messages: 100,
            connections: 4096,
            client_timeout: Span::secs(30),
            output_bytes: 1024 * MIB as u64,
            line_bytes: 32 * MIB as u64,
            task_depth: 3,
            git_timeout: Span::secs(600),
            git_stall_timeout: Span::secs(15),
        }
    }
}

impl Limits {
    pub fn git(&self) -> TimeLimits {
        TimeLimits { total: self.git_timeout, stall: self.git_stall_timeout }
    }
}

/// Which finished tasks are deleted. By default, none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub max_age: Option<Span>,
    pub max_count: Option<NonZeroUsize>,
}
