//! One signed POST, and what its reply means.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Response, StatusCode, Url, header::RETRY_AFTER};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::target;
use crate::{
    api::{Refusal, TaskSummary, Webhook},
    daemon::{Daemon, Entry, Keyed, attachments::decode_base64, view::Details},
    net, os,
    task::{Event, EventKind, Request, Time},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Attempts in flight, each of which holds a descriptor.
const MOST_IN_ALL: usize = 64;
const MOST_PER_ORIGIN: usize = 16;

#[derive(Debug)]
pub struct Courier {
    client: OnceLock<reqwest::Result<Client>>,
    in_all: Semaphore,
    per_origin: Keyed,
}

/// What is to be told, apart from the task as it is at each attempt.
#[derive(Debug)]
pub struct Hook {
    pub kind: &'static str,
    pub seq: u64,
    pub time: Time,
    event: Value,
}

#[derive(Debug)]
pub enum Undelivered {
    /// `why` is for the task's warnings, so it leaves out the URL, which may hold a secret.
    /// `retry_after` is the pause that an endpoint has asked for.
    Failed { why: String, retry_after: Option<(Duration, Webhook)> },
    /// This endpoint wants no more.
    Gone(Webhook),
}

impl Hook {
    pub fn new(kind: &'static str, mut event: Event) -> Self {
        let mut cut = false;
        if let EventKind::Request(request) = &mut event.kind {
            let mut short;
            (short, cut) = Request::shorten_all(std::slice::from_ref(request));
            *request = short.remove(0);
        }
        let mut json = json!(event);
        if cut {
            json["truncated"] = true.into();
        }
        Self { kind, seq: event.seq, time: event.time, event: json }
    }
}

impl<E: ToString> From<E> for Undelivered {
    fn from(why: E) -> Self {
        Self::Failed { why: why.to_string(), retry_after: None }
    }
}

/// How many attempts may be in flight.
pub fn most_webhooks() -> usize {
    let share = os::hard_descriptor_limit().map_or(0, |limit| limit / 8);
    usize::try_from(share).unwrap_or(usize::MAX).clamp(4, MOST_IN_ALL)
}

impl Courier {
    pub fn new() -> Self {
        let most = most_webhooks();
        let per_origin = Keyed::new(MOST_PER_ORIGIN.min(most / 4));
        Self { client: OnceLock::new(), in_all: Semaphore::new(most), per_origin }
    }

    /// Blocks the first time, as it reads the system's certificates.
    fn client(&self) -> Result<Client, String> {
        let make = || net::client().timeout(TIMEOUT).pool_max_idle_per_host(1).build();
        self.client.get_or_init(make).as_ref().cloned().map_err(ToString::to_string)
    }
}

pub fn signing_key(secret: &str) -> Option<Vec<u8>> {
    let key =
        secret.strip_prefix("whsec_").map_or(Some(secret.into()), |key| decode_base64(key).ok());
    key.filter(|key| !key.is_empty())
}

impl Daemon {
    pub(super) async fn attempt(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        hook: &Hook,
    ) -> Result<(), Undelivered> {
        // Read for each attempt, so that a replaced URL also gets what the old one refused.
        let dir = entry.dir.clone();
        let prepare = move |daemon: &Arc<Self>| {
            let prepare = || -> Result<_, Undelivered> {
                let target = target(&dir)?;
                let secret =
                    target.secret.clone().map_or_else(|| daemon.home.webhook_secret(), Ok)?;
                Ok((target, secret, daemon.webhooks.courier.client()?))
            };
            Ok::<_, Refusal>(prepare())
        };
        let (target, secret, client) = self.read(prepare).await??;
        let (url, courier) = (Url::parse(&target.url)?, &self.webhooks.courier);
        let _origin = courier.per_origin.enter(&url.origin().ascii_serialization()).await;
        let _place = courier.in_all.acquire().await;

        let mut task = self.view_or_summary_with(entry, None, Details::Short).await;
        // It would show the end ahead of the webhook that brings the answer.
        if hook.kind == "task.progress" && task.summary.status.is_done() {
            return Ok(());
        }
        let (cuts, name) = (&mut task.summary.truncated, TaskSummary::CUT_DETAIL.to_owned());
        if hook.kind == "task.request" && hook.event["truncated"] == true && !cuts.contains(&name) {
            cuts.push(name);
        }
        let data = json!({"task": task, "event": hook.event});
        let body = json!({"type": hook.kind, "timestamp": hook.time, "data": data}).to_string();
        let (id, now) =
            (format!("msg_{}_{}", entry.id, hook.seq), Time::now().micros() / 1_000_000);
        let key = signing_key(&secret).ok_or("the webhook secret is not valid")?;
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(&key)?;
        mac.update(format!("{id}.{now}.{body}").as_bytes());
        let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
        let request = (client.post(url))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{signature}"));
        match request.body(body).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) if reply.status() == StatusCode::GONE => Err(Undelivered::Gone(target)),
            Ok(reply) => Err(Undelivered::Failed {
                why: format!("the endpoint answered {}", reply.status()),
                retry_after: retry_after(&reply)
                    .map(|pause| (pause.min(LONGEST_RETRY_AFTER), target)),
            }),
            Err(error) => Err(format!("{:#}", anyhow::Error::from(error.without_url())).into()),
        }
    }
}

/// The header holds seconds, or a date.
fn retry_after(reply: &Response) -> Option<Duration> {
    let value = reply.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    value.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}
