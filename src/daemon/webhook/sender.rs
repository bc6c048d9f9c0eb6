//! One task's webhooks: in order, each until it is taken.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    attempt::{Hook, Undelivered},
    target,
};
use crate::{
    api::{Refusal, Webhook},
    daemon::{ChangeLock, Daemon, Entry, Feed, entry::EntryState, lock},
    store::{Batch, TaskDir},
    task::{Event, EventKind},
};

const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Pauses double up to the first of these, and over the hours grow to the second.
const LONGEST_RETRY: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(3600)];
/// How soon to try again when the task's own files cannot be read.
const READ_AGAIN: Duration = Duration::from_secs(2);

/// One at a time, since a request may be large.
const CANDIDATES: Batch = Batch {
    events: 1,
    bytes: 1,
    kinds: |kind| matches!(kind, "request" | "turn_end" | "status"),
    whole: true,
};

pub struct Sender {
    daemon: Arc<Daemon>,
    entry: Arc<Entry>,
    /// Ahead of the outbox while the disk is full, so that nothing is repeated meanwhile.
    feed: Feed,
    /// The last event that was sent as progress.
    reported: u64,
    progress_at: Instant,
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

impl Sender {
    pub fn new(daemon: &Arc<Daemon>, entry: &Arc<Entry>, delivered: u64) -> Self {
        let (feed, progress_at) = (Feed::new(daemon, entry, delivered), Instant::now());
        Self {
            daemon: daemon.clone(),
            entry: entry.clone(),
            feed,
            reported: delivered,
            progress_at,
        }
    }

    pub async fn run(mut self) {
        while let Err(error) = self.follow().await {
            tracing::warn!(task = %self.entry.id, "webhooks are held up: {error}");
            sleep(READ_AGAIN).await;
            if self.close(|change| change.entry.is_gone_from_disk()).await {
                return;
            }
        }
    }

