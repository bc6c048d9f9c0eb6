//! Reads the files in which the user keeps a CLI's permission rules, commands and MCP servers.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{Profile, jsonc};

/// Each file of `deny_rules`, `commands` and `mcp_files` that exists and parses, in that order.
pub fn read(profile: &Profile, cwd: &Path) -> Vec<Value> {
    let patterns = profile.acp.deny_rules.iter().flat_map(|rules| &rules.files);
    let patterns = patterns.chain(&profile.acp.commands.files).chain(&profile.acp.mcp_files);
    let paths = patterns.flat_map(|pattern| profile.find_paths(pattern, cwd));
    // Opening a FIFO would block.
    let files = paths.filter(|path| path.is_file());
    files.filter_map(|path| parse(&path, &fs::read_to_string(&path).ok()?)).collect()
}

/// Reads settings in the format that their name suggests.
pub fn parse(path: &Path, text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}');
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => toml::from_str(text).ok(),
        Some("yaml") => yaml_serde::from_str(text).ok(),
        Some("md") => Some(command(path.file_stem()?.to_str()?, text)),
        _ => jsonc::parse(text).ok(),
    }
}

/// A command in Markdown, as it would be written in JSON. Its front matter is read as plain pairs,
/// since OpenCode also takes some that is no YAML.
fn command(file_name: &str, text: &str) -> Value {
    let parts = text.strip_prefix("---");
    let (front, template) = parts.and_then(|rest| rest.split_once("\n---")).unwrap_or(("", text));
    let bare = |word: &str| {
        word.trim_matches(|c: char| c.is_whitespace() || "{}\"'".contains(c)).to_owned()
    };
    let pairs = front.lines().filter_map(|line| line.split(" #").next()?.split_once(':'));
    let mut command: Value = pairs.map(|(key, value)| (bare(key), bare(value))).collect();
    command["template"] = json!(template);
    let name = command["name"].as_str().unwrap_or(file_name).to_owned();
    json!({"command": {file_name: command, name: command}})
}

#[test]
fn comments_and_trailing_commas_go_and_strings_stay() {
    let text = r#"{"a": "//\",}", /* é */ "b": [1, // two
        ], }"#;
    let expected = serde_json::json!({"a": "//\",}", "b": [1]});
    assert_eq!(parse("x.jsonc".as_ref(), text), Some(expected));
}

#[test]
fn a_command_in_markdown_is_known_by_its_file_and_by_its_name() {
    let read =
        parse("a/ship.md".as_ref(), "---\nname: go\nagent: 'plan' # why\n---\nShip.").unwrap();
    let command = json!({"name": "go", "agent": "plan", "template": "\nShip."});
    assert_eq!(read, json!({"command": {"ship": command, "go": command}}));
}
