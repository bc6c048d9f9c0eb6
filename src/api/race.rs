//! Races: several agents on one prompt.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{TaskSummary, Until};
use crate::task::{Changes, Span, Status, TaskId, Time};

/// Which of the entries that pass the check, and have changed something, wins.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Pick {
    /// The first; the others are then stopped.
    #[default]
    First,
    /// The one with the fewest changed lines, once all have finished.
    Smallest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Race {
    pub race_id: TaskId,
    /// `running`; `waiting` while every unfinished entry waits for an answer; `success` with a
    /// winner; `error` with none; or `stopped`.
    pub status: Status,
    pub pick: Pick,
    pub winner: Option<TaskId>,
    /// In the order of `agents`.
    pub tasks: Vec<TaskId>,
    /// Those of the tasks that have not been deleted.
    pub entries: Vec<RaceEntry>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RaceEntry {
    #[serde(flatten)]
    pub task: TaskSummary,
    /// What it is judged by: its changes as its check found them, without what that wrote itself.
    pub diff: Option<Changes>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Races {
    /// The newest 50, newest first.
    pub races: Vec<Race>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RaceWait {
    /// Hold the reply until the race is over or `waiting`, for at most this long.
    #[param(value_type = Option<String>, example = "0s")]
    pub wait: Option<Span>,
    /// With `done`, hold through `waiting` too.
    #[param(inline)]
    pub until: Option<Until>,
}
