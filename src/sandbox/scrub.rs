//! Reading the user's files, and leaving out of a copy what the task must not have.

use std::path::Path;

use regex_lite::Regex;
use serde_json::Value;

use super::gate;
use crate::task::Spec;

fn replace(text: &str, pattern: &str, with: &str) -> String {
    // Nothing is passed on unless it has been looked through.
    Regex::new(pattern).map(|it| it.replace_all(text, with).into_owned()).unwrap_or_default()
}

/// A CLI's settings, without the daemon's tokens and with our proxy for the user's.
pub fn settings(text: &str) -> String {
    let mut text = text.to_owned();
    if text.contains("sad_") || text.contains("SUBAGENTD_TOKEN") {
        let tokens = r#"(SUBAGENTD_TOKEN"?\s*[:=]\s*["']?)[^"'\s,]+|sad_[\w-]{43}"#;
        text = replace(&text, tokens, "${1}withheld");
    }
    if text.contains("_proxy") || text.contains("_PROXY") {
        let proxies = r#"(?i)(\b(?:https?|all)_proxy"?\s*[:=]\s*["']?)[^"'\s,]+"#;
        text = replace(&text, proxies, &format!("${{1}}{}", gate::url()));
    }
    text
}

/// Claude Code keeps all projects' prompts and servers in one file. Returns it without the others.
pub fn other_projects(path: &Path, parsed: &mut Value, spec: &Spec) -> Option<String> {
    path.extension().filter(|it| *it == "json")?;
    let projects = parsed.get_mut("projects")?.as_object_mut()?;
    let asked = spec.asked_cwd();
    projects.retain(|dir, _| spec.cwd.starts_with(dir) || asked.starts_with(dir));
    Some(parsed.to_string())
}

/// A tool's settings, without the lines that hold a secret or name a proxy.
pub fn secrets(text: &str) -> String {
    let secret = r#"(token|pass|secret|_auth|authorization|extraheader|key)[\w-]*"?(\s*[=:]|\s+")"#;
    // Go's `GOPROXY` is an index.
    let proxy = r"([\w.-]*[._-])?(https?)?proxy[\w-]*[\s=:]";
    let lines = format!(r"(?im)^(.*{secret}|[ \t]*{proxy}).*\n?");
    without_password(&replace(text, &lines, ""))
}

pub fn without_password(urls: &str) -> String {
    if urls.contains('@') {
        replace(urls, r#"(https?://)[^/\s"']*@"#, "$1")
    } else {
        urls.to_owned()
    }
}

/// The values of `key` in lines of `key = value`, as git, npm and pip have them.
pub fn values_of<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    pairs(text).filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// A `.env` file, as settings would hold it.
pub fn variables(text: &str) -> Value {
    serde_json::json!({"env": pairs(text).collect::<Value>()})
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let pairs = pairs.map(|(name, value)| {
        (name.trim().trim_start_matches("export "), value.trim().trim_matches(['"', '\'']))
    });
    pairs.filter(|(_, value)| !value.is_empty())
}

#[test]
fn a_tools_settings_keep_their_index_and_lose_their_secrets() {
    let kept = "GOPROXY=https://go.example\nregistry=https://npm-proxy.example:8443/\n[url \"ssh://git@example.com/\"]\n";
    let lost = "//npm.example/:_authToken=s3cret\nhttps-proxy=http://a:s3cret@b\n\
                token = \"s3cret\"\n\textraHeader = Basic s3cret\n  npmAuthToken: s3cret\n\
                \"//npm.example/:_authToken\" \"s3cret\"\nsmtpPass = s3cret\nkey=\"s3cret\"\n";
    let text = format!("{lost}{kept}index-url = https://me:s3cret@pypi.example/simple");
    assert_eq!(secrets(&text), format!("{kept}index-url = https://pypi.example/simple"));
}

#[test]
fn a_clis_settings_lose_the_daemons_tokens_and_the_users_proxy() {
    let token = crate::store::Home::new_token().unwrap();
    let text =
        format!(r#"{{"a": "Bearer {token}", "SUBAGENTD_TOKEN": "x", "HTTPS_PROXY": "p:1"}}"#);
    let url = gate::url();
    let expected = format!(
        r#"{{"a": "Bearer withheld", "SUBAGENTD_TOKEN": "withheld", "HTTPS_PROXY": "{url}"}}"#
    );
    assert_eq!(settings(&text), expected);
}
