//! What one node asks of another that is no route of the API.

use std::sync::Arc;

use axum::{
    Json,
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tower::ServiceExt;

use super::{
    Cluster,
    begin::{Role, Work},
    board::encode,
    relay::Unanswered,
};
use crate::{
    api::{Code, ProblemDetails, Refusal},
    daemon::{Caller, Daemon, to_the_end},
    http::{self, Peer},
    task::TaskId,
};

/// No route of the API is passed on under this path.
const PATH: &str = "/ask";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Is this task or race yours?
    Has(TaskId),
    Begin(Work, Role),
    /// Take this offer now, with or without a free slot.
    Take(TaskId),
    /// Make the caller's conversation lead to this task.
    Point(String, TaskId),
    /// Let go of the caller's conversation.
    Yield(String),
    /// Give up the claim to the caller's conversation, if that has ended.
    Release(String),
    Drain(bool),
    /// Write your listings of these tasks again.
    Relist(Vec<TaskId>),
}

/// Reads a JSON reply, or the refusal in its place.
pub async fn parse<T: DeserializeOwned>(reply: Response) -> Result<T, Refusal> {
    let (is_success, body) = (reply.status().is_success(), reply.into_body());
    let unreadable = |error: &dyn std::error::Error| {
        let remedy = "the call may have taken effect";
        Code::NodeOffline
            .because(format!("another node's reply cannot be read ({error}); {remedy}"))
    };
    let json = to_bytes(body, usize::MAX).await.map_err(|it| unreadable(&it))?;
    if is_success {
        return serde_json::from_slice(&json).map_err(|it| unreadable(&it));
    }
    let ProblemDetails { code, detail, .. } =
        serde_json::from_slice(&json).map_err(|it| unreadable(&it))?;
    Err(code.because(detail))
}

pub fn request(method: Method, uri: Uri, body: impl Into<Body>) -> Request {
    let mut request = Request::new(body.into());
    (*request.method_mut(), *request.uri_mut()) = (method, uri);
    request
}

/// For a call that may be passed on more than once. The body is a copy, since the node that carries
/// it out needs room for it too.
pub async fn read_whole(request: Request, daemon: &Arc<Daemon>) -> Result<(Parts, Bytes), Refusal> {
    let (parts, body) = request.into_parts();
    let body = http::body::read(Request::from_parts(parts.clone(), body), daemon).await?;
    Ok((parts, Bytes::copy_from_slice(&body)))
}

impl Cluster {
    /// The outer error is for no answer, and the inner one for a refusal.
    pub(super) async fn try_ask<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: &str,
        caller: &Caller,
        ask: &Ask,
    ) -> Result<Result<T, Refusal>, Unanswered> {
        let request = request(Method::POST, Uri::from_static(PATH), encode(ask));
        Ok(parse(self.call(node, caller, request).await?).await)
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: &str,
        caller: &Caller,
        ask: &Ask,
    ) -> Result<T, Refusal> {
        self.try_ask(node, caller, ask).await?
    }

    /// Carries out a call on this node alone.
    pub(super) async fn carry_out(
        self: &Arc<Self>,
        caller: Caller,
        mut request: Request,
    ) -> Response {
        let changes = !request.method().is_safe();
        let reply = if request.uri().path() == PATH {
            to_the_end(self.clone().answer(caller, request)).await.into_response()
        } else {
            // The router in front has left its own parameters there.
            let peer = std::mem::take(request.extensions_mut()).remove::<Peer>();
            peer.inspect(|peer| _ = request.extensions_mut().insert(*peer));
            request.extensions_mut().insert(caller);
            self.local_router().oneshot(request).await.into_response()
        };
        // The caller may ask any node next.
        if changes {
            self.flush().await;
        }
        reply
    }

    pub(super) fn local_router(&self) -> axum::Router {
        self.local.get().cloned().unwrap_or_default()
    }

    async fn answer(
        self: Arc<Self>,
        caller: Caller,
        request: Request,
    ) -> Result<Response, Refusal> {
        let unknown = |error: &dyn std::error::Error| {
            let (name, version) = (&self.name, env!("CARGO_PKG_VERSION"));
            Code::Unsupported
                .because(format!("the node {name}, of release {version}, cannot do this: {error}"))
        };
        let limit = self.daemon.config.limits.body_bytes.saturating_mul(2);
        let json = to_bytes(request.into_body(), limit).await;
        let cut = |error| {
            Code::Unavailable.because(format!("the call did not arrive whole ({error}); try again"))
        };
        let ask = serde_json::from_slice(&json.map_err(cut)?).map_err(|it| unknown(&it))?;
        if !matches!(ask, Ask::Has(_)) {
            caller.may_write()?;
        }
        Ok(Json(match ask {
            Ask::Has(id) => json!(self.has(&caller, &id.to_string())),
            Ask::Begin(work, role) => json!(self.begin_here(caller, work, role).await?),
            Ask::Take(id) => json!(self.take_now(id).await?),
            Ask::Point(name, id) => json!(self.point_here(caller, name, id).await?),
            Ask::Yield(name) => json!(self.yield_conversation(caller, name).await?),
            Ask::Release(name) => json!(self.release_conversation(&caller, &name).await?),
            Ask::Drain(drain) => json!(self.drain(&caller, drain).await?),
            Ask::Relist(ids) => json!(self.publisher.relist(ids)),
        })
        .into_response())
    }
}
