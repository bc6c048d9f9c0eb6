//! How much an agent may do unasked, and how it is spoken to.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CatchAll;

/// How much an agent may do without asking. Ordered from least to most.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Reads under the working directory run; everything else is denied.
    ReadOnly,
    /// Reads and allow-listed commands run; everything else is asked.
    Ask,
    /// Edits under the working directory run as well.
    Edit,
    /// Everything runs, in a sandbox; leaving it is asked.
    Auto,
    /// Everything runs, but for the deny list.
    Full,
    /// From a later release. It counts as the widest, so every limit refuses it.
    #[serde(skip_deserializing)]
    #[value(skip)]
    Unknown,
}

impl CatchAll for Mode {
    const UNKNOWN: Self = Self::Unknown;
}

/// The wire protocol of a CLI, which selects its driver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Claude,
    Codex,
    Acp,
    #[default]
    Text,
    Pty,
    /// From a later release.
    #[serde(skip_deserializing)]
    Unknown,
}

impl CatchAll for Protocol {
    const UNKNOWN: Self = Self::Unknown;
}
