//! The tool index: what this machine has, as JSON for scripts and as Markdown for agents.

use std::io;

use serde::Serialize;

use super::{Program, Report, name_of};
use crate::{
    profile::locate::Source,
    store::{self, Home},
    task::{Time, text},
};

#[derive(Serialize)]
struct Index<'a> {
    checked_at: Time,
    tools: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    tool: &'a str,
    kind: &'static str,
    purpose: Option<&'a str>,
    available: bool,
    ready: bool,
    path: Option<&'a str>,
    version: Option<&'a str>,
    source: Option<Source>,
    install_hint: Option<&'a str>,
}

impl<'a> Entry<'a> {
    fn new(kind: &'static str, tool: &'a str, purpose: Option<&'a str>, of: &'a Program) -> Self {
        Self {
            tool,
            kind,
            purpose,
            available: of.runs(),
            ready: of.runs(),
            path: of.path.as_deref(),
            version: of.version.as_deref(),
            source: Some(of.source),
            install_hint: of.install.as_deref(),
        }
    }

    fn row(&self) -> String {
        let yes_or_no = |is: bool| Some(if is { "yes" } else { "no" });
        let source = self.source.map(name_of);
        let cells = [
            Some(self.tool),
            self.purpose,
            yes_or_no(self.available),
            yes_or_no(self.ready),
            self.path,
            self.version,
            source.as_deref(),
            self.install_hint,
        ];
        let cell = |cell: Option<&str>| {
            let special = |c| "\\|<[`*".contains(c).then_some('\\');
            let plain = text::plain(cell.unwrap_or_default()).replace('\n', " ");
            plain.chars().flat_map(|c| special(c).into_iter().chain([c])).collect::<String>()
        };
        format!("| {} |\n", cells.map(cell).join(" | "))
    }
}

pub fn write(home: &Home, report: &Report) -> io::Result<()> {
    let agents = report.agents.iter().map(|agent| Entry {
        ready: agent.ready,
        ..Entry::new("agent", &agent.name, Some("runs tasks as a sub-agent"), &agent.program)
    });
    let tools = report.tools.iter();
    let tools =
        tools.map(|tool| Entry::new("tool", &tool.name, tool.purpose.as_deref(), &tool.program));
    let capabilities = report.capabilities.iter().map(|capability| Entry {
        tool: &capability.name,
        kind: "capability",
        purpose: capability.purpose.as_deref(),
        available: !capability.registered.is_empty()
            || [capability.service_up, capability.tool_available].contains(&Some(true)),
        ready: capability.ready,
        path: None,
        version: None,
        source: None,
        install_hint: capability.hint.as_deref(),
    });
    let tools = agents.chain(tools).chain(capabilities).collect();
    let index = Index { checked_at: report.checked_at, tools };
    let markdown = format!(
        "# Tools on this machine\n\n\
         Checked at {}. `subagentd doctor` writes this file anew.\n\n\
         | Tool | Purpose | Available | Ready | Path | Version | Source | Install hint |\n\
         |---|---|---|---|---|---|---|---|\n{}",
        index.checked_at,
        index.tools.iter().map(Entry::row).collect::<String>()
    );
    let [json_file, markdown_file] = home.tool_index();
    store::replace(&json_file, &serde_json::to_vec_pretty(&index)?)?;
    store::replace(&markdown_file, markdown.as_bytes())
}
