//! Taking a request apart: who calls, about which task, and with what. Every rejection is a
//! problem that names the field.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request},
    http::{header, request::Parts},
};
use futures_util::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::{Code, Refusal, Wait},
    daemon::{Caller, Daemon, Entry, Key},
    task::text,
};

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
pub(super) const LAST_EVENT_ID: &str = "last-event-id";
const MOST_VALUES: usize = 50_000;
const LARGEST_VIEW: usize = 1024 * 1024;

type App = Arc<Daemon>;

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct InQuery {
            access_token: String,
        }
        let refuse = |why: &str| {
            Code::Unauthorized
                .because(format!("{why}; send `Authorization: Bearer $(subagentd token)`"))
        };
        let known = |token: &str| {
            daemon.tokens.authenticate(token)?.ok_or_else(|| refuse("the token is not valid"))
        };
        if let Some(value) = parts.headers.get(header::AUTHORIZATION) {
            return match str::from_utf8(value.as_bytes())
                .ok()
                .and_then(|value| value.split_once(' '))
            {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                    known(token.trim())
                }
                _ => Err(refuse("the Authorization header holds no bearer token")),
            };
        }
        let query =
            Query::<InQuery>::try_from_uri(&parts.uri).map_err(|_| refuse("a token is needed"))?;
        // URLs end up in logs and histories.
        let caller = Some(known(&query.access_token)?).filter(|caller| caller.0.read_only);
        caller.ok_or_else(|| refuse("only a read-only token may come as `access_token`"))
    }
}

/// The route's parameters, in order.
pub struct Segments<const N: usize>(pub [String; N]);

impl<const N: usize> FromRequestParts<App> for Segments<N> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let raw = RawPathParams::from_request_parts(parts, daemon).await;
        let raw = raw.map_err(|_| {
            Code::InvalidValue.because("the path is not UTF-8; percent-encode its text")
        })?;
        let mut values = raw.iter().map(|(_, value)| value.to_owned());
        Ok(Self(std::array::from_fn(|_| values.next().unwrap_or_default())))
    }
}

/// The caller, and the task that the route's first parameter names.
pub struct Target(pub Caller, pub Arc<Entry>);

impl FromRequestParts<App> for Target {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let caller = Caller::from_request_parts(parts, daemon).await?;
        let Segments([id]) = Segments::from_request_parts(parts, daemon).await?;
        let entry = daemon.find(&caller, &id)?;
        Ok(Self(caller, entry))
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
            Code::InvalidValue
                .because(format!("in the query, {cause}; /openapi.json says what it takes"))
        })
    }
}

impl FromRequestParts<App> for Wait {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &App) -> Result<Self, Refusal> {
        let Params::<Self>(wait) = Params::from_request_parts(parts, daemon).await?;
        if wait.max_bytes.is_some_and(|max| max > LARGEST_VIEW) {
            return Err(Refusal::invalid(
                "max_bytes",
                "may be up to 1048576; /final and /stdout give the whole",
            ));
        }
        Ok(wait)
    }
}

/// Where a reconnecting stream left off.
pub struct LastEventId(pub Option<u64>);

impl FromRequestParts<App> for LastEventId {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Refusal> {
        let value = parts.headers.get(LAST_EVENT_ID).filter(|value| !value.is_empty());
        let id = value.map(|value| value.to_str().ok().and_then(|id| id.trim().parse().ok()));
        let wrong = || {
            Refusal::invalid("Last-Event-ID", "is not a number; send the last `id` that you got")
        };
        id.map(|id| id.ok_or_else(wrong)).transpose().map(Self)
    }
}

/// A JSON body, whatever its `Content-Type`, since `curl -d` sends the wrong one.
pub struct Body<T> {
    pub value: T,
    /// The `Idempotency-Key`, and the body in a form that ignores spacing, order and nulls.
    keyed: Option<(String, String)>,
}

