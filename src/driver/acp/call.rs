//! What a tool call does, pieced together from its updates and its permission request.

use std::{fmt::Write, path::PathBuf};

use agent_client_protocol_schema::v1::{
    ContentBlock, Diff, Meta, ToolCallContent, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use serde_json::{Value, json};

use super::names::McpNames;
use crate::{
    driver::{Action, Ask, prose},
    profile::{AcpQuirks, CommandDir, NameSource},
    task::{Operation, Tool, ToolOutcome},
};

/// The names that tools give to a path. All that are present are judged, so a stray one that the
/// tool ignores cannot hide the real one.
const PATH_KEYS: [&str; 7] =
    ["path", "file_path", "filePath", "filepath", "absolute_path", "notebook_path", "dir_path"];

#[derive(Debug, Clone)]
pub struct ToolCall {
    id: String,
    name: Option<String>,
    /// Its title before it had arguments, unless a permission request has contradicted that.
    first_title: Option<String>,
    /// `mcp__SERVER__TOOL`, if a permission request gave both parts.
    mcp_name: Option<String>,
    named_tool: Option<Tool>,
    fields: ToolCallUpdateFields,
    /// Whether its [`Action::ToolCall`] is out.
    announced: bool,
}

impl ToolCall {
    pub fn new(id: String) -> Self {
        let fields = ToolCallUpdateFields::default();
        Self {
            id,
            name: None,
            first_title: None,
            mcp_name: None,
            named_tool: None,
            fields,
            announced: false,
        }
    }

    pub fn update(&mut self, update: ToolCallUpdate) {
        let (old, new) = (std::mem::take(&mut self.fields), update.fields);
        self.name = self.name.take().or(new.name).or_else(|| name_in(update.meta.as_ref()?));
        if old.title.is_none() && new.raw_input == Some(json!({})) {
            self.first_title.clone_from(&new.title);
        }
        self.fields.kind = new.kind.or(old.kind);
        self.fields.status = new.status.or(old.status);
        self.fields.title = new.title.or(old.title);
        self.fields.content = new.content.or(old.content);
        self.fields.locations = new.locations.or(old.locations);
        self.fields.raw_input = new.raw_input.or(old.raw_input);
        self.fields.raw_output = new.raw_output.or(old.raw_output);
    }

    /// Gives a call that has no kind the one that goes with its name.
    pub fn classify(&mut self, quirks: &AcpQuirks) {
        self.named_tool = self.name.as_ref().and_then(|name| quirks.tools.get(name)).copied();
    }

    /// Takes in a permission request, which may say less than is known already.
    pub fn requested(&mut self, mut request: ToolCallUpdate) {
        // What is asked about may be a tool that the announced one only calls.
        let meta = request.meta.as_ref();
        self.name = request.fields.name.clone().or_else(|| name_in(meta?)).or(self.name.take());
        self.mcp_name = meta.and_then(mcp_name_in);
        let fields = &mut request.fields;
        let is_unclassified = fields.kind == Some(ToolKind::Other);
        self.first_title.take_if(|title| is_unclassified && fields.title.as_ref() != Some(title));
        fields.status = None;
        fields.content.take_if(|content| content.is_empty());
        if let (Some(new), Some(known)) = (&mut fields.locations, &self.fields.locations) {
            new.extend(known.iter().cloned());
        }
        if let (Some(Value::Object(new)), Value::Object(known)) =
            (&mut fields.raw_input, self.input())
        {
            for (key, value) in known {
                new.entry(key).or_insert_with(|| value.clone());
            }
        }
        self.update(request);
    }

    /// Whether the call is known only by its name, as the model has not finished writing it.
    pub fn is_draft(&self, quirks: &AcpQuirks) -> bool {
        let no_input = self.input().as_object().is_some_and(|input| input.is_empty());
        self.fields.status.unwrap_or_default() == ToolCallStatus::Pending
            && (quirks.late_details || no_input)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed))
    }

    /// Does nothing after the first time.
    pub fn announce(&mut self, quirks: &AcpQuirks) -> Option<Action> {
        if std::mem::replace(&mut self.announced, true) {
            return None;
        }
        let tool = self.tool();
        let name = self.name.clone().unwrap_or_else(|| tool.to_string());
        Some(Action::ToolCall {
            call_id: self.id.clone(),
            tool,
            name,
            summary: self.summary(quirks),
        })
    }

    /// `None` if it was never announced. A call that was cut short has failed, whatever it says.
    pub fn result(self, quirks: &AcpQuirks, cut_short: bool) -> Option<Action> {
        let raw = self.fields.raw_output.as_ref().unwrap_or_default();
        let code = quirks.exit_code.as_ref().and_then(|pointer| raw.pointer(pointer)?.as_i64());
        let ok = self.fields.status == Some(ToolCallStatus::Completed)
            && code.unwrap_or(0) == 0
            && !cut_short;
        // A command's own output, where there is one, is free of what the CLI tells its model.
        let printed =
            raw["output"].as_str().filter(|o| self.tool() == Tool::Shell && !o.is_empty());
        let output = printed.map(str::to_owned).or_else(|| self.text());
        self.announced.then(|| Action::ToolResult {
            call_id: self.id.clone(),
            outcome: if ok { ToolOutcome::Ok } else { ToolOutcome::Failed },
            output: output.or(raw.as_str().map(str::to_owned)).unwrap_or_default(),
        })
    }

    pub fn approval(&self, quirks: &AcpQuirks, mcp: &McpNames) -> Ask {
        let command = self.command(quirks);
        let paths = self.paths();
        let name = self.mcp_name.clone().or_else(|| mcp.translate(self.tool_name(quirks)?));
        // A CLI may call an MCP tool a read on its server's word, and its paths are not ours.
        let mcp_name = name.clone().filter(|name| {
            name.starts_with("mcp__") && !matches!(self.tool(), Tool::Shell | Tool::Edit)
        });
        let by_name = || name.clone().map_or(Operation::Other, Operation::Tool);
        let operation = match (self.tool(), command.clone()) {
            // Without its details, nothing can be said of where a call would act.
            _ if quirks.late_details && self.is_draft(quirks) => Operation::Other,
            (_, Some(script)) => Operation::Command { script, dir: self.dir(quirks) },
            (Tool::Shell, None) => Operation::Other,
            (Tool::Edit, _) => Operation::Edit(paths),
            _ if mcp_name.is_some() => by_name(),
            (Tool::Search, _) if paths.is_empty() && self.input()["pattern"].is_string() => {
                Operation::Read(vec![".".into()])
            }
            // A search of the web.
            (Tool::Search, _) if paths.is_empty() && name.is_some() => by_name(),
            (Tool::Read | Tool::Search, _) => Operation::Read(paths),
            (Tool::Fetch | Tool::Network | Tool::Outside | Tool::Other, _) => by_name(),
        };
        let summary = match (&mcp_name, self.input()) {
            (Some(name), Value::Null) => format!("{name}: {}", self.summary(quirks)),
            (Some(name), input) => format!("{name} {input}"),
            (None, _) => self.summary(quirks),
        };
        let detail = command.or_else(|| self.patch()).unwrap_or_else(|| match self.input() {
            Value::Null => format!("{summary}\n{}", self.text().unwrap_or_default()),
            input => format!("{}\n{input:#}", mcp_name.as_ref().unwrap_or(&summary)),
        });
        let call_id = Some(self.id.clone());
        Ask::Approval { call_id, tool: self.tool(), summary, detail, operation }
    }

    fn summary(&self, quirks: &AcpQuirks) -> String {
        let files = || {
            let first = self.paths().into_iter().next()?;
            matches!(self.tool(), Tool::Read | Tool::Edit).then(|| first.display().to_string())
        };
        let title = || self.fields.title.clone();
        self.command(quirks).or_else(files).or_else(title).unwrap_or_default()
    }

    fn tool(&self) -> Tool {
        match self.fields.kind.unwrap_or_default() {
            ToolKind::Execute => Tool::Shell,
            ToolKind::Read => Tool::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Tool::Edit,
            ToolKind::Search => Tool::Search,
            ToolKind::Fetch => Tool::Fetch,
            _ => self.named_tool.unwrap_or(Tool::Other),
        }
    }

    fn tool_name(&self, quirks: &AcpQuirks) -> Option<&str> {
        match quirks.tool_name {
            NameSource::Name => self.name.as_deref(),
            NameSource::Title => self.first_title.as_deref(),
            NameSource::Id => self.id.split_once("__").map(|(name, _)| name),
            NameSource::Nowhere => None,
        }
    }

    fn input(&self) -> &Value {
        self.fields.raw_input.as_ref().unwrap_or_default()
    }

    /// The script of a shell call, with any variables that the call sets for it.
    fn command(&self, quirks: &AcpQuirks) -> Option<String> {
        let command = match &self.input()["command"] {
            _ if self.tool() != Tool::Shell => return None,
            Value::String(script) => script.clone(),
            Value::Array(words) => {
                let words: Option<Vec<_>> = words.iter().map(|it| it.as_str().map(quote)).collect();
                words?.join(" ")
            }
            _ => self.fields.title.clone().filter(|_| quirks.command_in_title)?,
        };
        let mut script = String::new();
        for (name, value) in self.input()["env"].as_object().into_iter().flatten() {
            let assignment = format!("{name}={}", value.as_str()?);
            writeln!(script, "export {}", quote(&assignment)).ok()?;
        }
        Some(script + &command)
    }

    fn dir(&self, quirks: &AcpQuirks) -> Option<PathBuf> {
        match &quirks.command_dir {
            CommandDir::Key(key) => self.input()[key].as_str().map(PathBuf::from),
            CommandDir::Text { in_text } => {
                Some(in_text.0.captures(&self.text()?)?.get(1)?.as_str().into())
            }
        }
    }

    fn paths(&self) -> Vec<PathBuf> {
        let located = self.fields.locations.iter().flatten().map(|place| place.path.clone());
        let patched = self.diffs().map(|diff| diff.path.clone());
        let named =
            PATH_KEYS.iter().filter_map(|key| self.input()[key].as_str().map(PathBuf::from));
        let mut paths: Vec<_> = located.chain(patched).chain(named).collect();
        paths.dedup();
        paths
    }

    fn diffs(&self) -> impl Iterator<Item = &Diff> {
        self.fields.content.iter().flatten().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(diff),
            _ => None,
        })
    }

    fn patch(&self) -> Option<String> {
        let ready_made = self.input()["diff"].as_str().filter(|_| self.tool() == Tool::Edit);
        let patch = ready_made.map_or_else(|| self.diffs().map(hunk).collect(), str::to_owned);
        (!patch.is_empty()).then_some(patch).or_else(|| self.patch_from_input())
    }

    /// For a CLI that shows no diff: a whole file, or one replacement.
    fn patch_from_input(&self) -> Option<String> {
        let text = |key| self.input()[key].as_str().filter(|_| self.named_tool == Some(Tool::Edit));
        let new = match (text("content"), text("after")) {
            (Some(new), None) | (None, Some(new)) => new,
            _ => return None,
        };
        Some(hunk(&Diff::new(text("path")?, new).old_text(text("before").map(str::to_owned))))
    }

    fn text(&self) -> Option<String> {
        let texts = self.fields.content.iter().flatten().filter_map(|content| match content {
            ToolCallContent::Content(content) => text_of(&content.content),
            _ => None,
        });
        Some(texts.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
    }
}

