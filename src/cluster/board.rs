//! What is kept in NATS. The board is one key-value bucket, so that every node hears all its changes
//! in one order.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client,
    jetstream::{
        self,
        kv::{self, UpdateErrorKind},
        stream::{self, DiscardPolicy, LastRawMessageErrorKind, RetentionPolicy, StorageType},
    },
};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{PATIENCE, Trouble, offers::Offer};
use crate::{
    api::{Equipment, TaskSummary},
    task::{TaskId, Time},
};

/// Raised when nodes of two releases could misread each other. A new field needs no new number.
pub const PROTOCOL: u32 = 1;
pub const WORK: &str = "subagentd.work";
pub const PULSE_LIFE: Duration = Duration::from_secs(6);
const NUDGES: usize = 256;

/// A key of the board, and what it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// The [`Founding`].
    Cluster,
    /// A [`Member`].
    Node(String),
    /// A [`Listing`].
    Task(TaskId),
    /// The [holder](super::claims::Holder) of an idempotency key or a conversation.
    Claim(String),
    /// A named token's file.
    Token(String),
    /// `true`, under a token's hash.
    Revoked(String),
    /// A node's part in each token's daily cost.
    Spent(String),
}

impl Place {
    /// `None` for a key that only a later release knows.
    pub fn parse(key: &str) -> Option<Self> {
        let (kind, name) = key.split_once('.')?;
        Some(match kind {
            "node" => Self::Node(name.to_owned()),
            "task" => Self::Task(TaskId::parse(name)?),
            "claim" => Self::Claim(name.to_owned()),
            "token" => Self::Token(name.to_owned()),
            "revoked" => Self::Revoked(name.to_owned()),
            "spent" => Self::Spent(name.to_owned()),
            _ => return None,
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "cluster"),
            Self::Node(name) => write!(f, "node.{name}"),
            Self::Task(id) => write!(f, "task.{id}"),
            Self::Claim(name) => write!(f, "claim.{name}"),
            Self::Token(name) => write!(f, "token.{name}"),
            Self::Revoked(hash) => write!(f, "revoked.{hash}"),
            Self::Spent(node) => write!(f, "spent.{node}"),
        }
    }
}

/// Written by the first node that finds the board empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Founding {
    pub protocol: u32,
    pub version: String,
    /// Another one means that NATS has lost its data.
    pub epoch: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Tells its home from that of another machine with the same name.
    pub home: TaskId,
    pub instance: TaskId,
    pub equipment: Equipment,
    pub draining: bool,
    pub has_written: Written,
    pub joined_at: Time,
}

/// How much of what a node holds is on the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    Nothing,
    Claims,
    All,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    pub task: TaskSummary,
    /// Until its directory is known to exist. If `task.node` is set too, that node is taking it.
    pub offer: Option<Offer>,
}

/// What a key holds, and the revision that a conditional write must name. That is 0 for a key that
/// was never written, and not for one that was deleted.
pub struct Found<T> {
    pub value: Option<T>,
    pub revision: u64,
}

#[derive(Debug, Clone)]
pub struct Board {
    pub entries: kv::Store,
    pub pulses: kv::Store,
    pub work: stream::Stream,
    pub jetstream: jetstream::Context,
    /// The newest revision that is known to exist.
    pub newest: Arc<AtomicU64>,
    client: Client,
}

pub fn failed(error: impl fmt::Display) -> Trouble {
    Trouble(format!("NATS JetStream does not answer as it should ({error})"))
}

pub fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

impl Board {
    /// Makes what is missing. What exists is left as its operator has set it up.
    pub async fn open(client: &Client, replicas: usize) -> Result<Self, Trouble> {
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        // The library's own way to make a bucket cannot read the reply of Debian's server.
        let bucket = async |bucket: &str, storage, max_age| {
            let config = stream::Config {
                name: format!("KV_{bucket}"),
                subjects: vec![format!("$KV.{bucket}.>")],
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                allow_rollup: true,
                deny_delete: true,
                num_replicas: replicas,
                storage,
                max_age,
                ..Default::default()
            };
            jetstream.get_or_create_stream(config).await.map_err(failed)?;
            jetstream.get_key_value(bucket).await.map_err(failed)
        };
        let work = stream::Config {
            name: "subagentd_work".to_owned(),
            subjects: vec![format!("{WORK}.>")],
            retention: RetentionPolicy::WorkQueue,
            num_replicas: replicas,
            ..Default::default()
        };
        Ok(Self {
            entries: bucket("subagentd", StorageType::File, Duration::ZERO).await?,
            pulses: bucket("subagentd_pulses", StorageType::Memory, PULSE_LIFE).await?,
            work: jetstream.get_or_create_stream(work).await.map_err(failed)?,
            newest: Arc::default(),
            client: client.clone(),
            jetstream,
        })
    }

    /// Asks the leader, as a replica may lag.
    pub async fn read<T: DeserializeOwned>(&self, place: &Place) -> Result<Found<T>, Trouble> {
        let subject = format!("{}{place}", self.entries.prefix);
        let (json, revision) = last_of(&self.entries.stream, &subject).await?.unwrap_or_default();
        let value = (!json.is_empty()).then(|| serde_json::from_slice(&json)).transpose();
        let unreadable =
            |error| Trouble(format!("the entry `{place}` in NATS is unreadable ({error})"));
        Ok(Found { value: value.map_err(unreadable)?, revision })
    }

    /// For a key that only one node writes. `None` deletes it.
    pub async fn write(&self, place: &Place, json: Option<Bytes>) -> Result<(), Trouble> {
        match json {
            Some(json) => {
                self.note(self.entries.put(place.to_string(), json).await.map_err(failed)?)
            }
            None => self.entries.delete(place.to_string()).await.map_err(failed)?,
        }
        Ok(())
    }

    /// Writes if the key is still at `revision`, and then returns its new one. After an error, the
    /// write may have been made, or may be made yet.
    pub async fn swap(
        &self,
        place: &Place,
        value: &impl Serialize,
        revision: u64,
    ) -> Result<Option<u64>, Trouble> {
        match self.entries.update(place.to_string(), encode(value), revision).await {
            Ok(revision) => Ok(Some(revision).inspect(|revision| self.note(*revision))),
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
            Err(error) => {
                self.nudge().await;
                Err(failed(error))
            }
        }
    }

    /// A new leader of NATS 2.9 may drop as many writes, in silence, as conditional ones have ever
    /// been refused. These empty ones are there to be dropped.
    async fn nudge(&self) {
        let server = self.client.server_info();
        if server.cluster.is_some() && server.version.starts_with("2.9.") {
            for _ in 0..NUDGES {
                let subject = format!("{}nudge", self.entries.prefix);
                let _ = self.client.publish(subject, Bytes::new()).await;
            }
        }
    }

    /// Deletes if the key is still at `revision`. At 0, that keeps it from ever being created.
    pub async fn strike(&self, place: &Place, revision: u64) -> Result<bool, Trouble> {
        match self.entries.delete_expect_revision(place.to_string(), Some(revision)).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    pub fn note(&self, revision: u64) {
        self.newest.fetch_max(revision, Ordering::Relaxed);
    }
}

/// The subject's last message, and its number.
pub async fn last_of(
    stream: &stream::Stream,
    subject: &str,
) -> Result<Option<(Bytes, u64)>, Trouble> {
    match stream.get_last_raw_message_by_subject(subject).await {
        Ok(message) => Ok(Some((message.payload, message.sequence))),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(failed(error)),
    }
}
