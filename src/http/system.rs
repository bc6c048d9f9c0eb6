//! The daemon itself: its agents, its health, what has been spent, and the caller's token.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::Params;
use crate::{
    api::{Grant, OnNode, Refusal, UsageQuery, UsageReport},
    daemon::{Caller, Daemon},
    doctor::{Agent, Doctor, Report},
};

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Refresh {
    /// Probe again, instead of giving the last result.
    refresh: Option<bool>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Remote {
    /// Also contact MCP servers that are not on loopback. Main token only.
    remote: Option<bool>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Agents {
    agents: Vec<Agent>,
    /// What a start without `agent` gets.
    default_agent: Option<String>,
}

/// List the agents
#[utoipa::path(get, path = "/v1/agents", tag = "Daemon", params(Refresh, OnNode),
    responses((status = 200, description = "Every profile, installed or not", body = Agents)))]
pub async fn agents(
    State(daemon): State<Arc<Daemon>>,
    Extension(doctor): Extension<Doctor>,
    _: Caller,
    Params(query): Params<Refresh>,
) -> Result<Json<Agents>, Refusal> {
    let mut agents = doctor.agents(query.refresh == Some(true)).await;
    agents.iter_mut().for_each(|agent| agent.mark(daemon.outage_of(&agent.name)));
    let complete = move |daemon: &Arc<Daemon>| {
        for Agent { name, capabilities, .. } in &mut agents {
            capabilities.default_mode =
                daemon.default_mode(name).unwrap_or(capabilities.default_mode);
        }
        Ok(Agents { agents, default_agent: daemon.default_agent() })
    };
    daemon.read(complete).await.map(Json)
}

/// Get the health report
#[utoipa::path(get, path = "/v1/doctor", tag = "Daemon", params(Refresh, Remote, OnNode),
    responses((status = 200, description = "The report", body = Report)))]
pub async fn doctor(
    State(daemon): State<Arc<Daemon>>,
    Extension(doctor): Extension<Doctor>,
    caller: Caller,
    Params(Refresh { refresh }): Params<Refresh>,
    Params(Remote { remote }): Params<Remote>,
) -> Result<Json<Report>, Refusal> {
    if remote == Some(true) {
        caller.may_administer()?;
    }
    let mut report =
        Arc::unwrap_or_clone(doctor.report(refresh == Some(true), remote == Some(true)).await);
    report.agents.iter_mut().for_each(|agent| agent.mark(daemon.outage_of(&agent.name)));
    Ok(Json(report))
}

/// Add up what has been spent
///
/// From the ledger, which has every turn that has ended, also of deleted tasks. A named token is
/// told only of its own, unless it is read-only.
#[utoipa::path(get, path = "/v1/usage", tag = "Daemon", params(UsageQuery),
    responses((status = 200, description = "The sums", body = UsageReport)))]
pub async fn usage(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Params(query): Params<UsageQuery>,
) -> Result<Json<UsageReport>, Refusal> {
    daemon.usage(caller, query).await.map(Json)
}

/// Describe the caller's token
#[utoipa::path(get, path = "/v1/token", tag = "Daemon",
    responses((status = 200, description = "Its name and limits", body = Grant)))]
pub async fn token(caller: Caller) -> Json<Arc<Grant>> {
    Json(caller.grant().clone())
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ok")]
    status: &'static str,
    version: &'static str,
}

/// Check that the daemon is alive
///
/// 503 if its home is gone.
#[utoipa::path(get, path = "/healthz", tag = "Daemon", security(()),
    responses((status = 200, description = "It is", body = Health)))]
pub async fn health(State(daemon): State<Arc<Daemon>>) -> Result<Json<Health>, Refusal> {
    daemon.blocking(|daemon| daemon.check_home()).await?;
    Ok(Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") }))
}
