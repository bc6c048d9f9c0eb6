//! What a task has written: its events, answer, readable log, files and diff.

use std::{
    io::{self, Write},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use serde::Deserialize;
use tokio::{io::AsyncReadExt, time::timeout};
use tower_http::services::ServeFile;
use utoipa::IntoParams;

use super::{
    extract::{LastEventId, Params, Segments, Target},
    openapi::TaskPath,
    reply::{HEARTBEAT, PLAIN_TEXT, Source, json_bytes, untrusted},
};
use crate::{
    api::{Code, EventPage, Refusal},
    daemon::{Caller, Daemon, Entry, Feed},
    os,
    store::{Batch, TaskDir},
    task::{Span, Transcript},
};

const PAGE: Batch = Batch { events: 1000, bytes: 1024 * 1024, kinds: |_| true, whole: true };
/// Small, since the daemon holds it for as long as a client does not read.
const STREAM: Batch = Batch { bytes: 32 * 1024, whole: false, ..PAGE };

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// Only events with a greater `seq`.
    after: Option<u64>,
    /// Default: 1,000. A page also ends at about a megabyte.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// Hold the reply until there is an event, for at most this long.
    #[param(value_type = Option<String>, example = "0s")]
    wait: Option<Span>,
}

/// Get or follow a task's events
///
/// With `Accept: text/event-stream`, a stream that resumes at `Last-Event-ID` and ends when the
/// task has finished.
#[utoipa::path(get, path = "/v1/tasks/{id}/events", tag = "Output", params(TaskPath, EventQuery),
    responses((status = 200, description = "The events", content((EventPage = "application/json"), (String = "text/event-stream")))))]
pub async fn events(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    Params(query): Params<EventQuery>,
    LastEventId(resumed): LastEventId,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let accepted = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    if accepted.is_some_and(|accepted| accepted.contains("text/event-stream")) {
        let feed = Feed::new(&daemon, &entry, resumed.or(query.after).unwrap_or(0));
        let stream = EventStream { daemon, caller, entry, feed, opened: false, rest: 0..0 };
        return Ok(stream.reply("text/event-stream"));
    }
    let page = Batch { events: query.limit.unwrap_or(PAGE.events), ..PAGE };
    if page.events == 0 {
        return Err(Refusal::invalid("limit", "must be at least 1"));
    }
    let mut feed = Feed::new(&daemon, &entry, query.after.unwrap_or(0));
    let mut events = feed.read(page).await?;
    if let Some(wait) = query.wait.filter(|_| events.is_empty()) {
        let waited =
            timeout(wait.duration().unwrap_or(Duration::MAX), feed.next(page, false)).await;
        events = waited.unwrap_or(Ok(Vec::new()))?;
    }
    let events: Vec<_> = events.into_iter().map(|event| event.json).collect();
    let end = format!(r#"],"seq":{}}}"#, feed.seq());
    Ok(json_bytes([br#"{"events":["#, &events.join(&b',')[..], end.as_bytes()].concat().into()))
}

struct EventStream {
    daemon: Arc<Daemon>,
    caller: Caller,
    entry: Arc<Entry>,
    feed: Feed,
    opened: bool,
    /// What is still to be sent of a very long event.
    rest: Range<u64>,
}

impl Source for EventStream {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        // Some clients and proxies show nothing until the first byte of the body.
        if !std::mem::replace(&mut self.opened, true) {
            return Ok(Some(": open\n\n".into()));
        } else if !self.rest.is_empty() {
            return self.next_of_rest().await.map(Some);
        }
        let events = timeout(HEARTBEAT, self.feed.next(STREAM, true)).await;
        if !self.daemon.is_still_valid(&self.caller).await {
            return Ok(None);
        }
        let Ok(events) = events else { return Ok(Some(": heartbeat\n\n".into())) };
        let mut frames = Vec::new();
        for event in events? {
            write!(frames, "id: {}\ndata: ", event.seq)?;
            frames.extend(event.json);
            self.rest = event.rest;
            frames.extend(self.end_of_frame());
        }
        Ok((!frames.is_empty()).then(|| frames.into()))
    }
}

impl EventStream {
    async fn next_of_rest(&mut self) -> Result<Bytes, Refusal> {
        let piece = self.rest.start..self.rest.end.min(self.rest.start + 2 * STREAM.bytes as u64);
        self.rest.start = piece.end;
        let dir = self.entry.dir.clone();
        let mut bytes = self.daemon.read(move |_| Ok(dir.open_events()?.read(piece)?)).await?;
        bytes.extend(self.end_of_frame());
        Ok(bytes.into())
    }

    fn end_of_frame(&self) -> &'static [u8] {
        if self.rest.is_empty() { b"\n\n" } else { b"" }
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Follow {
    /// Go on until the task has finished.
    follow: Option<bool>,
}

/// Get or follow the readable log
///
/// Text, commands and their results, without protocol JSON or escape codes.
#[utoipa::path(get, path = "/v1/tasks/{id}/stdout", tag = "Output", params(TaskPath, Follow),
    responses((status = 200, description = "The whole log", body = String, content_type = "text/plain")))]
pub async fn stdout(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    Params(query): Params<Follow>,
) -> Response {
    // Without a bound, a task that prints faster than the client reads would never end the reply.
    let until =
        if query.follow == Some(true) { None } else { Some(daemon.summary(&entry).await.seq) };
    let (feed, transcript) = (Feed::new(&daemon, &entry, 0), Transcript::default());
    Log { daemon, caller, feed, transcript, until }.reply(PLAIN_TEXT)
}

struct Log {
    daemon: Arc<Daemon>,
    caller: Caller,
    feed: Feed,
    transcript: Transcript,
    until: Option<u64>,
}

impl Source for Log {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let mut text = String::new();
        while text.is_empty() {
            let events = match self.until {
                Some(last) if self.feed.seq() >= last => Vec::new(),
                Some(_) => self.feed.read(STREAM).await?,
                None => self.feed.next(STREAM, true).await?,
            };
            if events.is_empty() || !self.daemon.is_still_valid(&self.caller).await {
                return Ok(None);
            }
            let events = events.iter().filter_map(|stored| stored.parse());
            events.for_each(|event| self.transcript.push(&event, &mut text));
        }
        Ok(Some(text.into()))
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Turn {
    /// Default: the last that ended.
    #[param(minimum = 1)]
    turn: Option<u32>,
}

/// Get the whole answer
#[utoipa::path(get, path = "/v1/tasks/{id}/final", tag = "Output", operation_id = "final", params(TaskPath, Turn),
    responses((status = 200, description = "The answer", body = String, content_type = "text/markdown")))]
pub async fn answer(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
    Params(query): Params<Turn>,
) -> Result<Response, Refusal> {
    let path = entry.answer_path(query.turn)?;
    let file = daemon.read(move |_| Ok(os::open_plain(&path)?.into_file())).await?;
    Ok(tokio::fs::File::from(file).reply("text/markdown; charset=utf-8"))
}

impl Source for tokio::fs::File {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let mut piece = Vec::with_capacity(64 * 1024);
        Ok((self.read_buf(&mut piece).await? > 0).then(|| piece.into()))
    }
}

