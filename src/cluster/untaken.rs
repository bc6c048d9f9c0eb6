//! Calls on a task that no node has taken yet. Reading it leaves it in the work queue, where the
//! first free node gets it. A message, a stop or a change has a node take it now.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Request},
    http::{Method, Uri, header, request::Parts},
    response::IntoResponse,
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Cluster, asks::Ask, front::Reply, locate::Whereabouts};
use crate::{
    api::{Code, Refusal, Task},
    daemon::Caller,
    http::{
        extract::Params,
        reply::{HEARTBEAT, PLAIN_TEXT, untrusted},
    },
    task::{Span, TaskId},
};

const EVENT_STREAM: &str = "text/event-stream";

#[derive(Deserialize)]
struct Query {
    wait: Option<Span>,
    follow: Option<bool>,
    after: Option<u64>,
}

impl Cluster {
    /// `rest` is what follows the id in the path.
    pub(super) async fn call_on_offer(
        self: &Arc<Self>,
        caller: Caller,
        (id, rest): (TaskId, &str),
        request: Request,
    ) -> Reply {
        let (mut parts, body) = request.into_parts();
        if !parts.method.is_safe() {
            caller.may_write()?;
            let is_begun =
                self.view.borrow().offers.get(&id).is_none_or(|it| it.task.node.is_some());
            if !is_begun && parts.method != Method::PATCH && !["send", "stop"].contains(&rest) {
                return Err(too_early());
            }
            let node = match self.have_taken(&caller, id, None).await {
                // It can be given up even if no node is there to run it.
                Err(_) if rest == "stop" => self.ask(&self.name, &caller, &Ask::Take(id)).await?,
                node => node?,
            };
            return Ok(self.call(&node, &caller, Request::from_parts(parts, body)).await?);
        }
        let Params(Query { wait, follow, after }) =
            Params::from_request_parts(&mut parts, &self.daemon).await?;
        let accepted = parts.headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
        match rest {
            "events" if accepted.is_some_and(|it| it.contains(EVENT_STREAM)) => {
                return Ok(untrusted(
                    EVENT_STREAM,
                    self.clone().stream_once_taken(caller, (id, parts), ": queued\n\n"),
                ));
            }
            "stdout" if follow == Some(true) => {
                return Ok(untrusted(
                    PLAIN_TEXT,
                    self.clone().stream_once_taken(caller, (id, parts), ""),
                ));
            }
            _ => {}
        }
        let (began, limit) = (Instant::now(), wait.map_or(Some(Duration::ZERO), Span::duration));
        let _ = timeout(limit.unwrap_or(Duration::MAX), self.until_taken(id)).await;
        let task = self.view.borrow().offers.get(&id).map(|it| it.task.clone());
        let Some(task) = task.filter(|_| !self.daemon.has_task(id)) else {
            if let Some(left) = limit.map(|limit| limit.saturating_sub(began.elapsed())) {
                parts.uri = with_wait(&parts.uri, left);
            }
            return self.call_on_taken(&caller, id, parts).await;
        };
        Ok(match rest {
            "" => Json(Task::from(task)).into_response(),
            "events" => Json(json!({"events": [], "seq": after.unwrap_or(0)})).into_response(),
            "stdout" => untrusted(PLAIN_TEXT, ""),
            _ => return Err(too_early()),
        })
    }

    async fn until_taken(&self, id: TaskId) {
        let _ = self.view.subscribe().wait_for(|view| !view.offers.contains_key(&id)).await;
    }

    async fn call_on_taken(self: &Arc<Self>, caller: &Caller, id: TaskId, parts: Parts) -> Reply {
        let node = match self.locate(caller, &id.to_string()).await? {
            Whereabouts::On(node) => node,
            Whereabouts::Offered(_) | Whereabouts::Nowhere => self.name.clone(),
        };
        Ok(self.call(&node, caller, Request::from_parts(parts, Body::empty())).await?)
    }

    /// Sends `heartbeat` while it waits, and then the reply of the task's node.
    fn stream_once_taken(
        self: Arc<Self>,
        caller: Caller,
        (id, parts): (TaskId, Parts),
        heartbeat: &'static str,
    ) -> Body {
        let pause = move |cluster: Arc<Self>| async move {
            let is_taken = timeout(HEARTBEAT, cluster.until_taken(id)).await.is_ok();
            (!is_taken).then_some(((), cluster))
        };
        let beats = stream::iter([()]).chain(stream::unfold(self.clone(), pause));
        let beats = beats
            .map(move |()| Ok::<_, Infallible>(Bytes::from(heartbeat)))
            .map_err(axum::Error::new);
        let reply = async move {
            let reply = self.call_on_taken(&caller, id, parts).await.and_then(|reply| {
                let refused = || Refusal::invalid("id", "is no longer that of a task");
                reply.status().is_success().then_some(reply).ok_or_else(refused)
            });
            reply.map(|reply| reply.into_body().into_data_stream()).map_err(axum::Error::new)
        };
        Body::from_stream(beats.chain(stream::once(reply).try_flatten()))
    }
}

fn too_early() -> Refusal {
    Code::WrongState
        .because("no node has taken the task yet; wait until it has started, or stop it")
}

fn with_wait(uri: &Uri, wait: Duration) -> Uri {
    let others =
        uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("wait="));
    let query: String =
        others.filter(|pair| !pair.is_empty()).map(|pair| format!("&{pair}")).collect();
    format!("{}?wait={}ms{query}", uri.path(), wait.as_millis())
        .parse()
        .unwrap_or_else(|_| uri.clone())
}
