//! Task ids.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

const SHORTEST_PREFIX: usize = 6;

/// A random UUID. It is the only part of a task's path that a caller supplies.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
)]
#[schema(value_type = String, format = Uuid, example = "0b6f6c1e-8a54-4c0b-9d43-5f1f1d6f2a77")]
pub struct TaskId(Uuid);

impl TaskId {
    pub const LOWEST: Self = Self(Uuid::nil());

    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Parses a whole id in its usual, hyphenated form.
    pub fn parse(text: &str) -> Option<Self> {
        let id = text.parse::<uuid::fmt::Hyphenated>().ok()?;
        Some(Self(id.into_uuid()))
    }

    /// All ids that begin with `prefix`, or `None` if no id could, or it is too short.
    pub fn starting_with(prefix: &str) -> Option<RangeInclusive<Self>> {
        if prefix.len() < SHORTEST_PREFIX {
            return None;
        }
        let padded = |filler: &str| Self::parse(&[prefix, filler.get(prefix.len()..)?].concat());
        let first = padded("00000000-0000-0000-0000-000000000000")?;
        Some(first..=padded("ffffffff-ffff-ffff-ffff-ffffffffffff")?)
    }

    /// The first eight characters, for people.
    pub fn short(&self) -> String {
        format!("{:08x}", self.0.as_fields().0)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_six_or_more_characters_covers_its_id() {
        let id = TaskId::random();
        let text = id.to_string();
        for length in 6..=text.len() {
            assert!(TaskId::starting_with(&text[..length]).unwrap().contains(&id));
        }
    }

    #[test]
    fn paths_and_short_prefixes_are_not_ids() {
        for text in ["", "0b6f6", "../../x", "0b6f6c1e8a", "ééééé", &"0".repeat(40)] {
            assert_eq!(TaskId::starting_with(text), None, "{text}");
        }
    }
}
