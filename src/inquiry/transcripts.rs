//! For a CLI that has no request to list its sessions: reading their files, a JSON record a line.

use std::{
    cmp::Reverse,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use fs_err as fs;
use serde_json::Value;

use super::{MOST_SESSIONS, Session};
use crate::{
    driver::json::Lenient,
    os,
    task::{Failure, Reason, Time},
};

const PATIENCE: Duration = Duration::from_secs(30);
/// How far into a transcript its first message is looked for. That may hold images.
const HEAD_BYTES: u64 = 8 * 1024 * 1024;
const TAIL_BYTES: u64 = 64 * 1024;

/// Runs `list` off the async runtime, with a deadline. A CLI that has never run has no sessions.
pub async fn read(
    list: impl FnOnce() -> io::Result<Vec<Session>> + Send + 'static,
) -> Result<Vec<Session>, Failure> {
    let error = match tokio::time::timeout(PATIENCE, tokio::task::spawn_blocking(list)).await {
        Ok(Ok(Ok(sessions))) => return Ok(sessions),
        Ok(Ok(Err(error))) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Ok(Ok(Err(error))) => error,
        Ok(Err(panic)) => panic.into(),
        Err(elapsed) => elapsed.into(),
    };
    let failure = Failure::new(Reason::Storage, format!("cannot read its sessions: {error}"));
    Err(failure.with_hint("check that the daemon's user can read the CLI's files"))
}

/// The newest sessions in `dirs`. `describe` gives the id and title of a file that is one.
pub fn newest(
    dirs: &[PathBuf],
    describe: impl Fn(&Path) -> Option<(String, String)>,
) -> io::Result<Vec<Session>> {
    let mut files = Vec::new();
    for dir in dirs {
        files.extend(fs::read_dir(dir)?.flatten().filter_map(|file| {
            let facts = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
            let micros = facts.mtime().checked_mul(1_000_000)?;
            Some((micros.checked_add(facts.mtime_nsec() / 1000)?, file.path()))
        }));
    }
    files.sort_by_key(|(changed, _)| Reverse(*changed));
    let sessions = files.iter().take(10 * MOST_SESSIONS).filter_map(|(changed, path)| {
        let (id, title) = describe(path)?;
        Some(Session::new(&id, Some(&title), Time::from_micros(*changed)))
    });
    Ok(sessions.take(MOST_SESSIONS).collect())
}

pub fn first_records(path: &Path) -> Option<impl Iterator<Item = Value> + use<>> {
    Some(records(os::open_plain(path).ok()?.take(HEAD_BYTES)))
}

pub fn last_records(path: &Path) -> Option<Vec<Value>> {
    let mut file = os::open_plain(path).ok()?;
    let length = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).ok()?;
    Some(records(file.take(TAIL_BYTES)).collect())
}

fn records(source: impl Read) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(source).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

/// A file that is one JSON value. `Null` if it is not.
pub fn document(path: &Path) -> io::Result<Value> {
    let file = BufReader::new(os::open_plain(path)?.take(HEAD_BYTES));
    Ok(serde_json::from_reader(file).unwrap_or_default())
}

/// The texts of a message's content, which is one or a list of blocks.
pub fn texts(content: &Value) -> impl Iterator<Item = &str> {
    let blocks = content.items().iter().map(|block| &block["text"]);
    blocks.chain([content]).filter_map(Lenient::filled)
}
