//! The parts of a profile that only one driver reads.

use serde::{Deserialize, Serialize};

/// Where CLIs that all speak ACP still differ.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcpQuirks {}

/// How to tell when an interactive program has finished a turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PtySettings {}
