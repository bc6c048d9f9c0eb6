//! A task's work: seeing it, merging it and pushing it; and the projects that it is done in.

use std::{path::Path, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    body::Body,
    extract::{Params, Segments, Target},
    openapi::TaskPath,
    reply::Source,
    tasks::sent,
};
use crate::{
    api::{ChangedFiles, Merge, Projects, Push, Refusal, Sent, Wait},
    daemon::{Caller, Daemon, MergeOutcome},
    task::{Merged, Pushed},
};

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OneFile {
    /// Only this file, as `/changes` names it.
    path: Option<String>,
}

/// Get a task's changes as a patch
///
/// Commits, edits, new, deleted and binary files since it began, in the form that `git apply` takes.
#[utoipa::path(get, path = "/v1/tasks/{id}/diff", tag = "Output", params(TaskPath, OneFile),
    responses((status = 200, description = "The patch", body = String, content_type = "text/x-diff")))]
pub async fn diff(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
    Params(OneFile { path }): Params<OneFile>,
) -> Result<Response, Refusal> {
    let patch = daemon.diff(&entry, path.filter(|path| !path.is_empty())).await?;
    Ok(tokio::fs::File::from(patch).reply("text/x-diff; charset=utf-8"))
}

/// List the files that a task has changed
#[utoipa::path(get, path = "/v1/tasks/{id}/changes", tag = "Output", params(TaskPath),
    responses((status = 200, description = "The files", body = ChangedFiles)))]
pub async fn changes(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
) -> Result<Response, Refusal> {
    Ok(tokio::fs::File::from(daemon.changed_files(&entry).await?).reply("application/json"))
}

/// Download an artifact
#[utoipa::path(get, path = "/v1/tasks/{id}/artifacts/{*name}", tag = "Output",
    params(TaskPath, ("name" = String, Path, example = "report.pdf")),
    responses((status = 200, description = "The file", content_type = "*/*")))]
pub async fn artifact(
    State(daemon): State<Arc<Daemon>>,
    Target(_, entry): Target,
    Segments([_, name]): Segments<2>,
) -> Result<Response, Refusal> {
    Ok(download(daemon.artifact(&entry, name.clone()).await?, name.as_ref()))
}

/// Download a file from under a task's `cwd`
///
/// Not for read-only tokens.
#[utoipa::path(get, path = "/v1/tasks/{id}/workspace/{*path}", tag = "Output",
    params(TaskPath, ("path" = String, Path, example = "README.md")),
    responses((status = 200, description = "The file", content_type = "*/*")))]
pub async fn workspace_file(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    Segments([_, path]): Segments<2>,
) -> Result<Response, Refusal> {
    Ok(download(daemon.workspace_file(caller, entry, path.clone()).await?, path.as_ref()))
}

/// A browser saves it rather than shows it, and would run nothing in it if it did.
fn download(file: std::fs::File, name: &Path) -> Response {
    let media_type = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
    let mut reply = tokio::fs::File::from(file).reply(media_type);
    reply.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    reply
}

/// Merge a task's work
///
/// Commits it, builds the merge, runs the task's check on that, and only then moves the branch.
/// Otherwise nothing changes, and the refusal is 409 `conflict`, `check_failed` or `dirty`.
#[utoipa::path(post, path = "/v1/tasks/{id}/merge", tag = "Tasks", params(TaskPath), request_body = Option<Merge>,
    responses((status = 200, description = "It has landed", body = Merged),
        (status = 202, description = "With `resolve`: the agent has been given a conflict", body = Sent)))]
pub async fn merge(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    wait: Wait,
    body: Body<Merge>,
) -> Result<Response, Refusal> {
    Ok(match daemon.merge(caller, entry, body.into_inner()).await? {
        MergeOutcome::Merged(merged) => Json(merged).into_response(),
        MergeOutcome::HandedOver(accepted) => sent(&daemon, accepted, &wait).await,
    })
}

/// Push a task's branch
///
/// Commits its work first. It takes the right to answer approvals.
#[utoipa::path(post, path = "/v1/tasks/{id}/push", tag = "Tasks", params(TaskPath), request_body = Option<Push>,
    responses((status = 200, description = "It is pushed", body = Pushed)))]
pub async fn push(
    State(daemon): State<Arc<Daemon>>,
    Target(caller, entry): Target,
    body: Body<Push>,
) -> Result<Json<Pushed>, Refusal> {
    daemon.push(caller, entry, body.into_inner()).await.map(Json)
}

/// List the projects
#[utoipa::path(get, path = "/v1/projects", tag = "Daemon",
    responses((status = 200, description = "Those that the token may work in", body = Projects)))]
pub async fn projects(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
) -> Result<Json<Projects>, Refusal> {
    daemon.read(move |daemon| Ok(daemon.projects(&caller))).await.map(Json)
}
