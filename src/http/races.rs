//! Races.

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
    extract::{Params, Segments},
    openapi::IdempotencyKey,
};
use crate::{
    api::{Race, RaceWait, Races, Refusal, StartRace},
    daemon::{Caller, Daemon},
};

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "only its schema is used")]
struct RacePath {
    /// A race's id, or its first six or more characters.
    id: String,
}

/// Start a race
///
/// Each agent gets the same prompt and commit, in a worktree. It takes a `check`. Once there is a
/// winner, the race's id stands for that task in every route, such as that of a merge.
#[utoipa::path(post, path = "/v1/races", tag = "Races", params(RaceWait, IdempotencyKey), request_body = StartRace,
    responses((status = 202, description = "The race", body = Race)))]
pub async fn start_race(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Params(wait): Params<RaceWait>,
    body: Body<StartRace>,
) -> Result<Response, Refusal> {
    let start = |asked, key| daemon.start_race(caller.clone(), asked, key);
    let race = body.pass(&caller, "race", start).await?;
    let location = [(header::LOCATION, format!("/v1/races/{}", race.id))];
    race.wait(wait).await;
    Ok((StatusCode::ACCEPTED, location, Json(daemon.view_race(&caller, &race).await))
        .into_response())
}

/// List races
#[utoipa::path(get, path = "/v1/races", tag = "Races",
    responses((status = 200, description = "The newest", body = Races)))]
pub async fn list_races(State(daemon): State<Arc<Daemon>>, caller: Caller) -> Json<Races> {
    Json(daemon.list_races(&caller).await)
}

/// Get a race
#[utoipa::path(get, path = "/v1/races/{id}", tag = "Races", params(RacePath, RaceWait),
    responses((status = 200, description = "The race", body = Race)))]
pub async fn race(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([id]): Segments<1>,
    Params(wait): Params<RaceWait>,
) -> Result<Json<Race>, Refusal> {
    let race = daemon.find_race(&caller, &id)?;
    race.wait(wait).await;
    Ok(Json(daemon.view_race(&caller, &race).await))
}

/// Stop a race
///
/// Answers once no process of its tasks is left. A race that is over stays as it is.
#[utoipa::path(post, path = "/v1/races/{id}/stop", tag = "Races", params(RacePath, RaceWait),
    responses((status = 200, description = "The race", body = Race)))]
pub async fn stop_race(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
    Segments([id]): Segments<1>,
    Params(_): Params<RaceWait>,
) -> Result<Json<Race>, Refusal> {
    let race = daemon.find_race(&caller, &id)?;
    daemon.stop_race(&caller, &race).await?;
    Ok(Json(daemon.view_race(&caller, &race).await))
}
