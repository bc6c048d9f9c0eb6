//! Gemini CLI's sessions, from its files. Its own `--list-sessions` calls the model for titles.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Session, transcripts};
use crate::{
    driver::json::Lenient,
    profile::{Profile, locate::Env},
    task::Failure,
};

pub async fn sessions(profile: &Profile, cwd: &Path) -> Result<Vec<Session>, Failure> {
    let home = Env(&profile.env).path(&["$GEMINI_CLI_HOME/.gemini", "~/.gemini"]);
    let cwd = cwd.to_owned();
    transcripts::read(move || transcripts::newest(chats(&home, &cwd)?.as_slice(), describe)).await
}

fn chats(home: &Path, cwd: &Path) -> io::Result<Option<PathBuf>> {
    let projects = transcripts::document(&home.join("projects.json"))?;
    let name = projects["projects"][&*cwd.to_string_lossy()].filled();
    Ok(name.map(|name| home.join("tmp").join(name).join("chats")))
}

/// Every start of the CLI leaves a file, so one with no message of the user's is no session.
fn describe(path: &Path) -> Option<(String, String)> {
    let mut records = transcripts::first_records(path)?;
    let head = records.next().filter(|head| head["kind"] != "subagent")?;
    let is_typed = |text: &&str| {
        !["/", "?", "<session_context>", "<hook_context>"].iter().any(|it| text.starts_with(it))
    };
    let first = records.filter(|record| record["type"] == "user").find_map(|record| {
        transcripts::texts(&record["content"]).find(is_typed).map(str::to_owned)
    })?;
    let last = transcripts::last_records(path)?;
    let summary = last.iter().rev().find_map(|record| record["$set"]["summary"].filled());
    Some((head["sessionId"].filled()?.to_owned(), summary.map_or(first, str::to_owned)))
}
