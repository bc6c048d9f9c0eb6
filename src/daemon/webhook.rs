//! Webhooks, as Standard Webhooks 1.0 prescribes.
//!
//! They are derived from the task's events, so the only state is how far delivery has got:
//! `<home>/outbox/<task_id>`, which exists for as long as any may be owed. Each task has its own
//! sender, so a dead endpoint delays no other.

use std::{
    collections::HashSet,
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Url};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Caller, Daemon, Entry, Feed, attachments::decode_base64, lock};
use crate::{
    api::{Refusal, Webhook},
    store::{self, TaskDir},
    task::{Event, EventKind, Span, TaskId, Time},
};

const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a shutdown waits for its last webhooks. The rest go out after the next start.
const FLUSH: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Webhooks {
    /// The tasks that have a sender.
    sending: Mutex<HashSet<TaskId>>,
    client: OnceLock<reqwest::Result<Client>>,
}

pub fn store_target(dir: &TaskDir, webhook: &Webhook) -> io::Result<()> {
    store::replace(&dir.file(TaskDir::WEBHOOK), &serde_json::to_vec(webhook)?)
}

/// Read for each attempt, so that a replaced URL also gets what the old one refused.
pub fn target(dir: &TaskDir) -> io::Result<Webhook> {
    Ok(serde_json::from_slice(&fs::read(dir.file(TaskDir::WEBHOOK))?)?)
}

fn signing_key(secret: &str) -> Option<Vec<u8>> {
    let key =
        secret.strip_prefix("whsec_").map_or(Some(secret.into()), |key| decode_base64(key).ok());
    key.filter(|key| !key.is_empty())
}

/// The webhook that an event calls for, if any.
fn hook_type(event: &Event) -> Option<&'static str> {
    match &event.kind {
        // One that is denied at once leaves the caller nothing to answer.
        EventKind::Request(request) if request.expires_at.is_none_or(|at| at > event.time) => {
            Some("task.request")
        }
        EventKind::TurnEnd { .. } => Some("task.turn_end"),
        EventKind::Status { status, .. } if status.is_finished() => Some("task.finished"),
        _ => None,
    }
}

