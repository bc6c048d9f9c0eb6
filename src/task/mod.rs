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
pub use state::State;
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
    let (turn, stall, request) = (Span::secs(7200), Span::secs(600), Span::secs(1800));
    let spec = Spec {
        task_id: TaskId::random(),
        title: String::new(),
        agent: "agent".to_owned(),
        protocol: Protocol::Claude,
        cwd: "/project".into(),
        mode: Mode::Edit,
        sandbox: false,
        hosts: Vec::new(),
        project: None,
        model: None,
        effort: None,
        allow: Vec::new(),
        allow_tools: Vec::new(),
        add_dirs: Vec::new(),
        commands: false,
        session: None,
        private: Vec::new(),
        timeouts: Timeouts { turn, stall, request, keep_alive: Span::ZERO },
        owner: "main".to_owned(),
        conversation: None,
        parent: None,
        depth: 0,
        worktree: None,
        in_place: None,
        on_agents_work: false,
        copy: Vec::new(),
        setup: None,
        check: None,
        from_project: FromProject::default(),
        artifacts: false,
        budget: Budget::default(),
        fallback: Vec::new(),
        daily_cost: None,
        on_limit: OnLimit::Fail,
        after: Vec::new(),
        start_at: None,
        base_task: None,
        race: None,
        metadata: Metadata::default(),
        created_at: Time::now(),
        stdout_file: "/task/stdout.jsonl".into(),
        final_file: "/task/final.md".into(),
    };
    Record::new(spec, Vec::new(), Vec::new())
}
