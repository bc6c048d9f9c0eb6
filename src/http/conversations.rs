//! One call per chat message.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode, response::Response};

use super::{
    body::Body,
    extract::Segments,
    openapi::{ConversationPath, IdempotencyKey},
    tasks,
};
use crate::{
    api::{PointAt, Refusal, Say, Sent, Stop, Task, Wait},
    daemon::{Caller, Daemon},
};

/// Say something in a conversation
///
/// Sends to the key's task, or starts one. A changed `agent`, `cwd` or `mode` gets 409; `metadata`
/// and `webhook` are replaced; the other options count only for the first message, and
/// changing one adds a warning.
#[utoipa::path(post, path = "/v1/conversations/{key}/messages", tag = "Conversations",
    params(ConversationPath, Wait, IdempotencyKey), request_body = Say,
    responses((status = 202, description = "The task and the message", body = Sent)))]
pub async fn say(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([name]): Segments<1>,
    wait: Wait,
    body: Body<Say>,
) -> Result<Response, Refusal> {
    let route = format!("say {name}");
    let say = |say, key| daemon.say(caller.clone(), name, say, key);
    Ok(tasks::sent(&daemon, body.pass(&caller, &route, say).await?, &wait).await)
}

/// Get a conversation's task
#[utoipa::path(get, path = "/v1/conversations/{key}", tag = "Conversations", operation_id = "conversation",
    params(ConversationPath, Wait), responses((status = 200, description = "The task", body = Task)))]
pub async fn status(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([name]): Segments<1>,
    wait: Wait,
) -> Result<Response, Refusal> {
    tasks::show(&daemon, &daemon.conversation(&caller, &name)?, &wait).await
}

/// Point a conversation at a task
///
/// The task must be the caller's own. One that the key led to goes on without it.
#[utoipa::path(put, path = "/v1/conversations/{key}", tag = "Conversations", operation_id = "point_conversation",
    params(ConversationPath), request_body = PointAt,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn point(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([name]): Segments<1>,
    wait: Wait,
    body: Body<PointAt>,
) -> Result<Json<Task>, Refusal> {
    let entry = daemon.find(&caller, &body.into_inner().task_id)?;
    daemon.point_conversation(caller, name, &entry).await?;
    Ok(Json(daemon.view_or_summary(&entry, wait.max_bytes).await))
}

/// Stop a conversation's task
#[utoipa::path(post, path = "/v1/conversations/{key}/stop", tag = "Conversations", operation_id = "stop_conversation",
    params(ConversationPath), request_body = Option<Stop>,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn stop(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([name]): Segments<1>,
    wait: Wait,
    body: Body<Stop>,
) -> Result<Json<Task>, Refusal> {
    let entry = daemon.conversation(&caller, &name)?;
    daemon.stop(&caller, &entry, body.into_inner().grace).await?;
    Ok(Json(daemon.view_or_summary(&entry, wait.max_bytes).await))
}

/// End a conversation
///
/// Stops its task and forgets the key, so that the next message starts afresh. The task is kept.
#[utoipa::path(delete, path = "/v1/conversations/{key}", tag = "Conversations", params(ConversationPath),
    responses((status = 204, description = "Forgotten")))]
pub async fn forget(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([name]): Segments<1>,
) -> Result<StatusCode, Refusal> {
    daemon.forget_conversation(&caller, &name).await.map(|()| StatusCode::NO_CONTENT)
}
