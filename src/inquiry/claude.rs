//! Claude Code's models, and its sessions. No request lists those, so its files are read, as its
//! own SDK does.

use std::{
    io,
    path::{Path, PathBuf},
};

use fs_err as fs;
use serde_json::Value;
use uuid::Uuid;

use super::{Exchange, Model, Session, transcripts};
use crate::{
    driver::json::Lenient,
    profile::{Profile, locate::Env},
    task::Failure,
};

/// With these, it stores no session and starts no MCP server.
pub const ARGS: &[&str] = &["--no-session-persistence", "--strict-mcp-config"];

/// A longer name of a project's directory is cut here, and given a hash.
const LONGEST_NAME: usize = 200;

pub async fn models(cli: &mut Exchange<'_>) -> Result<Vec<Model>, Failure> {
    let models = cli.greeting["models"].items().iter();
    Ok(models.filter_map(|model| Model::new(&model["value"], &model["displayName"])).collect())
}

pub fn config_dir(profile: &Profile) -> PathBuf {
    Env(&profile.env).path(&["$CLAUDE_CONFIG_DIR", "~/.claude"])
}

pub async fn sessions(profile: &Profile, cwd: &Path) -> Result<Vec<Session>, Failure> {
    let (projects, cwd) = (config_dir(profile).join("projects"), cwd.to_owned());
    transcripts::read(move || list(&projects, &cwd)).await
}

fn list(projects: &Path, cwd: &Path) -> io::Result<Vec<Session>> {
    // Claude replaces each UTF-16 unit.
    let plain = |unit| char::from_u32(u32::from(unit)).filter(char::is_ascii_alphanumeric);
    let name: String =
        cwd.to_string_lossy().encode_utf16().map(|it| plain(it).unwrap_or('-')).collect();
    let is_its = |found: &str| match name.get(..LONGEST_NAME) {
        Some(start) => found.starts_with(start),
        None => found == name,
    };
    let all = fs::read_dir(projects)?.flatten();
    let dirs = all.filter(|it| it.file_name().to_str().is_some_and(is_its)).map(|it| it.path());
    transcripts::newest(&dirs.collect::<Vec<_>>(), |path| {
        let id = path.file_name()?.to_str()?.strip_suffix(".jsonl")?;
        Uuid::try_parse(id).ok()?;
        Some((id.to_owned(), title(path, cwd)?))
    })
}

/// `None` for a transcript with no message, a sub-agent's, or one of another directory: `a/b` and
/// `a-b` share a project.
fn title(path: &Path, cwd: &Path) -> Option<String> {
    let first = transcripts::first_records(path)?.find(|record| prompt(record).is_some())?;
    let tail = transcripts::last_records(path)?;
    // A fork begins with the records of wherever its original was.
    let is_here = tail.iter().chain([&first]).any(|record| record["cwd"].as_str() == cwd.to_str());
    let named = |key| tail.iter().rev().find_map(|record| record[key].filled());
    let title = ["customTitle", "aiTitle", "summary"].into_iter().find_map(named);
    let title = title.map(str::to_owned).or_else(|| prompt(&first));
    title.filter(|_| is_here && first["isSidechain"] != true)
}

/// What the user typed, if the record has that. Claude puts its own words in tags.
fn prompt(record: &Value) -> Option<String> {
    if record["type"] != "user" || record["isMeta"] == true {
        return None;
    }
    let typed = |text: &str| match text.split_once("<command-name>") {
        Some((_, rest)) => rest.split('<').next().map(str::to_owned),
        None => (!text.starts_with("<local-command")).then(|| text.to_owned()),
    };
    transcripts::texts(&record["message"]["content"]).find_map(typed)
}

#[test]
fn only_the_conversations_of_the_directory_are_listed() {
    use serde_json::json;
    let projects = tempfile::tempdir().unwrap();
    let project = projects.path().join("-a-b");
    fs::create_dir(&project).unwrap();
    let said = |cwd, text| json!({"type": "user", "cwd": cwd, "message": {"content": text}});
    let transcripts = [
        vec![json!({"type": "queue-operation"}), said("/a/b", "Make\njam")],
        vec![said("/a/b", "Hello"), json!({"customTitle": "Mine"}), json!({"aiTitle": "Hi"})],
        vec![said("/a/b", "<command-name>/shipit</command-name>")],
        vec![said("/a-b", "Elsewhere")],
        vec![json!({"type": "queue-operation"})],
    ];
    for records in transcripts {
        let text: String = records.iter().map(|record| format!("{record}\n")).collect();
        fs::write(project.join(format!("{}.jsonl", Uuid::new_v4())), text + "{cut").unwrap();
    }
    fs::write(project.join("agent-1.jsonl"), said("/a/b", "A sub-agent").to_string()).unwrap();
    let listed = list(projects.path(), "/a/b".as_ref()).unwrap();
    let mut titles: Vec<_> = listed.into_iter().filter_map(|session| session.title).collect();
    titles.sort();
    assert_eq!(titles, ["/shipit", "Make…", "Mine"]);
}
