//! One task's directory: its names, its record and its inbox.

use std::{
    fs::TryLockError,
    io,
    path::{Path, PathBuf},
};

use fs_err::{self as fs, File};
use serde::Deserialize;

use super::durable;
use crate::{
    os,
    task::{
        Command, FORMAT, Message, MessageId, PrivateOptions, Reason, Record, Spec, Status, text,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("cannot read session.json: {0}")]
    Unreadable(#[from] io::Error),
    #[error("session.json is damaged: {0}")]
    Damaged(serde_json::Error),
    #[error("it has format {0}, and this release reads up to {FORMAT}; upgrade subagentd")]
    Newer(u32),
    #[error("it has a status, mode or protocol of a later release; upgrade subagentd")]
    LaterName,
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
    /// The recent turns, for a CLI that does not remember them. It can be made again.
    pub const HISTORY: &str = "history.json";
    /// The keeper's stderr.
    pub const KEEPER_LOG: &str = "keeper.log";
    /// Where webhooks go. The daemon writes it.
    pub const WEBHOOK: &str = "webhook.json";
    /// Empty. The task came out of a cluster's queue.
    pub const OFFERED: &str = "offered";
    /// The options that are secret or large.
    pub const OPTIONS: &str = "options.json";
    /// The process of the last `attach`. The daemon writes it.
    pub const ATTACHED: &str = "attached.json";
    /// A sandboxed task's own home and `/tmp`, and what goes with them.
    pub const SANDBOX: &str = "sandbox";
    /// The token with which its keeper calls the daemon for a sandboxed task.
    pub const SANDBOX_TOKEN: &str = "sandbox/token";
    /// There once its CLI has run in the sandbox.
    pub const SANDBOX_ENTERED: &str = "sandbox/entered";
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

    /// The record, with its paths as they are in this home, even if it was written in another.
    pub fn read_record(&self) -> Result<Record, RecordError> {
        self.read_record_and_origin().map(|(record, _)| record)
    }

    /// Also gives the directory that this one was copied or moved from, if it was.
    pub fn read_record_and_origin(&self) -> Result<(Record, Option<Self>), RecordError> {
        let mut record = parse_record(&fs::read(self.file(Self::RECORD))?)?;
        let written_in = record.written_in();
        if written_in == self.0 || os::is_same_file(written_in, &self.0) {
            return Ok((record, None));
        }
        let origin = Self(written_in.to_owned());
        if let Some((old, new)) = origin.0.parent().zip(self.0.parent()) {
            record.relocate(old, new);
        }
        if record.spec().worktree.as_ref().is_some_and(|it| !it.path.exists()) && origin.0.exists()
        {
            let place = text::digest(&[&self.0.to_string_lossy()]);
            record.add_to_branch(&format!("-copy-{}", text::head(&place, 4)));
        }
        Ok((record, Some(origin)))
    }

    pub fn options(&self, spec: &Spec) -> io::Result<PrivateOptions> {
        if spec.private.is_empty() {
            return Ok(PrivateOptions::default());
        }
        // The parser's words might quote a secret.
        let damaged = |_| io::Error::new(io::ErrorKind::InvalidData, "options.json is damaged");
        serde_json::from_slice(&fs::read(self.file(Self::OPTIONS))?).map_err(damaged)
    }

    /// The writer's lock, unless another process has it.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = durable::private().write(true).open(self.file("lock"))?;
        match file.file().try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn command_path(&self, number: u64) -> PathBuf {
        self.0.join(format!("{}/{number:06}.json", Self::INBOX))
    }

    /// Stores a command durably. Commands are numbered from 1 without gaps, and are kept.
    ///
    /// Once it has its name a keeper may obey it, so from then on it counts as posted. The inner
    /// error says that it might not survive a power cut.
    pub fn post(&self, number: u64, command: &Command) -> io::Result<io::Result<()>> {
        let inbox =
            durable::put_in_place(&self.command_path(number), &serde_json::to_vec(command)?)?;
        Ok(inbox.sync_all())
    }

    /// Stores a stop as an empty file, which needs an inode but no space.
    pub fn post_bare_stop(&self, number: u64) -> io::Result<()> {
        durable::write(&self.command_path(number), b"")?;
        let _ = durable::sync_dir(&self.file(Self::INBOX));
        Ok(())
    }

    /// Removes a command that no writer has taken up.
    pub fn retract(&self, number: u64) -> io::Result<()> {
        fs::remove_file(self.command_path(number))?;
        let _ = durable::sync_dir(&self.file(Self::INBOX));
        Ok(())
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
            _ => Err(io::Error::new(
                io::ErrorKind::NotFound,
                format!("{} holds no message", self.command_path(id).display()),
            )),
        }
    }

    /// The record's pending messages, [shortened](Message::shortened).
    pub fn pending(&self, record: &Record) -> io::Result<Vec<(MessageId, Message)>> {
        let load = |id: &MessageId| match self.command(*id)? {
            Some(Command::Message(message)) => Ok((*id, message.shortened())),
            // Delivering it will say that it is missing, and dropping it needs no text.
            _ => Ok((*id, Message::default())),
        };
        record.state().pending.iter().map(load).collect()
    }

    /// The commands after number `seen`, with messages shortened.
    pub fn unread(&self, seen: u64) -> io::Result<Vec<(u64, Command)>> {
        let load = |number| {
            Ok(self.command(number)?.map(|command| match command {
                Command::Message(message) => (number, Command::Message(message.shortened())),
                other => (number, other),
            }))
        };
        (seen + 1..).map_while(|number| load(number).transpose()).collect()
    }
}

fn parse_record(bytes: &[u8]) -> Result<Record, RecordError> {
    #[derive(Deserialize)]
    struct Outline {
        format: u32,
        status: Option<serde_json::Value>,
    }
    let error = match serde_json::from_slice::<Record>(bytes) {
        Ok(record) if record.format() > FORMAT => return Err(RecordError::Newer(record.format())),
        // It could neither be run nor be ended.
        Ok(record) if record.spec().is_from_later_release() && !record.status().is_finished() => {
            return Err(RecordError::LaterName);
        }
        Ok(record) => return Ok(record),
        Err(error) => error,
    };
    Err(match serde_json::from_slice(bytes) {
        Ok(Outline { format, .. }) if format > FORMAT => RecordError::Newer(format),
        Ok(Outline { status: Some(name), .. })
            if name.is_string() && Status::deserialize(&name).is_err() =>
        {
            RecordError::LaterName
        }
        _ => RecordError::Damaged(error),
    })
}
