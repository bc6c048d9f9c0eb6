//! The caller's own data about a task.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, value::RawValue};
use utoipa::ToSchema;

/// The caller's own JSON object.
// Held as its text: parsed, small values take sixty times the memory.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(from = "Map<String, Value>")]
#[schema(value_type = HashMap<String, Value>)]
pub struct Metadata(Option<Arc<RawValue>>);

impl Metadata {
    pub fn as_json(&self) -> &str {
        self.0.as_ref().map_or("{}", |json| json.get())
    }

    pub fn to_map(&self) -> Map<String, Value> {
        serde_json::from_str(self.as_json()).unwrap_or_default()
    }
}

impl From<Map<String, Value>> for Metadata {
    fn from(map: Map<String, Value>) -> Self {
        let json = (!map.is_empty()).then(|| serde_json::value::to_raw_value(&map).ok());
        Self(json.flatten().map(Arc::from))
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(json) => json.serialize(serializer),
            None => Map::new().serialize(serializer),
        }
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.as_json() == other.as_json()
    }
}
