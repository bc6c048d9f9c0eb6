//! An HTTP call, carried to another node by NATS requests.
//!
//! A call and its reply are each a line of JSON and then the body. The first request and its answer
//! hold as much as is ready, so a short call takes one round trip. The reader asks for each further
//! piece, so nothing piles up for a slow client, and an answer that stays out shows a dead node.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_nats::{Client, Message, RequestErrorKind, Subscriber};
use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use bytes::{Bytes, BytesMut};
use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::oneshot, time::timeout};

use super::{Cluster, Trouble, board::failed};
use crate::{
    api::{Code, Refusal},
    daemon::{Caller, Credential, lock},
    mcp,
    task::TaskId,
};

pub const PIECE_BYTES: usize = 256 * 1024;
/// A piece goes out after this long even if it is empty, to show that the node lives.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// For a reader that has died without a word. It is longer than a slow client may take.
const ABANDONED: Duration = Duration::from_secs(90);

/// The first byte of a piece.
const MORE: u8 = b'+';
const LAST: u8 = b'.';
const BROKEN: u8 = b'!';

#[derive(Serialize, Deserialize)]
struct CallHead {
    from: String,
    credential: Credential,
    method: String,
    uri: String,
    headers: Headers,
}

#[derive(Serialize, Deserialize)]
struct ReplyHead {
    status: u16,
    headers: Headers,
}

/// Each character of a value stands for one byte.
#[derive(Serialize, Deserialize)]
struct Headers(Vec<(String, String)>);

impl Headers {
    fn of(map: &HeaderMap) -> Self {
        let own = [header::AUTHORIZATION, header::COOKIE, header::CONNECTION, header::EXPECT];
        let passed =
            map.iter().filter(|(name, _)| !own.contains(name) && *name != mcp::PARENT_HEADER);
        let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
        Self(passed.map(|(name, value)| (name.to_string(), text(value))).collect())
    }

    fn into_map(self) -> HeaderMap {
        let parse = |(name, value): (String, String)| {
            let bytes: Vec<_> = value.chars().map(|c| c as u8).collect();
            Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(&bytes).ok()?))
        };
        self.0.into_iter().filter_map(parse).collect()
    }
}

type Bytestream = BoxStream<'static, io::Result<Bytes>>;

fn with_head(head: &impl Serialize, body: Body) -> Bytestream {
    let line = serde_json::to_string(head).map(|json| Bytes::from(json + "\n"));
    let body = body.into_data_stream().map_err(io::Error::other);
    stream::iter([line.map_err(io::Error::from)]).chain(body).boxed()
}

async fn take_head<T: DeserializeOwned>(mut whole: Bytestream) -> io::Result<(T, Body)> {
    let mut start = BytesMut::new();
    let end = loop {
        if let Some(end) = memchr::memchr(b'\n', &start) {
            break end;
        }
        start.extend_from_slice(&whole.try_next().await?.ok_or(io::ErrorKind::UnexpectedEof)?);
    };
    let head = serde_json::from_slice(&start.split_to(end + 1))?;
    Ok((head, Body::from_stream(stream::iter([Ok(start.freeze())]).chain(whole))))
}

/// What is left to send of a call or a reply.
struct Outgoing {
    source: Bytestream,
    left_over: Bytes,
}

impl Outgoing {
    async fn next_piece(&mut self) -> Bytes {
        let mut piece = BytesMut::from(&[MORE][..]);
        while piece[0] == MORE && piece.len() <= PIECE_BYTES {
            let next = match (self.left_over.is_empty(), piece.len()) {
                (false, _) => Some(Some(Ok(std::mem::take(&mut self.left_over)))),
                (true, 1) => timeout(LONGEST_HOLD, self.source.next()).await.ok(),
                (true, _) => self.source.next().now_or_never(),
            };
            match next {
                None => break,
                Some(None) => piece[0] = LAST,
                Some(Some(Err(_))) => piece[0] = BROKEN,
                Some(Some(Ok(mut bytes))) => {
                    let room = PIECE_BYTES + 1 - piece.len();
                    self.left_over = bytes.split_off(room.min(bytes.len()));
                    piece.extend_from_slice(&bytes);
                }
            }
        }
        piece.freeze()
    }
}

type Shared = Arc<tokio::sync::Mutex<Outgoing>>;

/// By the id of the call, with when its reader last asked.
#[derive(Default)]
pub struct Parked(Mutex<HashMap<String, (Shared, Instant)>>);

