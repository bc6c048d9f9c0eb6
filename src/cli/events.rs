//! Following a task's events, across restarts of the daemon.

use anyhow::{Context, Result};
use reqwest::{Method, Response, header};

use super::client::Client;
use crate::task::{Event, TaskId};

#[derive(Debug)]
pub struct Events<'a> {
    client: &'a Client,
    id: TaskId,
    /// The last event that was given out.
    pub seq: u64,
    stream: Option<Response>,
    /// What has arrived of the next line.
    partial: Vec<u8>,
}

impl<'a> Events<'a> {
    pub fn after(client: &'a Client, id: TaskId, seq: u64) -> Self {
        Self { client, id, seq, stream: None, partial: Vec::new() }
    }

    /// The next events, each with its JSON; none once the task has finished. Cancelling the wait
    /// loses nothing.
    pub async fn next(&mut self) -> Result<Vec<(Event, String)>> {
        loop {
            let Some(stream) = &mut self.stream else {
                self.partial.clear();
                self.stream = Some(self.open().await?);
                continue;
            };
            match stream.chunk().await {
                Ok(Some(piece)) => self.partial.extend_from_slice(&piece),
                Ok(None) => {
                    self.stream = None;
                    return Ok(Vec::new());
                }
                Err(_) => self.stream = None,
            }
            let events = self.take_whole_lines()?;
            if let Some((last, _)) = events.last() {
                self.seq = last.seq;
                return Ok(events);
            }
        }
    }

    async fn open(&self) -> Result<Response> {
        let open = async |client: &Client| {
            let request = client.task(Method::GET, self.id, "/events");
            let request = request.query(&[("after", self.seq)]);
            client.send(request.header(header::ACCEPT, "text/event-stream")).await
        };
        self.client.persist(open).await
    }

    fn take_whole_lines(&mut self) -> Result<Vec<(Event, String)>> {
        let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |end| end + 1);
        let lines: Vec<u8> = self.partial.drain(..whole).collect();
        let parse = |json: &str| {
            let event = serde_json::from_str(json).context("cannot read the daemon's event")?;
            Ok((event, json.to_owned()))
        };
        let lines = String::from_utf8_lossy(&lines);
        lines.lines().filter_map(|line| line.strip_prefix("data: ")).map(parse).collect()
    }
}