const FILES: [(&str, &str); 6] = [
    (TaskDir::RECORD, "application/json"),
    (TaskDir::PROMPT, PLAIN_TEXT),
    (TaskDir::STDOUT, "application/x-ndjson"),
    (TaskDir::STDERR, PLAIN_TEXT),
    (TaskDir::EVENTS, "application/x-ndjson"),
    (TaskDir::FINAL, "text/markdown; charset=utf-8"),
];

/// Download one of a task's files
///
/// `session.json`, `prompt.txt`, `stdout.jsonl`, `stderr.log`, `events.jsonl` or `final.md`. Takes `Range`.
#[utoipa::path(get, path = "/v1/tasks/{id}/files/{name}", tag = "Output",
    params(TaskPath, ("name" = String, Path, example = "session.json")),
    responses((status = 200, description = "The file", content_type = "*/*"), (status = 206, description = "Part of it", content_type = "*/*")))]
pub async fn file(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
    Segments([_, name]): Segments<2>,
    request: Request,
) -> Result<Response, Refusal> {
    let Some((name, content_type)) = FILES.into_iter().find(|(known, _)| *known == name) else {
        let known = FILES.map(|(name, _)| name).join(", ");
        return Err(Code::NotFound
            .because(format!("`name` is not one of a task's files; use one of {known}")));
    };
    let path = entry.dir.file(name);
    let checked = path.clone();
    match daemon.read(move |_| Ok(os::open_plain(&checked))).await? {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Err(_) if [TaskDir::STDOUT, TaskDir::STDERR].contains(&name) => {
            return Ok(untrusted(content_type, ""));
        }
        Err(_) => {
            return Err(Code::NotFound
                .because(format!("the task has no {name} yet; wait for its turn to end")));
        }
        Ok(_) => {}
    }
    // Only the range: a file that grows within a second would pass for unmodified.
    let mut plain = Request::new(());
    plain
        .headers_mut()
        .extend(request.headers().get(header::RANGE).map(|range| (header::RANGE, range.clone())));
    let reply = ServeFile::new(path).try_call(plain).await?;
    match reply.status() {
        StatusCode::RANGE_NOT_SATISFIABLE => {
            let size = reply
                .headers()
                .get(header::CONTENT_RANGE)
                .map(|size| [(header::CONTENT_RANGE, size.clone())]);
            let refusal = Code::RangeNotSatisfiable
                .because("`Range` is not within the file; Content-Range has its size");
            Ok(axum::response::IntoResponse::into_response((size, refusal)))
        }
        _ => Ok(untrusted(content_type, reply.map(axum::body::Body::new))),
    }
}
