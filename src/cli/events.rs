//! Following a task's events, across restarts of the daemon.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::{Method, header};
use sse_stream::{Sse, SseStream};

use super::client::Client;
use crate::task::{Event, TaskId};

/// The most events that one call returns.
const MAX_BATCH: usize = 1024;

/// Each item holds the server-sent events that have arrived since the one before.
type Batches = BoxStream<'static, Vec<Result<Sse, sse_stream::Error>>>;

pub struct Events<'a> {
    client: &'a Client,
    id: TaskId,
    /// The number of the last event that `next` returned.
    pub seq: u64,
    stream: Option<Batches>,
}

impl<'a> Events<'a> {
    pub fn after(client: &'a Client, id: TaskId, seq: u64) -> Self {
        Self { client, id, seq, stream: None }
    }

    /// The next events, each with its JSON; none once the task has finished. Cancelling the wait
    /// loses nothing.
    pub async fn next(&mut self) -> Result<Vec<(Event, String)>> {
        loop {
            let Some(stream) = &mut self.stream else {
                self.stream = Some(self.open().await?);
                continue;
            };
            let Some(batch) = stream.next().await else {
                self.stream = None;
                return Ok(Vec::new());
            };
            let mut events: Vec<(Event, String)> = Vec::new();
            for message in batch {
                // The connection broke. The next one starts after the last whole event.
                if let Err(sse_stream::Error::Body(_)) = message {
                    self.stream = None;
                    break;
                }
                let unreadable = "cannot read the daemon's event";
                if let Some(json) = message.context(unreadable)?.data {
                    events.push((serde_json::from_str(&json).context(unreadable)?, json));
                }
            }
            if let Some((last, _)) = events.last() {
                self.seq = last.seq;
                return Ok(events);
            }
        }
    }

    async fn open(&self) -> Result<Batches> {
        let open = async |client: &Client| {
            let request = client.task(Method::GET, self.id, "/events");
            let request = request.query(&[("after", self.seq)]);
            client.send(request.header(header::ACCEPT, "text/event-stream")).await
        };
        let body = self.client.retry_across_restarts(open).await?.bytes_stream();
        Ok(SseStream::from_bytes_stream(body).ready_chunks(MAX_BATCH).boxed())
    }
}
