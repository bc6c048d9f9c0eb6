//! The real binary over HTTP, with `shell` and with scripted agents.

#[path = "../support/mod.rs"]
mod support;

mod abilities;
mod bad_input;
mod bots;
mod config;
mod crashes;
mod damage;
mod formats;
mod history;
mod limits;
mod messages;
mod options;
mod orphans;
mod output;
mod protocol;
mod queue;
mod readme;
mod requests;
mod rules;
mod schemas;
mod sessions;
mod settings;
mod streams;
mod tokens;
mod trees;
mod verbs;
mod webhooks;
