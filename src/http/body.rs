//! Reading a request's body within the limits of size, time and memory.
//!
//! A large body goes to a file while it arrives, so a slow client holds no memory. It is read back
//! and parsed only when the bodies before it have left room.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    extract::{FromRequest, Request},
    http::header,
};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::extract::IDEMPOTENCY_KEY;
use crate::{
    api::{Code, Refusal},
    daemon::{Caller, Daemon, Key},
    task::{json, text},
};

const MOST_VALUES: usize = 50_000;
/// A body up to this size stays in memory, and never waits.
const SMALL_BYTES: usize = 256 * 1024;
/// How many bodies of the largest size may be in memory at once.
const LARGEST_AT_ONCE: usize = 2;

/// How many large bodies may be in files at once, each with its descriptor and its disk space.
const MOST_IN_FILES: usize = 32;

/// A large body's share of the memory for all of them.
type Room = Option<SemaphorePermit<'static>>;

/// A JSON body, whatever its `Content-Type`, since `curl -d` sends the wrong one.
pub struct Body<T> {
    value: T,
    /// The `Idempotency-Key`, and the body in a form that ignores spacing, order and nulls.
    keyed: Option<(String, String)>,
    _room: Room,
}

impl<T> Body<T> {
    pub fn into_inner(self) -> T {
        self.value
    }

    /// Hands the body and its key to `call`, and holds its room for no longer than that takes.
    pub async fn pass<F: Future>(
        self,
        caller: &Caller,
        route: &str,
        call: impl FnOnce(T, Option<Key>) -> F,
    ) -> F::Output {
        let Self { value, keyed, _room } = self;
        call(value, keyed.map(|(key, body)| Key::new(caller, &key, route, &body))).await
    }
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<Daemon>> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, daemon: &Arc<Daemon>) -> Result<Self, Refusal> {
        let key = request.headers().get(IDEMPOTENCY_KEY);
        let key = key.map(|key| key.as_bytes().escape_ascii().to_string());
        if key.as_ref().is_some_and(|key| key.is_empty() || key.len() > 1024) {
            let remedy = "must have 1 to 1,024 characters, such as a message's id";
            return Err(Refusal::invalid("Idempotency-Key", remedy));
        }
        let (bytes, room) = receive(request, daemon).await?;
        let is_large = room.is_some();
        let make = move |daemon: &Arc<Daemon>| {
            let mut json = parse(bytes, daemon.config.limits.json_depth)?;
            let keyed = key.map(|key| {
                // A model writes its answer's fields in the schema's order.
                let schema = json.get("output_schema").cloned();
                json.sort_all_objects();
                schema.into_iter().for_each(|schema| json["output_schema"] = schema);
                (key, json.to_string())
            });
            Ok(Self { value: convert(json)?, keyed, _room: room })
        };
        if is_large { daemon.blocking(make).await } else { make(daemon) }
    }
}

