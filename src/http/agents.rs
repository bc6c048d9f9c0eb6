//! What an agent's CLI can tell.

use std::sync::Arc;

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Params, Segments};
use crate::{
    api::{Models, OnNode, Refusal, Sessions},
    daemon::{Caller, Daemon},
};

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InDirectory {
    /// The directory that the sessions were begun in.
    #[param(example = "/srv/app")]
    cwd: String,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InProject {
    /// A directory whose own settings for the CLI are to count.
    cwd: Option<String>,
}

/// List a CLI's own sessions
///
/// A start with `session` goes on in one. It runs the CLI, so it may take some seconds.
#[utoipa::path(get, path = "/v1/agents/{name}/sessions", tag = "Daemon",
    params(("name" = String, Path, example = "claude"), InDirectory, OnNode),
    responses((status = 200, description = "The sessions", body = Sessions)))]
pub async fn sessions(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([agent]): Segments<1>,
    Params(InDirectory { cwd }): Params<InDirectory>,
) -> Result<Json<Sessions>, Refusal> {
    Ok(Json(Sessions { sessions: daemon.sessions(caller, agent, cwd).await? }))
}

/// List a CLI's models
///
/// It runs the CLI, so it may take some seconds.
#[utoipa::path(get, path = "/v1/agents/{name}/models", tag = "Daemon",
    params(("name" = String, Path, example = "claude"), InProject, OnNode),
    responses((status = 200, description = "The models", body = Models)))]
pub async fn models(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([agent]): Segments<1>,
    Params(InProject { cwd }): Params<InProject>,
) -> Result<Json<Models>, Refusal> {
    Ok(Json(Models { models: daemon.models(caller, agent, cwd).await? }))
}
