//! Replies: JSON, problems, text and streams.

use std::time::Duration;

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::Stream;

use crate::api::{Code, ProblemDetails, Refusal};

/// Often enough for proxies, which commonly close a connection that is silent for 30 s or more.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { code, detail, answer, files } = self;
        let status =
            StatusCode::from_u16(code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if code == Code::Internal {
            tracing::error!("{detail}");
        }
        let (kind, title) =
            ("about:blank".into(), status.canonical_reason().unwrap_or_default().into());
        let problem =
            ProblemDetails { kind, title, status: status.as_u16(), code, detail, answer, files };
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut reply = (status, content_type, axum::Json(problem)).into_response();
        let extra = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "5"))
            }
            _ => None,
        };
        reply
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        reply
    }
}

pub fn json_bytes(json: Bytes) -> Response {
    let mut reply = Response::new(Body::from(json));
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// What an agent wrote: no browser may guess that it is a page, and no proxy may hold it back.
pub fn untrusted(content_type: &'static str, reply: impl IntoResponse) -> Response {
    let headers = [
        ("content-type", content_type),
        ("x-content-type-options", "nosniff"),
        ("content-security-policy", "sandbox"),
        ("cache-control", "no-cache, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, reply).into_response()
}

/// Something that a reply is drawn from, piece by piece, as fast as the client takes it.
pub(super) trait Source: Send + Sized + 'static {
    /// `None` ends the reply. An error breaks it off, which the client can tell from an end.
    fn next(&mut self) -> impl Future<Output = Result<Option<Bytes>, Refusal>> + Send;

    fn into_stream(self) -> impl Stream<Item = Result<Bytes, Refusal>> + Send {
        futures_util::stream::try_unfold(self, async |mut source| {
            // A source that always has more must not keep the thread from other clients.
            tokio::task::coop::consume_budget().await;
            Ok(source.next().await?.map(|piece| (piece, source)))
        })
    }

    fn reply(self, content_type: &'static str) -> Response {
        untrusted(content_type, Body::from_stream(self.into_stream()))
    }
}
