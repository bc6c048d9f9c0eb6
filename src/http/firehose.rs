//! One stream for all tasks.
//!
//! An event's id is a time before which the client has every change. That holds across restarts,
//! and needs no log: a reconnect is sent the tasks that have changed since.

use std::{
    collections::{HashMap, VecDeque},
    fmt::Write,
    io,
    sync::Arc,
    time::Duration,
};

use axum::{extract::State, response::Response};
use bytes::Bytes;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, timeout_at},
};

use super::{
    extract::LastEventId,
    reply::{HEARTBEAT, Source},
};
use crate::{
    api::Refusal,
    daemon::{Caller, Daemon, Listed, Stage},
    task::{TaskId, Time},
};

const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);
/// What a client that does not read can make the daemon hold.
const BATCH_BYTES: usize = 32 * 1024;

/// Follow all tasks
///
/// Each event is a task as the list shows it: sent when its status changes, and at most once a
/// second for activity. A reconnect first gets the tasks updated since `Last-Event-ID`. An event
/// named `deleted` has only a `task_id`.
#[utoipa::path(get, path = "/v1/events", tag = "Output", operation_id = "watch",
    responses((status = 200, description = "An endless stream", body = String, content_type = "text/event-stream")))]
pub async fn changes(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    LastEventId(last): LastEventId,
) -> Response {
    let (changes, now) = (daemon.subscribe(), Time::now());
    let last = last.and_then(|micros| Time::from_micros(micros.try_into().ok()?));
    let due = last.map(|time| daemon.changed_since(&caller, time)).unwrap_or_default().into();
    let position = last.unwrap_or(now).min(now);
    let shown = HashMap::new();
    Firehose { daemon, caller, changes, position, due, shown, opened: false }
        .reply("text/event-stream")
}

struct Firehose {
    daemon: Arc<Daemon>,
    caller: Caller,
    changes: Receiver<Listed>,
    position: Time,
    due: VecDeque<Listed>,
    /// The tasks that were sent within the last interval.
    shown: HashMap<TaskId, Shown>,
    opened: bool,
}

struct Shown {
    stage: Option<Stage>,
    quiet_until: Instant,
    /// Activity that is held back, and the position before it.
    held: Option<(Listed, Time)>,
}

impl Source for Firehose {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        if !std::mem::replace(&mut self.opened, true) {
            // With an id, so that a client that has seen no event can resume too.
            return Ok(Some(format!(": open\nid: {}\n\n", self.position.micros()).into()));
        }
        let heartbeat = Instant::now() + HEARTBEAT;
        let mut frames = String::new();
        while frames.is_empty() && Instant::now() < heartbeat {
            if self.due.is_empty() {
                self.gather(heartbeat).await;
            }
            self.write_due(&mut frames).await?;
        }
        let piece = if frames.is_empty() { ": heartbeat\n\n".into() } else { frames.into() };
        Ok(self.daemon.is_still_valid(&self.caller).await.then_some(piece))
    }
}

impl Firehose {
    /// Waits for a change, or for held activity to fall due.
    async fn gather(&mut self, latest: Instant) {
        let held = self.shown.values().filter(|shown| shown.held.is_some());
        let deadline = held.map(|shown| shown.quiet_until).min().unwrap_or(latest);
        match timeout_at(deadline, self.changes.recv()).await {
            Ok(Ok(entry)) if entry.is_seen_by(&self.caller) => self.due.push_back(entry),
            // This client is slow, so it catches up as a reconnect would.
            Ok(Err(RecvError::Lagged(_))) => {
                self.changes = self.changes.resubscribe();
                self.due = self.daemon.changed_since(&self.caller, self.position).into();
            }
            Ok(_) | Err(_) => {}
        }
        let now = Instant::now();
        let expired = self.shown.extract_if(|_, shown| shown.quiet_until <= now);
        self.due.extend(expired.filter_map(|(_, shown)| Some(shown.held?.0)));
    }

    async fn write_due(&mut self, frames: &mut String) -> io::Result<()> {
        while frames.len() < BATCH_BYTES
            && let Some(entry) = self.due.pop_front()
        {
            let (now, id, stage) = (Time::now(), entry.id(), entry.stage());
            let deleted = stage.is_none();
            if let Some(shown) =
                self.shown.get_mut(&id).filter(|shown| shown.stage == stage && !deleted)
            {
                // Another node's task is a copy, so the newest must be kept.
                let before = shown.held.take().map_or(self.position, |(_, before)| before);
                shown.held = Some((entry, before));
                continue;
            }
            let quiet_until = Instant::now() + ACTIVITY_INTERVAL;
            self.shown.insert(id, Shown { stage, quiet_until, held: None });
            if self.due.is_empty() && self.changes.is_empty() {
                let held = self.shown.values().filter_map(|shown| Some(shown.held.as_ref()?.1));
                self.position = held.min().unwrap_or(now);
            }
            let (name, data) = match deleted {
                true => ("event: deleted\n", format!(r#"{{"task_id":"{}"}}"#, id)),
                false => ("", serde_json::to_string(&self.daemon.summary_of(&entry).await)?),
            };
            let _ = write!(frames, "{name}id: {}\ndata: {data}\n\n", self.position.micros());
        }
        Ok(())
    }
}