impl<T> Body<T> {
    pub fn key(&self, caller: &Caller, route: &str) -> Option<Key> {
        self.keyed.as_ref().map(|(key, body)| Key::new(caller, key, route, body))
    }
}

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, daemon: &App) -> Result<Self, Refusal> {
        let key = request
            .headers()
            .get(IDEMPOTENCY_KEY)
            .map(|key| key.as_bytes().escape_ascii().to_string());
        if key.as_ref().is_some_and(|key| key.is_empty() || key.len() > 1024) {
            return Err(Refusal::invalid(
                "Idempotency-Key",
                "must have 1 to 1,024 characters, such as a message's id",
            ));
        }
        let mut json = parse(&read(request, daemon).await?, daemon.config.limits.json_depth)?;
        let keyed = key.map(|key| {
            json.sort_all_objects();
            (key, json.to_string())
        });
        let value = serde_path_to_error::deserialize(json).map_err(|error| {
            let (path, cause) = (error.path().to_string(), error.inner().to_string());
            let (path, cause) =
                (text::head(&path, 200), text::suggest_field(text::head(&cause, 1000)));
            match cause.strip_prefix("missing field ") {
                Some(field) if path == "." => {
                    Code::InvalidValue.because(format!("{field} is required; add it to the body"))
                }
                _ if cause.starts_with("unknown field") => Code::UnknownField.because(cause),
                _ => Refusal::invalid(path, format_args!("is wrong: {cause}")),
            }
        })?;
        Ok(Self { value, keyed })
    }
}

/// Reads a body within the limits of size and patience.
pub async fn read(request: Request, daemon: &Daemon) -> Result<Vec<u8>, Refusal> {
    let limits = &daemon.config.limits;
    let too_large = || {
        let remedy = "put the bulk in a file and name that, or raise `limits.body_bytes`";
        Code::TooLarge.because(format!("the body is over {} bytes; {remedy}", limits.body_bytes))
    };
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
    let awaits_leave = request.headers().contains_key(header::EXPECT);
    let declared: usize = declared.unwrap_or(0);
    // A client that is already sending would see a reset instead of our reply, so a body that
    // is not absurdly large is read to its end first.
    let read_at_most = limits.body_bytes.saturating_add(64 * 1024 * 1024);
    if declared > if awaits_leave { limits.body_bytes } else { read_at_most } {
        return Err(too_large());
    }
    let patience = limits.client_timeout.duration().unwrap_or(Duration::MAX);
    let (mut pieces, mut bytes, mut length) =
        (request.into_body().into_data_stream(), Vec::new(), 0);
    let stalled = |_| Code::RequestTimeout.because("the body stopped arriving; send it again");
    while let Some(piece) = tokio::time::timeout(patience, pieces.next()).await.map_err(stalled)? {
        let piece = piece
            .map_err(|_| Code::InvalidJson.because("the body was cut short; send it again"))?;
        length += piece.len();
        if length > read_at_most {
            break;
        } else if length.max(declared) <= limits.body_bytes {
            bytes.extend_from_slice(&piece);
        }
    }
    if length > limits.body_bytes { Err(too_large()) } else { Ok(bytes) }
}

fn parse(bytes: &[u8], deepest: usize) -> Result<Value, Refusal> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_end();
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

/// Bounds the nesting and the number of values before parsing, which takes some seventy bytes of
/// memory for each.
fn check_shape(bytes: &[u8], deepest: usize) -> Result<(), Refusal> {
    let (mut depth, mut values, mut in_string, mut escaped) = (0_usize, 0, false, false);
    for byte in bytes {
        match (in_string, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
        if depth > deepest {
            return Err(Code::TooDeep
                .because(format!("the body nests over {deepest} levels deep; flatten it")));
        } else if values > MOST_VALUES {
            return Err(Code::TooLarge
                .because(format!("the body holds over {MOST_VALUES} values; send fewer")));
        }
    }
    Ok(())
}

/// Null counts as absent, except in `metadata`, which is the caller's own.
fn drop_nulls(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|name, value| {
            if name != "metadata" {
                drop_nulls(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}
