//! The arguments of the tool `start`, which follow from the API's own declaration of a start.

use std::{borrow::Cow, sync::LazyLock};

use rmcp::schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

use crate::{api::Start, http, task::text};

/// The daemon finds the parent itself, and the rest is for programs rather than models.
const WITHHELD: [&str; 7] =
    ["parent", "attachments", "webhook", "metadata", "env", "mcp_servers", "session"];
const WAIT: &str = "wait_seconds";

#[derive(Debug)]
pub struct Arguments {
    pub start: Start,
    pub wait_seconds: Option<u64>,
}

static PARAMETERS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let mut named = Vec::new();
    Start::schemas(&mut named);
    let named: Map<_, _> = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    let start = json!(Start::schema());
    let fields = start["properties"].as_object().into_iter().flatten();
    let offered = fields.filter(|(name, _)| !WITHHELD.contains(&name.as_str()));
    let mut all: Map<_, _> = offered.map(|(name, it)| (name.clone(), plain(it, &named))).collect();
    all["prompt"]["description"] =
        "The whole task. The sub-agent sees nothing of your conversation, \
        so give the goal, the relevant paths, and what to report back."
            .into();
    let wait =
        "How long to wait for the result. Default: 45. Pass 0 to start several tasks side by side.";
    all.insert(WAIT.to_owned(), json!({"type": "integer", "minimum": 0, "description": wait}));
    all
});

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
            result
        }
    };
    if let Some(description) = schema["description"].as_str() {
        result["description"] = description.replace('\n', " ").into();
    }
    result
}

impl JsonSchema for Arguments {
    fn schema_name() -> Cow<'static, str> {
        "Start".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let schema = json!({
            "type": "object",
            "properties": *PARAMETERS,
            "required": ["prompt"],
            "additionalProperties": false,
        });
        schema.try_into().unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut given = Map::deserialize(deserializer)?;
        if let Some(unknown) = given.keys().find(|name| !PARAMETERS.contains_key(*name)) {
            let known: Vec<_> = PARAMETERS.keys().map(|name| format!("`{name}`")).collect();
            let (unknown, known) = (text::head(unknown, 60), known.join(", "));
            let complaint = format!("unknown field `{unknown}`, expected one of {known}");
            return Err(D::Error::custom(text::suggest_field(&complaint)));
        }
        let wait = given.remove(WAIT).unwrap_or_default();
        Ok(Self {
            wait_seconds: serde_json::from_value(wait)
                .map_err(|it| D::Error::custom(format!("`{WAIT}`: {it}")))?,
            start: http::body::convert(given.into()).map_err(D::Error::custom)?,
        })
    }
}
