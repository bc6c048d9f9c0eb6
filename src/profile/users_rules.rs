//! Reads the files in which the user keeps a CLI's permission rules.

use std::{fs, path::Path};

use serde_json::Value;

use super::Profile;

/// Each file of `acp.deny_rules` that exists and parses, in that order.
pub fn read(profile: &Profile, cwd: &Path) -> Vec<Value> {
    let patterns = profile.acp.deny_rules.iter().flat_map(|rules| &rules.files);
    let paths = patterns.flat_map(|pattern| profile.find_paths(pattern, cwd));
    // Opening a FIFO would block.
    let files = paths.filter(|path| path.is_file());
    files.filter_map(|path| parse(&path, &fs::read_to_string(&path).ok()?)).collect()
}

fn parse(path: &Path, text: &str) -> Option<Value> {
    if path.extension().is_some_and(|extension| extension == "toml") {
        return toml::from_str(text).ok();
    }
    serde_json::from_str(&plain_json(text)).ok()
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
