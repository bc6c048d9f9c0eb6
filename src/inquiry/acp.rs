//! The sessions and models of a CLI that speaks ACP.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Exchange, MOST_SESSIONS, Model, Session, cannot, exchange::remedy};
use crate::{
    driver::json::Lenient,
    task::{Failure, Time},
};

pub async fn sessions(cli: &mut Exchange<'_>) -> Result<Vec<Session>, Failure> {
    if !offers(cli, "list") {
        return Err(cannot("sessions").with_hint(remedy(cli.profile)));
    }
    let cwd = json!(cli.cwd.to_str());
    let all = cli.pages(("session/list", json!({"cwd": cwd})), "sessions", MOST_SESSIONS).await?;
    let session = |it: &Value| {
        let updated_at = Time::deserialize(&it["updatedAt"]).ok();
        Some(Session::new(it["sessionId"].filled()?, it["title"].filled(), updated_at))
    };
    // A CLI may give those of the whole repository.
    Ok(all.iter().filter(|it| it["cwd"] == cwd).filter_map(session).collect())
}

/// Only a session has models. Most CLIs store none before its first message.
pub async fn models(cli: &mut Exchange<'_>) -> Result<Vec<Model>, Failure> {
    let params = json!({"cwd": cli.cwd.to_str(), "mcpServers": []});
    let session = cli.call("session/new", &params).await?;
    if offers(cli, "delete") {
        // The list is no less true if this fails.
        let _ = cli.call("session/delete", &json!({"sessionId": session["sessionId"]})).await;
    }
    let mut models =
        offered(&session).ok_or_else(|| cannot("models").with_hint(remedy(cli.profile)))?;
    if !cli.profile.model_args.is_empty() {
        models.iter_mut().for_each(|model| model.id = for_flag(&model.id).to_owned());
    }
    Ok(models)
}

fn offers(cli: &Exchange, what: &str) -> bool {
    cli.greeting["agentCapabilities"]["sessionCapabilities"][what].is_object()
}

fn offered(session: &Value) -> Option<Vec<Model>> {
    let setting = session["configOptions"].items().iter().find(|it| it["category"] == "model");
    let Some(setting) = setting else {
        // From a draft of the protocol.
        let models = session["models"]["availableModels"].as_array()?.iter();
        return Some(models.filter_map(|it| Model::new(&it["modelId"], &it["name"])).collect());
    };
    // An entry is an option, or a group of them.
    let entries = setting["options"].items().iter();
    let options = entries.flat_map(|entry| entry["options"].items().iter().chain([entry]));
    Some(options.filter_map(|option| Model::new(&option["value"], &option["name"])).collect())
}

/// Qwen's ids also say how a model is reached, which its flag does not take.
fn for_flag(id: &str) -> &str {
    let id = id.strip_prefix("$runtime|").and_then(|it| it.split_once('|')).map_or(id, |it| it.1);
    id.strip_suffix(')').and_then(|it| it.rsplit_once('(')).map_or(id, |(model, _)| model)
}

#[test]
fn models_are_read_from_each_form_that_a_session_has_them_in() {
    let ids = |session| Some(offered(&session)?.into_iter().map(|it| it.id).collect::<Vec<_>>());
    let group = json!({"group": "g", "name": "G", "options": [{"value": "a", "name": "A"}]});
    let setting = json!({"category": "model", "options": [group, {"value": "b"}]});
    assert_eq!(ids(json!({"configOptions": [setting]})).unwrap(), ["a", "b"]);
    assert_eq!(ids(json!({"models": {"availableModels": [{"modelId": "c"}]}})).unwrap(), ["c"]);
    assert_eq!(ids(json!({})), None);
    assert_eq!(["$runtime|openai|a(openai)", "a(gemini)", "a"].map(for_flag), ["a"; 3]);
}
