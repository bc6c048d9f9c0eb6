//! Codex's items that are tool calls, in the terms of our events.

use std::path::PathBuf;

use serde_json::Value;

use crate::{
    driver::{Action, json::Lenient, prose},
    task::{Tool, ToolOutcome},
};

/// The kind, name and summary of an item, if it is a tool call.
pub fn describe(item: &Value) -> Option<(Tool, String, String)> {
    let field = |name: &str| item[name].text();
    let (tool, name, subject) = match field("type") {
        "commandExecution" => {
            return Some((Tool::Shell, "shell".to_owned(), script(field("command"))));
        }
        "fileChange" => {
            let paths: Vec<_> = paths(item).iter().map(|path| path.display().to_string()).collect();
            (Tool::Edit, "apply_patch".to_owned(), paths.join(", "))
        }
        "imageView" => (Tool::Read, "view_image".to_owned(), field("path").to_owned()),
        "webSearch" => (Tool::Fetch, "web_search".to_owned(), field("query").to_owned()),
        "mcpToolCall" => {
            (Tool::Other, format!("mcp__{}__{}", field("server"), field("tool")), String::new())
        }
        "collabAgentToolCall" | "dynamicToolCall" => {
            (Tool::Other, field("tool").to_owned(), field("prompt").to_owned())
        }
        // These take their time in silence, which outside a tool call would count as a stall.
        kind @ ("sleep" | "imageGeneration") => (Tool::Other, kind.to_owned(), String::new()),
        _ => return None,
    };
    let summary = format!("{name} {subject}").trim_end().to_owned();
    Some((tool, name, summary))
}

pub fn call(item: &Value) -> Option<Action> {
    let (tool, name, summary) = describe(item)?;
    Some(Action::ToolCall { call_id: item["id"].text().to_owned(), tool, name, summary })
}

pub fn result(item: &Value) -> Action {
    let outcome = match item["status"].text() {
        "declined" => ToolOutcome::Denied,
        "failed" | "interrupted" => ToolOutcome::Failed,
        _ => ToolOutcome::Ok,
    };
    let output = item["aggregatedOutput"].filled().or(item["error"]["message"].filled());
    let output = output.map_or_else(|| item["result"]["content"].joined(), str::to_owned);
    Action::ToolResult { call_id: item["id"].text().to_owned(), outcome, output }
}

/// The script in `/bin/bash -lc 'script'`. The model may name any program as its shell, so
/// anything but the system's is left whole for the policy to see.
pub fn script(command: &str) -> String {
    let inner = || {
        let shell = command.strip_prefix("/usr").unwrap_or(command).strip_prefix("/bin/")?;
        let (name, rest) = shell.split_once(' ')?;
        let word = rest.strip_prefix("-lc ").or(rest.strip_prefix("-c "))?;
        unquote(word).filter(|_| ["bash", "sh", "zsh"].contains(&name))
    };
    inner().unwrap_or_else(|| command.to_owned())
}

/// The value of one shell word, or `None` if it is several or is cut short.
fn unquote(word: &str) -> Option<String> {
    let (mut value, mut quote, mut chars) = (String::new(), None, word.chars());
    while let Some(char) = chars.next() {
        match (quote, char) {
            (None, ' ') => return None,
            (None, '\'' | '"') => quote = Some(char),
            (Some(open), _) if open == char => quote = None,
            (None | Some('"'), '\\') => value.push(chars.next()?),
            _ => value.push(char),
        }
    }
    quote.is_none().then_some(value)
}

/// Every path that a `fileChange` writes, moves to or deletes.
pub fn paths(item: &Value) -> Vec<PathBuf> {
    let changes = item["changes"].items().iter();
    let named = changes.flat_map(|change| [&change["path"], &change["kind"]["move_path"]]);
    named.filter_map(Lenient::filled).map(PathBuf::from).collect()
}

pub fn patch(item: &Value) -> String {
    let file = |change: &Value| {
        let (path, kind, diff) = (change["path"].text(), &change["kind"], change["diff"].text());
        // For a file that comes or goes, `diff` is just its content.
        match kind["type"].text() {
            "add" => prose::patch_header("/dev/null", path) + &prose::hunk("", diff),
            "delete" => prose::patch_header(path, "/dev/null") + &prose::hunk(diff, ""),
            _ => prose::patch_header(path, kind["move_path"].filled().unwrap_or(path)) + diff,
        }
    };
    item["changes"].items().iter().map(file).collect::<Vec<_>>().join("\n")
}