impl Parked {
    async fn first_piece(&self, id: &str, source: Bytestream) -> Bytes {
        let outgoing = Arc::new(Outgoing { source, left_over: Bytes::new() }.into());
        lock(&self.0).insert(id.to_owned(), (outgoing, Instant::now()));
        self.next_piece(id).await
    }

    async fn next_piece(&self, id: &str) -> Bytes {
        let found = lock(&self.0).get_mut(id).map(|(outgoing, asked)| {
            *asked = Instant::now();
            outgoing.clone()
        });
        let Some(outgoing) = found else { return Bytes::from_static(&[BROKEN]) };
        let piece = outgoing.lock().await.next_piece().await;
        if piece[0] != MORE {
            self.forget(id);
        }
        piece
    }

    fn forget(&self, id: &str) {
        lock(&self.0).remove(id);
    }

    pub fn drop_abandoned(&self) {
        lock(&self.0).retain(|_, (_, asked)| asked.elapsed() < ABANDONED);
    }
}

/// The reader's end. Dropping it early tells the other node, as hanging up would.
struct Incoming {
    client: Client,
    node: String,
    id: String,
    /// The next piece, if it has come already.
    piece: Option<Bytes>,
    is_over: bool,
}

impl Incoming {
    fn stream(client: &Client, (node, id): (&str, &str), first: Bytes) -> Bytestream {
        let (client, node, id) = (client.clone(), node.to_owned(), id.to_owned());
        let is_over = first.first() != Some(&MORE);
        let next = async |mut incoming: Self| {
            let piece = match incoming.piece.take() {
                Some(piece) => piece,
                None if incoming.is_over => return Ok(None),
                None => request(
                    &incoming.client,
                    subject(&incoming.node, "next", &incoming.id),
                    Bytes::new(),
                )
                .await
                .map_err(io::Error::other)?,
            };
            incoming.is_over = piece.first() != Some(&MORE);
            match piece.first() {
                Some(&(MORE | LAST)) => Ok(Some((piece.slice(1..), incoming))),
                _ => Err(io::Error::other("the other node has broken off")),
            }
        };
        stream::try_unfold(Self { client, node, id, piece: Some(first), is_over }, next).boxed()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if !self.is_over {
            let (client, subject) = (self.client.clone(), subject(&self.node, "drop", &self.id));
            tokio::spawn(async move { client.publish(subject, Bytes::new()).await });
        }
    }
}

fn subject(node: &str, verb: &str, id: &str) -> String {
    format!("subagentd.node.{node}.{verb}.{id}")
}

async fn request(
    client: &Client,
    subject: String,
    payload: Bytes,
) -> Result<Bytes, async_nats::RequestError> {
    let request = async_nats::Request::new().payload(payload).timeout(Some(LONGEST_SILENCE));
    Ok(client.send_request(subject, request).await?.payload)
}

/// As a queue, so that a call is never carried out twice, even by two processes with one name.
pub async fn subscribe(client: &Client, node: &str) -> Result<Subscriber, Trouble> {
    client.queue_subscribe(subject(node, "*", "*"), "subagentd".to_owned()).await.map_err(failed)
}

/// A call that got no reply.
pub struct Unanswered {
    pub refusal: Refusal,
    /// It cannot have been carried out.
    pub never_arrived: bool,
}

impl From<Unanswered> for Refusal {
    fn from(unanswered: Unanswered) -> Self {
        unanswered.refusal
    }
}

/// A token that came in the query is not passed on either.
fn without_token(uri: &Uri) -> String {
    let pairs = uri.query().unwrap_or_default().split('&');
    let kept: Vec<_> = pairs.filter(|pair| !pair.starts_with("access_token=")).collect();
    format!("{}?{}", uri.path(), kept.join("&"))
}

