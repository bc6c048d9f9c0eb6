//! Claude Code's tools, in the terms of our events and of the policy.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::slash;
use crate::{
    driver::{Action, Ask, json::Lenient, prose},
    task::{Operation, Tool},
};

pub const QUESTION: &str = "AskUserQuestion";
const PLAN: &str = "ExitPlanMode";

/// Tools that promise a later turn, which a task that has ended would never take.
pub const TIMERS: [&str; 2] = ["CronCreate", "ScheduleWakeup"];

/// Tools that touch only the conversation. Whatever they lead to is a tool call of its own.
const INWARD: &[&str] = &[
    QUESTION,
    "Agent",
    "CronList",
    "EnterPlanMode",
    "ListAgents",
    "ReportFindings",
    "Skill",
    "StructuredOutput",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
];

pub struct Call<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub input: &'a Value,
}

impl Call<'_> {
    pub fn is_inward(&self) -> bool {
        // Older versions treat the model's arguments for a skill as they do the user's.
        let reaches_out = self.name == "Skill" && slash::acts_unasked(self.input["args"].text());
        // An isolated sub-agent gets a new git worktree, or another machine.
        INWARD.contains(&self.name) && self.input["isolation"].is_null() && !reaches_out
    }

    pub fn event(&self) -> Action {
        Action::ToolCall {
            call_id: self.id.to_owned(),
            tool: self.tool(),
            name: self.name.to_owned(),
            summary: self.summary(),
        }
    }

    /// `dir` is where Claude's shell stands: a `cd` lasts from one command to the next.
    pub fn approval(&self, dir: Option<&Path>) -> Ask {
        let tool = self.tool();
        let detail = match tool {
            Tool::Shell => self.summary(),
            Tool::Edit => self.patch(),
            _ if self.name == PLAN => self.input["plan"].text().to_owned(),
            _ => format!("{} {:#}", self.name, self.input),
        };
        let (call_id, operation) = (Some(self.id.to_owned()), self.operation(dir));
        Ask::Approval { call_id, tool, summary: self.summary(), detail, operation }
    }

    /// The file that it reads or writes.
    pub fn file(&self) -> Option<&str> {
        self.input[if self.name == "NotebookEdit" { "notebook_path" } else { "file_path" }].filled()
    }

    pub fn tool(&self) -> Tool {
        match self.name {
            "Bash" | "Monitor" if self.input["command"].is_string() => Tool::Shell,
            "Read" => Tool::Read,
            "Edit" | "Write" | "NotebookEdit" => Tool::Edit,
            "Glob" | "Grep" => Tool::Search,
            "WebFetch" | "WebSearch" => Tool::Fetch,
            _ => Tool::Other,
        }
    }

    fn summary(&self) -> String {
        let field = |name: &str| self.input[name].filled();
        let subject = match self.tool() {
            Tool::Shell => return self.input["command"].text().to_owned(),
            _ if self.name == PLAN => return "go ahead with the plan".to_owned(),
            Tool::Read | Tool::Edit => self.file(),
            Tool::Search => field("pattern"),
            Tool::Fetch => field("url").or(field("query")),
            Tool::Network | Tool::Outside | Tool::Other => {
                (field("description").or(field("skill")).or(field("query")))
                    .or(self.input["questions"][0]["question"].filled())
            }
        };
        subject.map_or_else(|| self.name.to_owned(), |subject| format!("{} {subject}", self.name))
    }

    fn operation(&self, dir: Option<&Path>) -> Operation {
        let base = dir.unwrap_or(Path::new("."));
        let file = || self.file().map(|file| locate(base, file)).into_iter().collect();
        match self.tool() {
            Tool::Shell => {
                let (script, dir) = (self.summary(), dir.map(Path::to_owned));
                match self.input["dangerouslyDisableSandbox"].as_bool() {
                    Some(true) => Operation::Unsandboxed { script, dir },
                    _ => Operation::Command { script, dir },
                }
            }
            Tool::Read => Operation::Read(file()),
            Tool::Edit => Operation::Edit(file()),
            Tool::Search => Operation::Read(self.searched(base)),
            Tool::Fetch | Tool::Network | Tool::Outside | Tool::Other => {
                Operation::Tool(self.name.to_owned())
            }
        }
    }

    fn searched(&self, base: &Path) -> Vec<PathBuf> {
        let glob = self.input[if self.name == "Glob" { "pattern" } else { "glob" }].text();
        // A glob can leave the directory that it starts in.
        if glob.starts_with(['/', '~']) || glob.contains("..") {
            return Vec::new();
        }
        vec![locate(base, self.input["path"].filled().unwrap_or("."))]
    }

    fn patch(&self) -> String {
        let file = self.file().unwrap_or_default();
        let (old, new) = match self.name {
            "Edit" => (self.input["old_string"].text(), self.input["new_string"].text()),
            "Write" => ("", self.input["content"].text()),
            _ => return format!("{} {:#}", self.name, self.input),
        };
        let scope = match (self.name, self.input["replace_all"].as_bool()) {
            ("Write", _) => "@@ the whole file @@\n",
            (_, Some(true)) => "@@ every occurrence @@\n",
            _ => "@@\n",
        };
        prose::patch_header(file, file) + scope + &prose::hunk(old, new)
    }
}

/// Claude expands a leading `~`, and so does the policy.
fn locate(base: &Path, path: &str) -> PathBuf {
    if path.starts_with('~') { PathBuf::from(path) } else { base.join(path) }
}
