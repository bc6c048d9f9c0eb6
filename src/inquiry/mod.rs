//! What a CLI can tell without running a turn: its sessions and its models.
//!
//! An inquiry makes no model call, has a deadline, and leaves no process behind.

mod acp;
mod claude;
mod codex;
mod exchange;
mod gemini;
mod holder;
mod transcripts;

use std::{cmp::Reverse, collections::HashSet, path::Path};

pub use holder::holder;
use serde_json::Value;

use self::exchange::{Exchange, Start};
use crate::{
    api::{Model, Session},
    driver::json::Lenient,
    profile::{Profile, SessionFiles},
    task::{Failure, Protocol, Reason, Time, text},
};

const MOST_SESSIONS: usize = 100;
const MOST_MODELS: usize = 2000;
const TITLE_BYTES: usize = 200;

impl Session {
    fn new(id: &str, title: Option<&str>, updated_at: Option<Time>) -> Self {
        let title = title.map(|title| text::one_line(&text::plain(title), TITLE_BYTES));
        Self { id: id.to_owned(), title: title.filter(|title| !title.is_empty()), updated_at }
    }
}

impl Model {
    fn new(id: &Value, name: &Value) -> Option<Self> {
        let id = id.filled()?;
        Some(Self { id: id.to_owned(), name: name.filled().unwrap_or(id).to_owned() })
    }
}

/// The sessions in `cwd`, newest first.
pub async fn sessions(profile: &Profile, cwd: &Path) -> Result<Vec<Session>, Failure> {
    let start = Start::Protocol(&[]);
    let mut sessions = match profile.protocol {
        Protocol::Claude => claude::sessions(profile, cwd).await?,
        Protocol::Codex => Exchange::run(profile, cwd, start, codex::sessions).await?,
        Protocol::Acp => match profile.acp.session_files {
            Some(SessionFiles::Gemini) => gemini::sessions(profile, cwd).await?,
            None => Exchange::run(profile, cwd, start, acp::sessions).await?,
        },
        Protocol::Text | Protocol::Pty | Protocol::Unknown => return Err(cannot("sessions")),
    };
    sessions.sort_by_key(|session| Reverse(session.updated_at));
    let mut seen = HashSet::new();
    sessions.retain(|session| seen.insert(session.id.clone()));
    sessions.truncate(MOST_SESSIONS);
    Ok(sessions)
}

/// In the CLI's order. The settings of the project in `cwd` count too.
pub async fn models(profile: &Profile, cwd: &Path) -> Result<Vec<Model>, Failure> {
    let start = Start::Protocol(&[]);
    let mut models = match profile.protocol {
        Protocol::Claude => {
            Exchange::run(profile, cwd, Start::Protocol(claude::ARGS), claude::models).await?
        }
        Protocol::Codex => Exchange::run(profile, cwd, start, codex::models).await?,
        Protocol::Acp => match &profile.acp.list_models_args[..] {
            [] => Exchange::run(profile, cwd, start, acp::models).await?,
            args => Exchange::run(profile, cwd, Start::Printing(args), printed_models).await?,
        },
        Protocol::Text | Protocol::Pty | Protocol::Unknown => return Err(cannot("models")),
    };
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert(model.id.clone()));
    models.truncate(MOST_MODELS);
    Ok(models)
}

async fn printed_models(cli: &mut Exchange<'_>) -> Result<Vec<Model>, Failure> {
    let mut models = Vec::new();
    loop {
        let line = match cli.line().await {
            Ok(line) => text::plain(String::from_utf8_lossy(&line).trim()),
            Err(end) if end.reason == Reason::Exit && !models.is_empty() => return Ok(models),
            Err(failure) => return Err(failure),
        };
        if line.split_whitespace().count() == 1 && models.len() < MOST_MODELS {
            models.push(Model { id: line.clone(), name: line });
        }
    }
}

fn cannot(what: &str) -> Failure {
    Failure::new(Reason::Protocol, format!("the CLI does not list its {what}"))
}
