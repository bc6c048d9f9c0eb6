//! The vocabulary: what a task is and what can happen to it.
//!
//! These types are both the API's names and the task directory's format, so a field or a
//! variant may be added here but never renamed or removed. Each enum has a catch-all for the
//! names that a later release adds, but for `Status`, which gets no more.

mod budget;
mod check;
mod command;
mod event;
mod event_schema;
mod host;
mod id;
pub mod json;
mod metadata;
mod mode;
mod outage;
mod private;
mod record;
mod request;
mod settings;
mod spec;
mod state;
mod status;
pub mod text;
mod time;
mod transcript;
mod usage;
mod work;
mod write;

pub use budget::{Budget, Ceiling, Measure, Price};
pub use check::{Check, CheckOption, CheckReport, Merged, Ran, ScriptState, is_covered};
pub use command::{Attachment, Command, Delivery, Idempotency, Message, MessageId, When};
pub use event::{Event, EventKind, MessageState, Tool, ToolOutcome, TurnOutcome};
pub use host::{Endpoint, Host, HostPattern};
pub use id::TaskId;
pub use metadata::Metadata;
pub use mode::{Mode, Protocol};
pub use outage::{Choice, OnLimit, Outage};
pub use private::{McpServer, McpTransport, PrivateOption, PrivateOptions};
pub use record::{FORMAT, Processes, Record};
pub use request::{Answer, Decision, Operation, Request, RequestId, RequestKind, Rule, Scope};
use serde::{Deserialize, Deserializer, de::IntoDeserializer};
pub use settings::SettingsChange;
pub use spec::{Adoption, Changes, FromProject, Spec, Timeouts, Worktree};
pub use state::{Pause, State};
pub use status::{Failure, Outcome, Problem, Reason, Status};
pub use time::{Span, Time};
pub use transcript::{Piece, Transcript};
pub use usage::Usage;
pub use work::{Change, Count, FileChange, Prepared, Pushed};
pub use write::{Pointer, Write};

/// What a stored name from a later release is read as. It is for the enums that callers write
/// too, whose typos `#[serde(other)]` would accept.
pub trait CatchAll: serde::de::DeserializeOwned {
    const UNKNOWN: Self;
}

pub fn or_unknown<'de, D: Deserializer<'de>, T: CatchAll>(stored: D) -> Result<T, D::Error> {
    let name = serde_json::Value::deserialize(stored)?;
    Ok(T::deserialize(name.into_deserializer()).unwrap_or(T::UNKNOWN))
}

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
display_as_serialized!(
    Status,
    Reason,
    Mode,
    Protocol,
    Delivery,
    Decision,
    Tool,
    PrivateOption,
    ScriptState
);

/// A queued task with the usual settings, and no event yet.
#[cfg(test)]
pub fn example_record() -> Record {
    let spec = Spec::bare(TaskId::random(), "/task".as_ref());
    let spec = Spec { agent: "agent".to_owned(), cwd: "/project".into(), mode: Mode::Edit, ..spec };
    Record::new(spec, Vec::new(), Vec::new())
}
