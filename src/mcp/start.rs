//! The arguments of the tools `start` and `race`, which follow from the API's own declarations.

use std::borrow::Cow;

use rmcp::schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{
    api::{Start, StartRace},
    http,
    task::text,
};

/// The daemon finds the parent itself, and the rest is for programs rather than models.
const WITHHELD: [&str; 7] =
    ["parent", "attachments", "webhook", "metadata", "env", "mcp_servers", "session"];
const WAIT: &str = "wait_seconds";

/// A race has so many parameters in common with a start that a model is shown only these.
const OF_A_RACE: [&str; 11] = [
    "prompt", "agents", "pick", "project", "node", "cwd", "mode", "base", "setup", "check",
    "budget",
];

#[derive(Debug)]
pub struct Arguments<T> {
    pub body: T,
    pub wait_seconds: Option<u64>,
}

/// A body of the API that a tool takes.
pub trait Body: ToSchema + DeserializeOwned {
    fn offers(parameter: &str) -> bool;
}

impl Body for Start {
    fn offers(parameter: &str) -> bool {
        !WITHHELD.contains(&parameter)
    }
}

impl Body for StartRace {
    fn offers(parameter: &str) -> bool {
        OF_A_RACE.contains(&parameter)
    }
}

fn parameters<T: Body>() -> Map<String, Value> {
    let mut named = Vec::new();
    T::schemas(&mut named);
    let named: Map<_, _> = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    let body = json!(T::schema());
    let fields = body["properties"].as_object().into_iter().flatten();
    let offered = fields.filter(|(name, _)| T::offers(name));
    let mut all: Map<_, _> = offered.map(|(name, it)| (name.clone(), plain(it, &named))).collect();
    all["prompt"]["description"] =
        "The whole task. The sub-agent sees nothing of your conversation, \
        so give the goal, the relevant paths, and what to report back."
            .into();
    let wait =
        "How long to wait for the result. Default: 45. Pass 0 to start several tasks side by side.";
    all.insert(WAIT.to_owned(), json!({"type": "integer", "minimum": 0, "description": wait}));
    all
}

/// A schema as one plain type, since some models' APIs refuse unions and references. An optional
/// field may be left out, so it need not say that it may be null.
fn plain(schema: &Value, named: &Map<String, Value>) -> Value {
    let reference = schema["$ref"].as_str().and_then(|path| named.get(path.rsplit('/').next()?));
    // Of a duration's two forms the last is text, which can say all that a number can.
    let choice =
        schema["oneOf"].as_array().and_then(|all| all.iter().rfind(|it| it["type"] != "null"));
    let mut result = match reference.or(choice) {
        Some(inner) => plain(inner, named),
        None => {
            let kind = schema["type"].get(0).unwrap_or(&schema["type"]);
            let mut result = json!({"type": kind});
            schema.get("enum").inspect(|names| result["enum"] = (*names).clone());
            schema.get("items").inspect(|items| result["items"] = plain(items, named));
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                result["properties"][name] = plain(field, named);
            }
            result
        }
    };
    if let Some(description) = schema["description"].as_str() {
        result["description"] = description.replace('\n', " ").into();
    }
    result
}

impl<T: Body> JsonSchema for Arguments<T> {
    fn schema_name() -> Cow<'static, str> {
        T::name()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let schema = json!({
            "type": "object",
            "properties": parameters::<T>(),
            "required": json!(T::schema())["required"],
            "additionalProperties": false,
        });
        schema.try_into().unwrap_or_default()
    }
}

impl<'de, T: Body> Deserialize<'de> for Arguments<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut given = Map::deserialize(deserializer)?;
        let parameters = parameters::<T>();
        if let Some(unknown) = given.keys().find(|name| !parameters.contains_key(*name)) {
            let known: Vec<_> = parameters.keys().map(|name| format!("`{name}`")).collect();
            let (unknown, known) = (text::head(unknown, 60), known.join(", "));
            let complaint = format!("unknown field `{unknown}`, expected one of {known}");
            return Err(D::Error::custom(text::suggest_field(&complaint)));
        }
        let wait = given.remove(WAIT).unwrap_or_default();
        Ok(Self {
            wait_seconds: serde_json::from_value(wait)
                .map_err(|it| D::Error::custom(format!("`{WAIT}`: {it}")))?,
            body: http::body::convert(given.into()).map_err(D::Error::custom)?,
        })
    }
}