/// A body that another handler will parse. Its room is held until the bytes are dropped.
pub async fn read(request: Request, daemon: &Arc<Daemon>) -> Result<Bytes, Refusal> {
    struct Held(Vec<u8>, #[expect(dead_code, reason = "only held")] Room);
    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let (bytes, room) = receive(request, daemon).await?;
    let is_large = room.is_some();
    let check = move |_: &Arc<Daemon>| {
        check_shape(&bytes, json::Shrinker::DEEPEST).map(|()| Bytes::from_owner(Held(bytes, room)))
    };
    if is_large { daemon.blocking(check).await } else { check(daemon) }
}

async fn receive(request: Request, daemon: &Arc<Daemon>) -> Result<(Vec<u8>, Room), Refusal> {
    let limits = &daemon.config.limits;
    let too_large = || {
        let remedy = "put the bulk in a file and name that, or raise `limits.body_bytes`";
        Code::TooLarge.because(format!("the body is over {} bytes; {remedy}", limits.body_bytes))
    };
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
    let expects_continue = request.headers().contains_key(header::EXPECT);
    let declared: usize = declared.unwrap_or(0);
    // A client that is already sending would see a reset instead of our reply, so a body that
    // is not absurdly large is read to its end first.
    let read_at_most = limits.body_bytes.saturating_add(64 * 1024 * 1024);
    if declared > if expects_continue { limits.body_bytes } else { read_at_most } {
        return Err(too_large());
    }
    let patience = limits.client_timeout.duration().unwrap_or(Duration::MAX);
    let mut pieces = request.into_body().into_data_stream();
    let (mut bytes, mut length, mut spilled) = (Vec::new(), 0, Ok(None));
    let mut file_place = None;
    let stalled = |_| Code::RequestTimeout.because("the body stopped arriving; send it again");
    while let Some(piece) = tokio::time::timeout(patience, pieces.next()).await.map_err(stalled)? {
        let piece = piece
            .map_err(|_| Code::InvalidJson.because("the body was cut short; send it again"))?;
        length += piece.len();
        if length > read_at_most {
            break;
        } else if length.max(declared) <= limits.body_bytes && spilled.is_ok() {
            bytes.extend_from_slice(&piece);
        }
        if bytes.len() > SMALL_BYTES {
            if file_place.is_none() {
                file_place = Some(place_in_files(patience).await?);
            }
            let (file, bytes) = (spilled?, std::mem::take(&mut bytes));
            spilled = daemon.read(move |daemon| spill(daemon, file, &bytes).map(Some)).await;
        }
    }
    if length > limits.body_bytes {
        return Err(too_large());
    }
    let Some(mut file) = spilled? else { return Ok((bytes, None)) };
    let room = room_for(length, limits.body_bytes).await;
    let read_back = move |_: &Arc<Daemon>| {
        let mut whole = Vec::with_capacity(length);
        file.rewind().and_then(|()| file.read_to_end(&mut whole))?;
        whole.extend(bytes);
        Ok((whole, room))
    };
    daemon.blocking(read_back).await
}

fn spill(daemon: &Daemon, file: Option<File>, bytes: &[u8]) -> Result<File, Refusal> {
    let mut file = file.map_or_else(|| daemon.temporary_file(), Ok)?;
    file.write_all(bytes)?;
    Ok(file)
}

async fn place_in_files(patience: Duration) -> Result<Room, Refusal> {
    static PLACES: Semaphore = Semaphore::const_new(MOST_IN_FILES);
    let crowded = |_| {
        Code::Unavailable.because(format!("{MOST_IN_FILES} large bodies are arriving; try again"))
    };
    Ok(tokio::time::timeout(patience, PLACES.acquire()).await.map_err(crowded)?.ok())
}

async fn room_for(length: usize, largest: usize) -> Room {
    static KIB: OnceLock<Semaphore> = OnceLock::new();
    let kib = |bytes: usize| u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
    let all = KIB.get_or_init(|| Semaphore::new(kib(largest) as usize * LARGEST_AT_ONCE));
    all.acquire_many(kib(length)).await.ok()
}

fn parse(bytes: Vec<u8>, deepest: usize) -> Result<Value, Refusal> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii_end();
    check_shape(bytes, deepest)?;
    match serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes }) {
        Ok(mut json @ Value::Object(_)) => {
            drop_nulls(&mut json);
            Ok(json)
        }
        Ok(_) => {
            Err(Code::InvalidJson.because("the body is not a JSON object; send {\"field\": …}"))
        }
        Err(error) => Err(Code::InvalidJson.because(format!(
            "the body is not JSON ({error}); check its quotes and commas, and send it as UTF-8"
        ))),
    }
}

fn check_shape(bytes: &[u8], deepest: usize) -> Result<(), Refusal> {
    match json::measure(bytes) {
        (depth, _) if depth > deepest => {
            Err(Code::TooDeep
                .because(format!("the body nests over {deepest} levels deep; flatten it")))
        }
        (_, values) if values > MOST_VALUES => {
            Err(Code::TooLarge
                .because(format!("the body holds over {MOST_VALUES} values; send fewer")))
        }
        _ => Ok(()),
    }
}

/// Null counts as absent, except in what is the caller's own.
fn drop_nulls(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|name, value| {
            if name != "metadata" && name != "output_schema" {
                drop_nulls(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}

/// Every refusal names the field.
pub fn convert<T: DeserializeOwned>(json: Value) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        let (path, cause) = (text::head(&path, 200), text::suggest_field(text::head(&cause, 1000)));
        let is_secret = matches!(path.split('.').next(), Some("env" | "mcp_servers"));
        match cause.strip_prefix("missing field ") {
            // Serde would quote the value.
            _ if is_secret && cause.starts_with("invalid") => {
                let expected = error.inner().to_string();
                let expected = expected.rsplit(", expected ").next().unwrap_or_default();
                Refusal::invalid(path, format_args!("is wrong: expected {expected}"))
            }
            Some(field) if path == "." => {
                Code::InvalidValue.because(format!("{field} is required; add it to the body"))
            }
            _ if cause.starts_with("unknown field") => Code::UnknownField.because(cause),
            _ => Refusal::invalid(path, format_args!("is wrong: {cause}")),
        }
    })
}
