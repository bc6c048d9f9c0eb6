//! Reads the files in which the user keeps a CLI's permission rules and commands.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::Profile;

/// Each file of `acp.deny_rules` and `acp.commands` that exists and parses, in that order.
pub fn read(profile: &Profile, cwd: &Path) -> Vec<Value> {
    let patterns = profile.acp.deny_rules.iter().flat_map(|rules| &rules.files);
    let patterns = patterns.chain(&profile.acp.commands.files);
    let paths = patterns.flat_map(|pattern| profile.find_paths(pattern, cwd));
    // Opening a FIFO would block.
    let files = paths.filter(|path| path.is_file());
    files.filter_map(|path| parse(&path, &fs::read_to_string(&path).ok()?)).collect()
}

fn parse(path: &Path, text: &str) -> Option<Value> {
    if path.extension().is_some_and(|extension| extension == "toml") {
        return toml::from_str(text).ok();
    } else if path.extension().is_some_and(|extension| extension == "md") {
        return Some(command(path.file_stem()?.to_str()?, text));
    }
    if path.extension().is_some_and(|extension| extension == "yaml") {
        return yaml_serde::from_str(text).ok();
    }
    serde_json::from_str(&plain_json(text)).ok()
}

/// A command in Markdown, as it would be written in JSON. Its front matter is read as plain pairs.
fn command(file_name: &str, text: &str) -> Value {
    let parts = text.trim_start_matches('\u{feff}').strip_prefix("---");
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

/// JSON without its comments and trailing commas.
fn plain_json(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some(first) = rest.chars().next() {
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").map_or("", |(_, after)| after);
        } else {
            if matches!(first, '}' | ']') && plain.trim_end().ends_with(',') {
                plain.truncate(plain.trim_end().len() - 1);
            }
            let token;
            (token, rest) =
                rest.split_at(if first == '"' { string_length(rest) } else { first.len_utf8() });
            plain += token;
        }
    }
    plain
}

/// The length of the quoted string that `text` starts with.
fn string_length(text: &str) -> usize {
    let mut escaped = false;
    let closes = |(_, byte): &(usize, u8)| {
        let closes = *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        closes
    };
    text.bytes().enumerate().skip(1).find(closes).map_or(text.len(), |(at, _)| at + 1)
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