    /// Returns once the task has finished and nothing is owed.
    async fn follow(&mut self) -> Result<(), Refusal> {
        let (mut changes, mut interval) = (self.entry.watch(), None);
        let mut reported_version = None;
        loop {
            let state = changes.borrow_and_update().clone();
            // The record has every event that calls for a webhook, so output alone costs no read.
            while self.feed.seq() < state.record.seq()
                && let Some(stored) = self.feed.read(CANDIDATES).await?.pop()
            {
                let hook = stored.parse().and_then(|it| Some(Hook::new(hook_type(&it)?, it)));
                drop(stored);
                if let Some(hook) = hook
                    && !self.deliver(&hook).await
                {
                    return Ok(());
                }
            }
            let seq = state.record.seq();
            let is_over = move |it: &EntryState| it.is_finished() && it.record.seq() <= seq;
            let all_stored = move |it: &ChangeLock| {
                it.entry.peek(|state| {
                    is_over(state) && state.unstored.as_ref().is_none_or(|it| it.warning.is_none())
                }) || it.entry.is_gone_from_disk()
            };
            if (state.deleted || is_over(&state)) && self.close(all_stored).await {
                return Ok(());
            }
            // Only a message can bring another webhook.
            if interval.is_none_or(|(posted, _)| posted != state.posted) {
                let dir = self.entry.dir.clone();
                let target = self.daemon.read(move |_| Ok(target(&dir).ok())).await?;
                interval = Some((state.posted, target.and_then(|it| it.progress?.duration())));
            }
            let every = interval.and_then(|(_, every)| every).filter(|_| !state.status().is_done());
            let version = Some(state.version);
            drop(state);
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(self.progress_at), if every.is_some() && version != reported_version => {
                    reported_version = version;
                    if !self.report_progress(every.unwrap_or_default()).await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Ends this sender if the task is deleted, or `is_over` holds while nobody can change it.
    async fn close(&self, is_over: impl FnOnce(&ChangeLock) -> bool + Send + 'static) -> bool {
        let id = self.entry.id;
        let close = move |daemon: &Arc<Daemon>| {
            daemon.discard_outbox(id);
            lock(&daemon.webhooks.sending).remove(&id);
            Ok(true)
        };
        let closed = match self.daemon.change(&self.entry).await {
            Some(change) => {
                change.run(move |it| if is_over(it) { close(&it.daemon) } else { Ok(false) }).await
            }
            None => self.daemon.blocking(close).await,
        };
        closed.unwrap_or(false)
    }

    /// Sends the newest event that has no webhook of its own, once. Returns whether to go on.
    async fn report_progress(&mut self, every: Duration) -> Result<bool, Refusal> {
        let (dir, checkpoint, reported) =
            (self.entry.dir.clone(), self.entry.record().seq(), self.reported);
        let find = move |_: &Arc<Daemon>| Ok(newest_progress(&dir, checkpoint, reported)?);
        let Some(event) = self.daemon.read(find).await? else { return Ok(true) };
        self.reported = event.seq;
        let outcome = self.daemon.attempt(&self.entry, &Hook::new("task.progress", event)).await;
        self.progress_at = Instant::now() + every;
        Ok(match outcome {
            Err(Undelivered::Gone(refusing)) => !self.end_for_good(refusing).await,
            Err(Undelivered::Failed { retry_after, .. }) => {
                self.progress_at += retry_after.map_or(Duration::ZERO, |(pause, _)| pause);
                true
            }
            Ok(()) => true,
        })
    }

    /// Returns whether to go on with the next.
    async fn deliver(&self, hook: &Hook) -> bool {
        let (Self { daemon, entry, .. }, kind) = (self, hook.kind);
        let (mut pause, mut attempts, mut given_up) = (FIRST_RETRY, 0, None);
        while !entry.peek(|state| state.deleted) {
            let posted = entry.peek(|state| state.posted);
            let (why, retry_after) = match daemon.attempt(entry, hook).await {
                Ok(()) => break,
                Err(Undelivered::Gone(refusing)) => match self.end_for_good(refusing).await {
                    true => return false,
                    false => ("the endpoint answered 410 Gone".to_owned(), None),
                },
                Err(Undelivered::Failed { why, retry_after }) => (why, retry_after),
            };
            attempts += 1;
            if hook.time.age() > GIVE_UP_AFTER {
                given_up = Some(format!("webhook {kind} was given up after three days: {why}"));
                break;
            }
            self.set_trouble(Some(format!(
                "webhook {kind} has failed {attempts} time(s) and will be retried: {why}"
            )));
            self.pause(jitter(pause), retry_after, posted).await;
            pause =
                (pause * 2).min((hook.time.age() / 12).clamp(LONGEST_RETRY[0], LONGEST_RETRY[1]));
        }
        if attempts > 0 {
            self.set_trouble(None);
        }
        if let Some(warning) = given_up
            && let Some(change) = daemon.change(entry).await
        {
            change.warn_and_let_go(warning).await;
        }
        // If this fails, only a restart would send the webhook again.
        let (id, seq) = (entry.id, hook.seq);
        let _ = daemon.blocking(move |daemon| Ok(daemon.store_delivered(id, seq)?)).await;
        true
    }

    /// A message after the command `posted` may bring a new URL, so it cuts our own pause short.
    /// One that an endpoint has asked for holds until that endpoint is replaced.
    async fn pause(&self, own: Duration, asked: Option<(Duration, Webhook)>, mut posted: u64) {
        let until = Instant::now() + asked.as_ref().map_or(own, |(pause, _)| own.max(*pause));
        while self.entry.until(Some(until - Instant::now()), |state| state.posted > posted).await {
            let Some((_, asking)) = asked.as_ref().filter(|_| !self.entry.state().deleted) else {
                return;
            };
            posted = self.entry.peek(|state| state.posted);
            let dir = self.entry.dir.clone();
            let current = self.daemon.read(move |_| Ok(target(&dir)?)).await;
            if current.is_ok_and(|current| current.url != asking.url) {
                return;
            }
        }
    }

    /// Takes the task's webhook away, unless it has been replaced. Returns whether it did.
    async fn end_for_good(&self, refusing: Webhook) -> bool {
        self.set_trouble(None);
        let remove = move |change: &ChangeLock| {
            let dir = &change.entry.dir;
            let removed = target(dir).is_ok_and(|target| target == refusing)
                && fs_err::remove_file(dir.file(TaskDir::WEBHOOK)).is_ok();
            if removed {
                change
                    .warn("the webhook's endpoint answered 410 Gone, so it is sent no more".into());
            }
            removed
        };
        self.close(remove).await
    }

    fn set_trouble(&self, trouble: Option<String>) {
        self.entry.set_webhook_trouble(trouble);
        self.daemon.announce(&self.entry);
    }
}

fn newest_progress(
    dir: &TaskDir,
    checkpoint: u64,
    reported: u64,
) -> std::io::Result<Option<Event>> {
    let mut found = None;
    dir.open_events()?.backwards(0, |line| {
        let is_new = line.header().is_some_and(|header| header.seq > reported);
        let event = (is_new && !line.outruns(checkpoint)).then(|| line.parse(dir)).flatten();
        found = event.filter(|event| hook_type(event).is_none());
        is_new && found.is_none()
    })?;
    Ok(found)
}

/// Between three and five quarters of `pause`, so that tasks which failed together spread out.
fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.75 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0)
}
