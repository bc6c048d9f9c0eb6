//! What the daemon tells a keeper, through the task's inbox.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Answer, Metadata, Reason, Span};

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
    /// For the task's `warnings`, which only the holder of the lock may write.
    Warning {
        text: String,
    },
    /// From a later release, or damaged.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub text: String,
    pub when: When,
    pub attachments: Vec<Attachment>,
    /// The name of the token that sent it.
    pub by: String,
    /// It was sent to a waiting task, by a token that may answer.
    pub may_answer: bool,
    /// Replaces the task's metadata.
    pub metadata: Option<Metadata>,
    pub receipt: Option<Receipt>,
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
    /// Become the next turn.
    Next,
    /// End the turn and its running command, then become the next turn.
    Interrupt,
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
pub struct Receipt {
    /// A digest of the key and its owner.
    pub key: String,
    /// A digest of the route and the body.
    pub request: String,
    pub delivery: Delivery,
}