impl Daemon {
    pub(super) fn check_webhook(&self, caller: &Caller, webhook: &Webhook) -> Result<(), Refusal> {
        let url =
            Url::parse(&webhook.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        caller.may_call(
            &url.ok_or_else(|| Refusal::invalid("webhook.url", "must be an http or https URL"))?,
        )?;
        if webhook.secret.as_deref().is_some_and(|secret| signing_key(secret).is_none()) {
            return Err(Refusal::invalid(
                "webhook.secret",
                "must be `whsec_` and base64, or other text that is not empty",
            ));
        }
        if webhook.progress == Some(Span::ZERO) {
            return Err(Refusal::invalid(
                "webhook.progress",
                "is zero; give an interval such as \"5s\"",
            ));
        }
        Ok(())
    }

    fn outbox(&self, id: TaskId) -> PathBuf {
        self.home.outbox().join(id.to_string())
    }

    /// Notes that events after `seq` may be owed. It must precede the command that causes them.
    pub(super) fn open_outbox(&self, id: TaskId, seq: u64) -> io::Result<()> {
        let path = self.outbox(id);
        if path.exists() { Ok(()) } else { store::replace(&path, seq.to_string().as_bytes()) }
    }

    pub(super) fn owes_webhooks(&self, entry: &Entry) -> bool {
        lock(&self.webhooks.sending).contains(&entry.id)
    }

    pub(super) fn resume_webhooks(self: &Arc<Self>) {
        for file in fs::read_dir(self.home.outbox()).into_iter().flatten().flatten() {
            let id = file.file_name().to_str().and_then(TaskId::parse);
            match id.and_then(|id| self.registry.get(id)) {
                Some(entry) => self.send_webhooks(&entry),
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

    /// Starts the task's sender, unless it has one.
    pub(super) fn send_webhooks(self: &Arc<Self>, entry: &Arc<Entry>) {
        if lock(&self.webhooks.sending).insert(entry.id) {
            let (daemon, entry) = (self.clone(), entry.clone());
            tokio::spawn(async move {
                while let Err(error) = daemon.follow(&entry).await {
                    tracing::warn!(task = %entry.id, "webhooks are held up: {error}");
                    sleep(ATTEMPT_TIMEOUT).await;
                    if !entry.dir.path().exists() {
                        lock(&daemon.webhooks.sending).remove(&entry.id);
                        return;
                    }
                }
            });
        }
    }

    /// Delivers in order, until the task has finished and nothing is owed.
    async fn follow(self: &Arc<Self>, entry: &Arc<Entry>) -> Result<(), Refusal> {
        let delivered = fs::read_to_string(self.outbox(entry.id))?.trim().parse().unwrap_or(0);
        let mut feed = Feed::new(entry, delivered);
        let (mut latest, mut progress_at) = (None, Instant::now());
        loop {
            let events = feed.read(256)?;
            for stored in &events {
                let candidate = EventKind::changes_record(stored.kind());
                let event = candidate.then(|| stored.parse()).flatten();
                match event.and_then(|event| Some((hook_type(&event)?, event))) {
                    Some((kind, event)) => self.deliver(entry, kind, &event).await?,
                    None => latest = Some(stored.clone()),
                }
            }
            if !events.is_empty() {
                tokio::task::yield_now().await;
                continue;
            }
            if feed.finished() && self.close_outbox(entry, feed.seq()).await? {
                return Ok(());
            }
            let every = latest.as_ref().and_then(|_| target(&entry.dir).ok()?.progress?.duration());
            let every = every.filter(|_| !entry.peek(|state| state.status().is_done()));
            tokio::select! {
                () = feed.changed() => {}
                () = sleep_until(progress_at), if every.is_some() => {
                    if let Some(event) = latest.take().and_then(|stored| stored.parse()) {
                        let _ = self.attempt(entry, "task.progress", &event).await;
                    }
                    progress_at = Instant::now() + every.unwrap_or_default();
                }
            }
        }
    }

    /// Returns false if a message has resumed the task meanwhile.
    async fn close_outbox(self: &Arc<Self>, entry: &Arc<Entry>, seq: u64) -> Result<bool, Refusal> {
        let entry = entry.clone();
        self.blocking(move |daemon| {
            let _changing = entry.change();
            let over = entry.peek(|state| {
                state.deleted || (state.record.status.is_finished() && state.record.seq <= seq)
            });
            if over {
                let _ = fs::remove_file(daemon.outbox(entry.id));
                lock(&daemon.webhooks.sending).remove(&entry.id);
            }
            Ok(over)
        })
        .await
    }

    async fn deliver(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        kind: &'static str,
        event: &Event,
    ) -> Result<(), Refusal> {
        let (mut pause, mut attempts, mut given_up) = (FIRST_RETRY, 0, None);
        while let Err(why) = self.attempt(entry, kind, event).await {
            attempts += 1;
            if event.time.age() > GIVE_UP_AFTER {
                given_up = Some(format!("webhook {kind} was given up after 24 hours: {why}"));
                break;
            }
            let trouble =
                format!("webhook {kind} has failed {attempts} time(s) and will be retried: {why}");
            entry.update(|state| state.webhook_trouble = Some(trouble.into()));
            self.announce(entry);
            // A new message may bring a new URL, so it cuts the pause short.
            let posted = entry.peek(|state| state.posted);
            if entry.until(Some(pause), |state| state.posted > posted).await
                && entry.state().deleted
            {
                return Ok(());
            }
            pause = LONGEST_RETRY.min(pause * 2);
        }
        if attempts > 0 {
            entry.update(|state| state.webhook_trouble = None);
            self.announce(entry);
        }
        let (entry, seq) = (entry.clone(), event.seq);
        self.blocking(move |daemon| {
            given_up.into_iter().for_each(|warning| daemon.warn(&entry, warning));
            Ok(store::replace(&daemon.outbox(entry.id), seq.to_string().as_bytes())?)
        })
        .await
    }

    /// The error is for the task's warnings, so it leaves out the URL, which may hold a secret.
    async fn attempt(&self, entry: &Entry, kind: &str, event: &Event) -> Result<(), String> {
        let target = target(&entry.dir).map_err(|error| error.to_string())?;
        let secret = target
            .secret
            .map_or_else(|| self.home.webhook_secret(), Ok)
            .map_err(|e| e.to_string())?;
        let task = entry.view_regardless(None);
        let body =
            json!({"type": kind, "timestamp": event.time, "data": {"task": task, "event": event}})
                .to_string();
        let (id, now) =
            (format!("msg_{}_{}", entry.id, event.seq), Time::now().micros() / 1_000_000);
        let key = signing_key(&secret).ok_or("the webhook secret is not valid")?;
        let mut mac =
            Hmac::<sha2::Sha256>::new_from_slice(&key).map_err(|error| error.to_string())?;
        mac.update(format!("{id}.{now}.{body}").as_bytes());
        let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());

        let client = self
            .webhooks
            .client
            .get_or_init(|| crate::net::client().timeout(ATTEMPT_TIMEOUT).build());
        let request = client.as_ref().map_err(|error| error.to_string())?.post(target.url);
        let request = request
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{signature}"));
        match request.body(body).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("the endpoint answered {}", reply.status())),
            Err(error) => Err(format!("{:#}", anyhow::Error::from(error.without_url()))),
        }
    }
}
