//! The vocabulary: what a task is and what can happen to it.
//!
//! These types are both the API's names and the task directory's format, so a field or a
//! variant may be added here but never renamed or removed.

mod command;
mod event;
mod id;
mod mode;
mod record;
mod request;
mod status;
pub mod text;
mod time;
mod transcript;
mod usage;

pub use command::{Attachment, Command, Delivery, Message, MessageId, Receipt, When};
pub use event::{Event, EventKind, MessageState, Tool, ToolOutcome, TurnOutcome};
pub use id::TaskId;
pub use mode::{Mode, Protocol};
pub use record::{Changes, FORMAT, Metadata, Record, Timeouts, Worktree};
pub use request::{Answer, Decision, Operation, Request, RequestId, RequestKind};
pub use status::{Failure, Outcome, Problem, Reason, Status};
pub use time::{Span, Time};
pub use transcript::Transcript;
pub use usage::Usage;

/// Implements `Display` with the name that serde gives each variant, so there is one spelling.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}
display_as_serialized!(Status, Reason, Mode, Protocol, Delivery, Decision, Tool);
