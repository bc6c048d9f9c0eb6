//! The built-in profiles. A user's config.toml is merged over them, key by key.
//!
//! Each ACP agent is made to ask, whatever the user's settings say, and the policy answers. Tools
//! whose questions would never reach us (sub-agents, plan mode, asking the user) are taken away, and
//! so are timers, which would never wake a task that has ended.

macro_rules! profiles {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../config/agents/", $name, ".toml"))),*)
    };
}

/// With no `default_agent`, the first one here that is installed is used.
pub const PROFILES: &str =
    profiles!("claude", "codex", "qwen", "opencode", "gemini", "vibe", "shell");

/// Users had profiles of their own for these before they were built in. So one that names its
/// `protocol` takes the place of ours, and each of theirs comes first as the default.
pub const YIELDING: &str = profiles!("copilot", "goose", "kilo");
