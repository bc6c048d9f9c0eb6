//! The four verbs, and the rest of a task's life.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use utoipa::IntoParams;

use super::{
    body::Body,
    extract::{Params, Segments, Target},
    openapi::{IdempotencyKey, MetadataFilter, TaskPath},
    reply::json_bytes,
};
use crate::{
    api::{
        Attach, Code, Filter, FollowUp, Patch, Prune, Pruned, Refusal, Respond, Sent, Start, Stop,
        Task, TaskPage, Wait,
    },
    daemon::{Accepted, Caller, Daemon, Entry},
    task::text,
};

/// Start a task
///
/// The task is on disk when this answers. With `wait`, the reply is held until it needs the caller.
#[utoipa::path(post, path = "/v1/tasks", tag = "Tasks", params(Wait, IdempotencyKey), request_body = Start,
    responses((status = 202, description = "The task", body = Task)))]
pub async fn start(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    wait: Wait,
    body: Body<Start>,
) -> Result<Response, Refusal> {
    let start = |start, key| daemon.start(caller.clone(), start, key);
    let entry = body.pass(&caller, "start", start).await?.entry;
    let location = [(header::LOCATION, format!("/v1/tasks/{}", entry.id))];
    daemon.wait(&entry, &wait).await;
    let task = daemon.view_or_summary(&entry, wait.max_bytes).await;
    Ok((StatusCode::ACCEPTED, location, Json(task)).into_response())
}

/// Get a task's status
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "Tasks", params(TaskPath, Wait),
    responses((status = 200, description = "The task", body = Task)))]
pub async fn status(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
    wait: Wait,
) -> Result<Response, Refusal> {
    show(&daemon, &entry, &wait).await
}

pub(super) async fn show(
    daemon: &Arc<Daemon>,
    entry: &Arc<Entry>,
    wait: &Wait,
) -> Result<Response, Refusal> {
    daemon.wait(entry, wait).await;
    Ok(json_bytes(daemon.view_json(entry, wait.max_bytes).await?))
}

/// Change a task's settings
///
/// `mode`, `allow` and `allow_tools` count from the next tool call, and the rest from the next
/// turn. A finished task stays finished.
#[utoipa::path(patch, path = "/v1/tasks/{id}", tag = "Tasks", params(TaskPath), request_body = Patch,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn patch(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    wait: Wait,
    body: Body<Patch>,
) -> Result<Json<Task>, Refusal> {
    daemon.patch(caller, &entry, body.into_inner()).await?;
    Ok(Json(daemon.view_or_summary(&entry, wait.max_bytes).await))
}

/// Give a task's session to a terminal
///
/// For `subagentd attach`. Until that process exits, nothing else may write to the session. Main
/// token only.
#[utoipa::path(post, path = "/v1/tasks/{id}/attach", tag = "Tasks", params(TaskPath), request_body = Attach,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn attach(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    body: Body<Attach>,
) -> Result<Json<Task>, Refusal> {
    daemon.attach(caller, &entry, body.into_inner().pid).await?;
    Ok(Json(daemon.view_or_summary(&entry, None).await))
}

/// Stop a task
///
/// Answers once no process is left. Undelivered messages are dropped, and the tasks that it asked
/// for are stopped too. A finished task stays as it is.
#[utoipa::path(post, path = "/v1/tasks/{id}/stop", tag = "Tasks", params(TaskPath), request_body = Option<Stop>,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn stop(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    wait: Wait,
    body: Body<Stop>,
) -> Result<Json<Task>, Refusal> {
    daemon.stop(&caller, &entry, body.into_inner().grace).await?;
    Ok(Json(daemon.view_or_summary(&entry, wait.max_bytes).await))
}

/// Send a message
///
/// It joins, follows or interrupts a running turn, answers a waiting task, or resumes a finished one.
#[utoipa::path(post, path = "/v1/tasks/{id}/send", tag = "Tasks", params(TaskPath, Wait, IdempotencyKey),
    request_body = FollowUp, responses((status = 202, description = "The task and the message", body = Sent)))]
