//! Webhooks, as Standard Webhooks 1.0 prescribes.
//!
//! They are derived from the task's events, so the only state is how far delivery has got:
//! `<home>/outbox/<task_id>`, which exists for as long as any may be owed. Each task has its own
//! [`sender`], and each endpoint its own share of the attempts, so a dead one delays no other.

mod attempt;
mod sender;

use std::{
    collections::HashSet,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use attempt::most_webhooks;
use fs_err as fs;
use reqwest::Url;
use tokio::time::{Instant, sleep};

use super::{Caller, Daemon, Entry, lock};
use crate::{
    api::{Code, Refusal, Webhook},
    store::{self, TaskDir},
    task::{Span, TaskId},
};

/// What servers commonly take in a request line.
const URL_BYTES: usize = 8 * 1024;
const SECRET_BYTES: usize = 4 * 1024;
const SHORTEST_PROGRESS: Duration = Duration::from_millis(10);
/// How long a shutdown waits for its last webhooks. The rest go out after the next start.
const FLUSH: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Webhooks {
    /// The tasks that have a sender.
    sending: Mutex<HashSet<TaskId>>,
    courier: attempt::Courier,
}

impl Webhooks {
    pub fn new() -> Self {
        Self { sending: Mutex::default(), courier: attempt::Courier::new() }
    }
}

pub fn store_target(dir: &TaskDir, webhook: &Webhook) -> io::Result<()> {
    store::replace(&dir.file(TaskDir::WEBHOOK), &serde_json::to_vec(webhook)?)
}

/// Undoes [`store_target`] for a message that was then refused, if it can.
pub fn restore_target(dir: &TaskDir, old: Option<&Webhook>) {
    let _ = old
        .map_or_else(|| fs::remove_file(dir.file(TaskDir::WEBHOOK)), |old| store_target(dir, old));
}

pub fn target(dir: &TaskDir) -> io::Result<Webhook> {
    Ok(serde_json::from_slice(&fs::read(dir.file(TaskDir::WEBHOOK))?)?)
}

/// For a webhook that a caller gives.
pub fn check(caller: &Caller, webhook: &Webhook) -> Result<(), Refusal> {
    let secret = webhook.secret.as_deref();
    for (field, text, most) in
        [("url", Some(&*webhook.url), URL_BYTES), ("secret", secret, SECRET_BYTES)]
    {
        if text.is_some_and(|text| text.len() > most) {
            return Err(Code::TooLarge
                .because(format!("`webhook.{field}` is over {most} bytes; shorten it")));
        }
    }
    check_url(caller, webhook)?;
    if secret.is_some_and(|secret| attempt::signing_key(secret).is_none()) {
        let remedy = "must be `whsec_` and base64, or other text that is not empty";
        return Err(Refusal::invalid("webhook.secret", remedy));
    }
    if webhook.progress.and_then(Span::duration).is_some_and(|every| every < SHORTEST_PROGRESS) {
        let remedy = "is zero, or under 10ms; give an interval such as \"5s\"";
        return Err(Refusal::invalid("webhook.progress", remedy));
    }
    Ok(())
}

/// Also for a task's stored webhook, which a message makes the daemon call again.
pub fn check_url(caller: &Caller, webhook: &Webhook) -> Result<(), Refusal> {
    let url = Url::parse(&webhook.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    caller.may_call(
        &url.ok_or_else(|| Refusal::invalid("webhook.url", "must be an http or https URL"))?,
    )
}

impl Daemon {
    fn outbox(&self, id: TaskId) -> PathBuf {
        self.home.outbox().join(id.to_string())
    }

    fn delivered(&self, id: TaskId) -> io::Result<u64> {
        Ok(fs::read_to_string(self.outbox(id))?.trim().parse().unwrap_or(0))
    }

    fn store_delivered(&self, id: TaskId, seq: u64) -> io::Result<()> {
        store::replace(&self.outbox(id), seq.to_string().as_bytes())
    }

    /// Notes that events after `seq` may be owed. It must precede the command that causes them.
    /// Returns how far delivery has got.
    pub(super) fn open_outbox(&self, id: TaskId, seq: u64) -> io::Result<u64> {
        match self.delivered(id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.store_delivered(id, seq).map(|()| seq)
            }
            delivered => delivered,
        }
    }

    pub(super) fn discard_outbox(&self, id: TaskId) {
        let _ = fs::remove_file(self.outbox(id));
    }

    pub(super) fn owes_webhooks(&self, id: TaskId) -> bool {
        lock(&self.webhooks.sending).contains(&id)
    }

    pub(super) fn resume_webhooks(self: &Arc<Self>) {
        for file in fs::read_dir(self.home.outbox()).into_iter().flatten().flatten() {
            let id = file.file_name().to_str().and_then(TaskId::parse);
            match id.and_then(|id| self.registry.get(id)) {
                Some(entry) => self.send_webhooks(&entry, self.delivered(entry.id).unwrap_or(0)),
                None if id.is_some_and(|id| self.home.task(id).path().exists()) => {}
                None => drop(fs::remove_file(file.path())),
            }
        }
    }

    pub(super) async fn flush_webhooks(&self) {
        let deadline = Instant::now() + FLUSH;
        while !lock(&self.webhooks.sending).is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Starts the task's sender, for the events after `delivered`, unless it has one.
    pub(super) fn send_webhooks(self: &Arc<Self>, entry: &Arc<Entry>, delivered: u64) {
        if lock(&self.webhooks.sending).insert(entry.id) {
            tokio::spawn(sender::Sender::new(self, entry, delivered).run());
        }
    }
}
