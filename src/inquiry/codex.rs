//! Codex's threads and models, from `codex app-server`.

use serde_json::{Value, json};

use super::{Exchange, MOST_MODELS, MOST_SESSIONS, Model, Session};
use crate::{
    driver::json::Lenient,
    task::{Failure, Time},
};

pub async fn sessions(cli: &mut Exchange<'_>) -> Result<Vec<Session>, Failure> {
    let params = json!({
        "cwd": cli.cwd.to_str(),
        "limit": MOST_SESSIONS,
        "sortKey": "updated_at",
        // Of every provider, and however they were begun, but for those of sub-agents.
        "modelProviders": [],
        "sourceKinds": ["cli", "vscode", "exec", "appServer"],
    });
    let session = |thread: &Value| {
        let title = thread["name"].filled().or(thread["preview"].filled());
        let updated_at = thread["updatedAt"].as_i64().and_then(Time::from_seconds);
        Some(Session::new(thread["id"].filled()?, title, updated_at))
    };
    let threads = list(cli, ("thread/list", params), MOST_SESSIONS).await?;
    let here = threads.iter().filter(|thread| thread["cwd"].as_str() == cli.cwd.to_str());
    Ok(here.filter_map(session).collect())
}

pub async fn models(cli: &mut Exchange<'_>) -> Result<Vec<Model>, Failure> {
    let models = list(cli, ("model/list", json!({})), MOST_MODELS).await?;
    Ok(models
        .iter()
        .filter_map(|model| Model::new(&model["model"], &model["displayName"]))
        .collect())
}

async fn list(
    cli: &mut Exchange<'_>,
    request: (&str, Value),
    enough: usize,
) -> Result<Vec<Value>, Failure> {
    cli.send(json!({"method": "initialized"})).await;
    cli.pages(request, "data", enough).await
}
