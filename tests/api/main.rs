//! The real binary over HTTP, with `shell` and with scripted agents.

#[path = "../support/mod.rs"]
mod support;

mod orphans;
