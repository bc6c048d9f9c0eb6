//! The routes of the whole cluster. Each finds the node that a call is for, and passes the call on as
//! it is. That node checks the caller's rights, and decides all else.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{FromRequest, Request, State},
    http::{Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use serde_json::Value;

use super::{
    Cluster,
    asks::{self, Ask},
    begin::{Kind, Work},
    claims::{Claim, Holder, contended},
    gather,
    locate::Whereabouts,
    mcp,
};
use crate::{
    api::{Code, OnNode, PointAt, Refusal, TaskSummary, Wait},
    daemon::{Caller, Daemon, Key, Remote},
    http::{
        body::Body,
        extract::{Params, Segments},
    },
};

pub type Front = Extension<Arc<Cluster>>;
pub type Reply = Result<Response, Refusal>;

pub fn router(cluster: &Arc<Cluster>) -> Router {
    Router::new()
        .route("/v1/tasks", post(start).fallback(own))
        .route("/v1/tasks/{id}", any(task))
        .route("/v1/tasks/{id}/{*rest}", any(task))
        .route("/v1/races", post(race).get(gather::races).fallback(own))
        .route("/v1/races/{id}", any(task))
        .route("/v1/races/{id}/stop", any(task))
        .route("/v1/conversations/{key}/messages", post(say).fallback(own))
        .route("/v1/conversations/{key}", any(conversation))
        .route("/v1/conversations/{key}/stop", any(conversation))
        .route("/v1/agents", get(gather::agents).fallback(own))
        .route("/v1/agents/{name}/{what}", any(agent))
        .route("/v1/doctor", any(doctor))
        .route("/v1/projects", get(gather::projects).fallback(own))
        .route("/v1/usage", get(gather::usage).fallback(own))
        .route("/v1/prune", post(gather::prune).fallback(own))
        .route("/mcp", post(mcp::call).fallback(own))
        .fallback_service(cluster.local_router())
        .layer(Extension(cluster.clone()))
        .with_state(cluster.daemon.clone())
}

async fn own(Extension(cluster): Front, caller: Caller, request: Request) -> Response {
    cluster.carry_out(caller, request).await
}

async fn task(
    Extension(cluster): Front,
    caller: Caller,
    Segments([id, rest]): Segments<2>,
    request: Request,
) -> Reply {
    let node = match cluster.locate(&caller, &id).await? {
        Whereabouts::Nowhere => cluster.name.clone(),
        Whereabouts::On(node) => node,
        Whereabouts::Offered(id) => {
            return cluster.call_on_offer(caller, (id, &rest), request).await;
        }
    };
    if rest == "attach" && node != cluster.name {
        return Err(Code::Unsupported
            .because(format!("the task's session is on the node {node}; attach to it there")));
    }
    Ok(cluster.call(&node, &caller, request).await?)
}

async fn doctor(
    Extension(cluster): Front,
    caller: Caller,
    Params(on): Params<OnNode>,
    request: Request,
) -> Reply {
    let node = cluster.named_node(&caller, on)?.unwrap_or_else(|| cluster.name.clone());
    Ok(cluster.call(&node, &caller, request).await?)
}

/// Its sessions and models, from this node if it has the agent.
async fn agent(
    Extension(cluster): Front,
    caller: Caller,
    Segments([agent]): Segments<1>,
    Params(on): Params<OnNode>,
    request: Request,
) -> Reply {
    let nodes = cluster.view.borrow().nodes(&cluster.daemon).into_iter();
    let having =
        nodes.filter(|it| it.online && it.equipment.agents.contains(&agent)).map(|it| it.name);
    let node = cluster.named_node(&caller, on)?.or(having.min_by_key(|name| *name != cluster.name));
    Ok(cluster.call(node.as_ref().unwrap_or(&cluster.name), &caller, request).await?)
}

async fn start(Extension(cluster): Front, caller: Caller, _: Wait, request: Request) -> Reply {
    cluster.begin_and_wait(caller, Kind::Task, request).await
}

async fn race(Extension(cluster): Front, caller: Caller, _: Wait, request: Request) -> Reply {
    cluster.begin_and_wait(caller, Kind::Race, request).await
}

async fn say(
    Extension(cluster): Front,
    caller: Caller,
    Segments([key]): Segments<1>,
    _: Wait,
    request: Request,
) -> Reply {
    cluster.begin_and_wait(caller, Kind::Message(key), request).await
}

async fn conversation(
    State(daemon): State<Arc<Daemon>>,
    Extension(cluster): Front,
    caller: Caller,
    Segments([key]): Segments<1>,
    request: Request,
) -> Reply {
    if request.method() == Method::PUT {
        let query = request.uri().query().unwrap_or_default().to_owned();
        let id = Body::<PointAt>::from_request(request, &daemon).await?.into_inner().task_id;
        return cluster.point(&caller, (key, &id), &query).await;
    }
    let node = match cluster.holder_of(&Claim::conversation(&caller, &key)).await {
        Ok(Some(Holder::Node(node))) => node,
        Ok(Some(Holder::Offer(id))) if request.method() == Method::GET => {
            let status = status_request(
                "tasks",
                &id.to_string(),
                request.uri().query().unwrap_or_default(),
            )?;
            return cluster.call_on_offer(caller, (id, ""), status).await;
        }
        Ok(Some(Holder::Offer(id))) => cluster.have_taken(&caller, id, None).await?,
        _ if daemon.conversation(&caller, &key).is_ok() => cluster.name.clone(),
        Err(refusal) => return Err(refusal),
        // One who sees every task is shown another token's conversation.
        Ok(None) => {
            let has_key = |it: &Remote| {
                it.task.conversation.as_ref() == Some(&key) && it.task.owner != caller.name()
            };
            let others = caller.sees_all().then(|| daemon.select_remotes(None, 1, has_key));
            let node = others.into_iter().flatten().find_map(|it| it.task.node.clone());
            node.unwrap_or_else(|| cluster.name.clone())
        }
    };
    let ends = request.method() == Method::DELETE;
    let reply = cluster.call(&node, &caller, request).await?;
    if ends && reply.status().is_success() {
        // Or the key would be tied to that node for as long as it is away.
        let _ = cluster.ask::<()>(&node, &caller, &Ask::Release(key)).await;
    }
    Ok(reply)
}

fn status_request(kind: &str, id: &str, query: &str) -> Result<Request, Refusal> {
    let uri = format!("/v1/{kind}/{id}?{query}").parse::<Uri>();
    let uri = uri.map_err(|error| {
        Code::InvalidValue.because(format!("the id or the query is wrong: {error}"))
    })?;
    Ok(asks::request(Method::GET, uri, ()))
}

impl Cluster {
    pub(super) fn named_node(
        &self,
        caller: &Caller,
        OnNode { node }: OnNode,
    ) -> Result<Option<String>, Refusal> {
        let node = node.filter(|name| !name.is_empty() && caller.confinement().is_none());
        node.map(|name| Ok(self.view.borrow().node(&name, &self.daemon)?.name)).transpose()
    }

    /// Asks for a task or a race, wherever it is.
    async fn status(
        self: &Arc<Self>,
        caller: &Caller,
        (kind, id): (&str, &str),
        query: &str,
    ) -> Result<Value, Refusal> {
        let (front, request) = (Extension(self.clone()), status_request(kind, id, query)?);
        asks::parse(
            task(front, caller.clone(), Segments([id.to_owned(), String::new()]), request).await?,
        )
        .await
    }

    async fn begin_and_wait(
        self: &Arc<Self>,
        caller: Caller,
        kind: Kind,
        request: Request,
    ) -> Reply {
        if caller.confinement().is_some() {
            return Ok(self.carry_out(caller, request).await);
        }
        let query = request.uri().query().unwrap_or_default().to_owned();
        // As on a single node, so that a key from before the cluster means the same.
        let (route, collection, field) = match &kind {
            Kind::Task => ("start".to_owned(), "tasks", "task_id"),
            Kind::Message(key) => (format!("say {key}"), "tasks", "task_id"),
            Kind::Race => ("race".to_owned(), "races", "race_id"),
        };
        let is_message = matches!(kind, Kind::Message(_));
        let begin = |body, key: Option<Key>| {
            self.begin(&caller, Work { kind, body, key: key.map(|it| it.fingerprint) })
        };
        let mut reply =
            Body::from_request(request, &self.daemon).await?.pass(&caller, &route, begin).await?;
        let id = reply[field].as_str().unwrap_or_default().to_owned();
        // The call has taken effect, so an error now must not say otherwise.
        let later = if query.is_empty() {
            None
        } else {
            self.status(&caller, (collection, &id), &query).await.ok()
        };
        if let Some(fields) = reply.as_object_mut() {
            fields.retain(|name, _| is_message || !["message_id", "delivery"].contains(&&**name));
            if let Some(Value::Object(later)) = later {
                fields.extend(later);
            }
        }
        let location =
            (!is_message).then(|| [(header::LOCATION, format!("/v1/{collection}/{id}"))]);
        Ok((StatusCode::ACCEPTED, location, Json(reply)).into_response())
    }

    async fn point(
        self: &Arc<Self>,
        caller: &Caller,
        (key, id): (String, &str),
        query: &str,
    ) -> Reply {
        caller.may_write()?;
        crate::daemon::check_conversation_key(&key)?;
        let missing = || self.daemon.find(caller, id).map(|_| self.name.clone());
        let node = match self.locate(caller, id).await? {
            Whereabouts::On(node) => node,
            Whereabouts::Offered(id) => self.have_taken(caller, id, None).await?,
            Whereabouts::Nowhere => missing()?,
        };
        let task: TaskSummary =
            asks::parse(self.call(&node, caller, status_request("tasks", id, "")?).await?).await?;
        let former = match self.holder_of(&Claim::conversation(caller, &key)).await? {
            Some(Holder::Node(node)) => Some(node),
            Some(Holder::Offer(id)) => Some(self.have_taken(caller, id, None).await?),
            None => None,
        };
        // The task's node refuses another's task, and the key must then stay as it is.
        if let Some(former) = former.filter(|it| *it != node) {
            crate::daemon::check_owned(caller, &task.owner)?;
            self.ask::<()>(&former, caller, &Ask::Yield(key.clone())).await?;
        }
        if !self.ask(&node, caller, &Ask::Point(key, task.task_id)).await? {
            return Err(contended());
        }
        Ok(self.call(&node, caller, status_request("tasks", id, query)?).await?)
    }
}
