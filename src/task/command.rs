//! What the daemon tells a keeper, through the task's inbox.

use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Answer, CatchAll, Ceiling, EventKind, Metadata, Reason, SettingsChange, Span, or_unknown,
};

/// A message's number in the inbox: it counts up, but skips answers and stops.
pub type MessageId = u64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    Message(Message),
    Answer(Answer),
    Stop {
        reason: Reason,
        grace: Option<Span>,
    },
    Settings(Box<SettingsChange>),
    /// Replaces those that the keeper was started with.
    Ceilings {
        ceilings: Vec<Ceiling>,
    },
    /// For the task's `warnings`, which only the holder of the lock may write.
    Warning {
        text: String,
    },
    /// From a later release, or damaged.
    #[serde(other)]
    Unknown,
}

impl Command {
    /// The first [version of the keeper](super::Processes::KEEPER_VERSION) that obeys it. An
    /// older one would skip it.
    pub fn keeper_version(&self) -> u32 {
        match self {
            Self::Answer(answer) if !answer.rules.is_empty() => 2,
            Self::Message(Message { when: When::Now | When::Next | When::Interrupt, .. })
            | Self::Answer(_)
            | Self::Stop { .. }
            | Self::Warning { .. }
            | Self::Unknown => 1,
            Self::Message(Message { when: When::Steer, .. })
            | Self::Settings(_)
            | Self::Ceilings { .. } => 2,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub text: String,
    #[serde(deserialize_with = "or_unknown")]
    pub when: When,
    pub attachments: Vec<Attachment>,
    /// The name of the token that sent it.
    pub by: String,
    /// It was sent to a waiting task, by a token that may answer.
    pub may_answer: bool,
    /// Replaces the task's metadata.
    pub metadata: Option<Metadata>,
    #[serde(rename = "receipt")]
    pub idempotency: Option<Idempotency>,
}

impl Message {
    /// Keeps only as much text as its events show, and enough more to tell that it was cut.
    pub fn shortened(mut self) -> Self {
        self.text.truncate(self.text.ceil_char_boundary(EventKind::TEXT_BYTES + 1));
        self.text.shrink_to_fit();
        self
    }

    /// Its text, then the paths of its attachments, which are in `dir`. A script gets those as
    /// comments.
    pub fn with_paths(&self, dir: &Path, script: bool) -> String {
        let lead = if script { "# " } else { "" };
        self.attachments.iter().fold(self.text.clone(), |text, attachment| {
            text + &format!("\n\n{lead}Attached file: {}", dir.join(&attachment.file).display())
        })
    }
}

/// What a message does while a turn runs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// Join the turn if the CLI can; otherwise as `next`.
    #[default]
    Now,
    /// As `now`, but it never answers a question or denies an approval.
    Steer,
    /// Become the next turn.
    Next,
    /// End the turn and its running command, then become the next turn.
    Interrupt,
}

impl CatchAll for When {
    /// It disturbs nothing.
    const UNKNOWN: Self = Self::Next;
}

/// What is expected to become of a message. Its `message` events tell what did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Steered,
    Queued,
    Answered,
    Resumed,
    Started,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// A file that came with a message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Its name in the task's `attachments/`.
    pub file: String,
    pub media_type: String,
}

/// Ties a message to its `Idempotency-Key`. It is part of the message so that both are stored
/// by one write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idempotency {
    /// A digest of the key and its owner.
    pub key: String,
    /// A digest of the route and the body.
    pub request: String,
    pub delivery: Delivery,
}