pub fn text_of(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(content) => Some(&content.text),
        _ => None,
    }
}

/// `word` as one word of a script.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn name_in(meta: &Meta) -> Option<String> {
    let plain = ["toolName", "tool_name"].iter().find_map(|key| meta.get(*key));
    plain.or_else(|| meta.get("goose")?.pointer("/toolCall/toolName"))?.as_str().map(str::to_owned)
}

fn mcp_name_in(meta: &Meta) -> Option<String> {
    meta.values().find_map(|vendor| {
        let part = |key| vendor["mcp"][key].as_str();
        Some(format!("mcp__{}__{}", part("server_name")?, part("tool_name")?))
    })
}

/// One hunk, from the first line that differs to the last.
fn hunk(diff: &Diff) -> String {
    const CONTEXT: usize = 3;
    let old: Vec<_> = diff.old_text.as_deref().unwrap_or_default().lines().collect();
    let new: Vec<_> = diff.new_text.lines().collect();
    let same = |(a, b): &(&&str, &&str)| a == b;
    let head = old.iter().zip(&new).take_while(same).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(same).count();
    let (old_end, new_end) = (old.len() - tail, new.len() - tail);

    let path = diff.path.to_string_lossy();
    let mut patch = prose::patch_header(&path, &path);
    for (sign, lines) in [
        (" ", &old[head.saturating_sub(CONTEXT)..head]),
        ("-", &old[head..old_end]),
        ("+", &new[head..new_end]),
        (" ", &old[old_end..old_end + tail.min(CONTEXT)]),
    ] {
        patch.extend(lines.iter().flat_map(|line| [sign, line, "\n"]));
    }
    patch
}