impl Cluster {
    /// Has `node` carry out the request, which may be this node.
    pub(super) async fn call(
        self: &Arc<Self>,
        node: &str,
        caller: &Caller,
        request: Request,
    ) -> Result<Response, Unanswered> {
        if node == self.name {
            return Ok(self.carry_out(caller.clone(), request).await);
        }
        let absent =
            || Unanswered { refusal: self.view.borrow().offline(node), never_arrived: true };
        let client =
            self.client.get().filter(|_| self.view.borrow().is_online(node)).ok_or_else(absent)?;
        let ((parts, body), id) = (request.into_parts(), TaskId::random().to_string());
        let head = CallHead {
            from: self.name.clone(),
            credential: caller.credential(),
            method: parts.method.to_string(),
            uri: without_token(&parts.uri),
            headers: Headers::of(&parts.headers),
        };
        let silent = || {
            let mut detail = format!("the node {node} has stopped answering");
            if !parts.method.is_safe() {
                detail += ", and the call may have taken effect; repeat it with the same `Idempotency-Key`";
            }
            Unanswered { refusal: Code::NodeOffline.because(detail), never_arrived: false }
        };
        let first = self.parked.first_piece(&id, with_head(&head, body)).await;
        let answer = self::request(client, subject(node, "call", &id), first).await;
        let reply = match answer {
            Ok(piece) => take_head::<ReplyHead>(Incoming::stream(client, (node, &id), piece))
                .await
                .map_err(|_| silent()),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => {
                self.change_view(|view| view.mark_away(node));
                Err(absent())
            }
            Err(_) => Err(silent()),
        };
        self.parked.forget(&id);
        let (ReplyHead { status, headers }, body) = reply?;
        let status = StatusCode::from_u16(status).map_err(|_| silent())?;
        Ok((status, headers.into_map(), body).into_response())
    }

    /// Whether some process takes the calls for that node.
    pub(super) async fn is_answered_for(&self, node: &str) -> bool {
        let Some(client) = self.client.get() else { return false };
        let asked = request(client, subject(node, "next", "none"), Bytes::new());
        timeout(2 * LONGEST_HOLD, asked).await.is_ok_and(|answer| answer.is_ok())
    }

    pub(super) async fn answer_calls(self: Arc<Self>, mut requests: Subscriber) {
        while let Some(message) = requests.next().await {
            tokio::spawn(self.clone().answer_request(message));
        }
    }

    async fn answer_request(self: Arc<Self>, Message { subject, reply, payload, .. }: Message) {
        let mut words = subject.rsplit('.');
        let (Some(id), Some(verb), Some(client)) = (words.next(), words.next(), self.client.get())
        else {
            return;
        };
        let piece = match verb {
            "call" => {
                self.parked
                    .first_piece(id, self.clone().reply_to(client.clone(), id.to_owned(), payload))
                    .await
            }
            "next" => self.parked.next_piece(id).await,
            "drop" => return self.parked.forget(id),
            _ => Bytes::from_static(&[BROKEN]),
        };
        if let Some(reply) = reply {
            let _ = client.publish(reply, piece).await;
        }
    }

    /// The call runs by itself. If it ran only while the reader asks, a reader that died would leave
    /// it half way, holding its locks.
    fn reply_to(self: Arc<Self>, client: Client, id: String, first: Bytes) -> Bytestream {
        let (mut replied, reply) = oneshot::channel();
        tokio::spawn(async move {
            tokio::select! {
                reply = self.receive(&client, &id, first) => { let _ = replied.send(reply.unwrap_or_else(IntoResponse::into_response)); }
                () = replied.closed() => {}
            }
        });
        let whole = async {
            let (parts, body) = reply.await.map_err(io::Error::other)?.into_parts();
            let head =
                ReplyHead { status: parts.status.as_u16(), headers: Headers::of(&parts.headers) };
            Ok::<_, io::Error>(with_head(&head, body))
        };
        stream::once(whole).try_flatten().boxed()
    }

    async fn receive(
        self: &Arc<Self>,
        client: &Client,
        id: &str,
        first: Bytes,
    ) -> Result<Response, Refusal> {
        let garbled = |error: &dyn std::error::Error| {
            Code::Unavailable
                .because(format!("the node {} cannot read the call: {error}", self.name))
        };
        // The head is far smaller than a piece, and names the node that has the rest.
        let line = first
            .get(1..)
            .unwrap_or_default()
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default();
        let from = serde_json::from_slice::<CallHead>(line).map_err(|it| garbled(&it))?.from;
        let (head, body) = take_head::<CallHead>(Incoming::stream(client, (&from, id), first))
            .await
            .map_err(|it| garbled(&it))?;
        let request = Request::builder().method(&*head.method).uri(head.uri).body(body);
        let mut request = request.map_err(|it| garbled(&it))?;
        *request.headers_mut() = head.headers.into_map();
        let unknown = || {
            Code::Unauthorized.because(format!("the token is not valid on the node {}", self.name))
        };
        let caller = self.daemon.accept_credential(head.credential).await?.ok_or_else(unknown)?;
        Ok(self.carry_out(caller, request).await)
    }
}