pub async fn send(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    wait: Wait,
    body: Body<FollowUp>,
) -> Result<Response, Refusal> {
    let route = format!("send {}", entry.id);
    let send = |follow_up, key| daemon.send(caller.clone(), entry, follow_up, key);
    Ok(sent(&daemon, body.pass(&caller, &route, send).await?, &wait).await)
}

pub(super) async fn sent(
    daemon: &Arc<Daemon>,
    Accepted { entry, message_id, delivery }: Accepted,
    wait: &Wait,
) -> Response {
    daemon.wait(&entry, wait).await;
    let task = daemon.view_or_summary(&entry, wait.max_bytes).await;
    (StatusCode::ACCEPTED, Json(Sent { task, message_id, delivery })).into_response()
}

/// Answer a request
///
/// The same answer again changes nothing; a different one gets 409 with the first.
#[utoipa::path(post, path = "/v1/tasks/{id}/requests/{request_id}", tag = "Tasks",
    params(TaskPath, ("request_id" = u64, Path, example = 1), Wait), request_body = Respond,
    responses((status = 200, description = "The task", body = Task)))]
pub async fn answer(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    Segments([_, request_id]): Segments<2>,
    wait: Wait,
    body: Body<Respond>,
) -> Result<Json<Task>, Refusal> {
    let unknown = |_| {
        Code::NotFound.because("`request_id` is not a number; take it from the task's `requests`")
    };
    daemon.answer(&caller, &entry, request_id.parse().map_err(unknown)?, body.into_inner()).await?;
    daemon.wait(&entry, &wait).await;
    Ok(Json(daemon.view_or_summary(&entry, wait.max_bytes).await))
}

/// List tasks
///
/// Newest first, without the tails and `final`. `metadata.KEY=VALUE` filters by metadata too.
#[utoipa::path(get, path = "/v1/tasks", tag = "Tasks", params(Filter, MetadataFilter),
    responses((status = 200, description = "One page", body = TaskPage)))]
pub async fn list(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Params(filter): Params<Filter>,
    Params(all): Params<Vec<(String, String)>>,
) -> Result<Json<TaskPage>, Refusal> {
    let known = Filter::into_params(|| None);
    let mut metadata = Vec::new();
    for (name, value) in all {
        if let Some(key) = name.strip_prefix("metadata.") {
            metadata.push((key.to_owned(), value));
        } else if name == "metadata" {
            let no_pair = || Refusal::invalid("metadata", "must be KEY=VALUE, such as chat=42");
            let (key, value) = value.split_once('=').ok_or_else(no_pair)?;
            metadata.push((key.to_owned(), value.to_owned()));
        } else if name != "access_token" && known.iter().all(|parameter| parameter.name != name) {
            // Passing over a misspelt filter would list everything.
            let known: Vec<_> = known.iter().map(|known| format!("`{}`", known.name)).collect();
            let complaint = format!(
                "unknown filter `{}`, expected one of {}",
                text::head(&name, 60),
                known.join(", ")
            );
            return Err(Code::UnknownField.because(text::suggest_field(&complaint)));
        }
    }
    daemon.list(&caller, &filter, &metadata).await.map(Json)
}

/// Delete a finished task
///
/// What is uncommitted in its worktree is committed to its branch first.
#[utoipa::path(delete, path = "/v1/tasks/{id}", tag = "Tasks", params(TaskPath),
    responses((status = 204, description = "Deleted")))]
pub async fn delete(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
) -> Result<StatusCode, Refusal> {
    daemon.delete(&caller, entry).await.map(|()| StatusCode::NO_CONTENT)
}

/// Delete old tasks
///
/// Only finished ones.
#[utoipa::path(post, path = "/v1/prune", tag = "Tasks", request_body = Prune,
    responses((status = 200, description = "What was deleted", body = Pruned)))]
pub async fn prune(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    body: Body<Prune>,
) -> Result<Json<Pruned>, Refusal> {
    daemon.prune(caller, body.into_inner()).await.map(Json)
}
