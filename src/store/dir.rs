//! One task's directory: its names, its record and its inbox.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::durable;
use crate::task::{Command, FORMAT, Message, MessageId, Reason, Record};

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("cannot read session.json: {0}")]
    Unreadable(#[from] io::Error),
    #[error("session.json is damaged: {0}")]
    Damaged(serde_json::Error),
    #[error("it has format {0}, and this release reads up to {FORMAT}; upgrade subagentd")]
    Newer(u32),
}

impl From<RecordError> for io::Error {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::Unreadable(error) => error,
            other => Self::new(io::ErrorKind::InvalidData, other),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskDir(PathBuf);

impl TaskDir {
    pub const RECORD: &str = "session.json";
    pub const PROMPT: &str = "prompt.txt";
    pub const STDOUT: &str = "stdout.jsonl";
    pub const STDERR: &str = "stderr.log";
    pub const EVENTS: &str = "events.jsonl";
    pub const FINAL: &str = "final.md";
    pub const INBOX: &str = "inbox";
    pub const ATTACHMENTS: &str = "attachments";
    pub const WORKSPACE: &str = "workspace";
    /// The current prompt, for a program that reads it from a file.
    pub const INPUT: &str = "input.txt";
    /// A terminal's screen.
    pub const SCREEN: &str = "screen.txt";
    /// Where webhooks go, and how far they have got. The daemon writes it.
    pub const WEBHOOK: &str = "webhook.json";
    pub const FIFO: &str = "wake";

    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The whole answer of one turn.
    pub fn answer(&self, turn: u32) -> PathBuf {
        self.0.join(format!("turns/{turn}.md"))
    }

    pub fn read_record(&self) -> Result<Record, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let bytes = fs::read(self.file(Self::RECORD))?;
        match serde_json::from_slice::<Record>(&bytes) {
            Ok(record) if record.format <= FORMAT => Ok(record),
            Ok(record) => Err(RecordError::Newer(record.format)),
            Err(error) => match serde_json::from_slice(&bytes) {
                Ok(Versioned { format }) if format > FORMAT => Err(RecordError::Newer(format)),
                _ => Err(RecordError::Damaged(error)),
            },
        }
    }

    /// The writer's lock, unless another process has it.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = durable::private().write(true).open(self.file("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn command_path(&self, number: u64) -> PathBuf {
        self.0.join(format!("{}/{number:06}.json", Self::INBOX))
    }

    /// Stores a command durably. Commands are numbered from 1 without gaps, and are kept.
    pub fn post(&self, number: u64, command: &Command) -> io::Result<()> {
        durable::replace(&self.command_path(number), &serde_json::to_vec(command)?)
    }

    /// Stores a stop as an empty file, for which even a full disk has room.
    pub fn post_bare_stop(&self, number: u64) -> io::Result<()> {
        durable::write_new(&self.command_path(number), b"")
    }

    /// Removes a command that no writer has taken up.
    pub fn retract(&self, number: u64) {
        let _ = fs::remove_file(self.command_path(number));
    }

    pub fn has_command(&self, number: u64) -> bool {
        self.command_path(number).exists()
    }

    pub fn command(&self, number: u64) -> io::Result<Option<Command>> {
        match fs::read(self.command_path(number)) {
            Ok(bytes) if bytes.is_empty() => {
                Ok(Some(Command::Stop { reason: Reason::Requested, grace: None }))
            }
            Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes).unwrap_or(Command::Unknown))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn message(&self, id: MessageId) -> io::Result<Message> {
        match self.command(id)? {
            Some(Command::Message(message)) => Ok(message),
            _ => Err(io::Error::other(format!("message {id} is missing from the inbox"))),
        }
    }
}
