//! The report as a person reads it: a table for each part, and under it what to do.

use std::fmt::{self, Display, Formatter};

use comfy_table::{Table, presets::NOTHING};

use super::{Agent, Capability, Check, McpServer, Program, Report, Tool, name_of};
use crate::task::text;

/// A line of a table, which starts with a name, and the advice that goes with it.
type Row = (Vec<String>, Vec<String>);

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        section(f, "AGENT,READY,STATE,VERSION,PATH,LOGIN", self.agents.iter().map(agent))?;
        section(f, "TOOL,STATE,VERSION,PATH,PURPOSE", self.tools.iter().map(tool))?;
        let servers = self.mcp_servers.iter().map(server);
        section(f, "MCP SERVER,TARGET,RUNTIME,PORT,INITIALIZE,REGISTERED", servers)?;
        let capabilities = self.capabilities.iter().map(capability);
        section(f, "CAPABILITY,READY,REGISTERED,SERVICE,TOOL,VERIFICATION", capabilities)?;
        section(f, "SYSTEM,OK,DETAIL", self.system.iter().map(check))?;
        self.warnings.iter().try_for_each(|text| writeln!(f, "warning: {}", text::plain(text)))
    }
}

fn section(f: &mut Formatter<'_>, header: &str, rows: impl Iterator<Item = Row>) -> fmt::Result {
    let (mut table, mut advice) = (Table::new(), String::new());
    table.load_style(NOTHING).set_header(header.split(','));
    for (cells, notes) in rows {
        for note in notes {
            advice += &format!("  {}: {}\n", cells[0], note.replace('\n', "\n    "));
        }
        table.add_row(cells.iter().map(|cell| text::one_line(cell, 200)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    match table.is_empty() {
        true => Ok(()),
        false => writeln!(f, "{}\n{}", table.trim_fmt(), text::plain(&advice)),
    }
}

fn or_dash(value: &Option<String>) -> String {
    value.clone().unwrap_or_else(|| "-".to_owned())
}

fn yes_or_no(value: impl Into<Option<bool>>) -> String {
    value.into().map_or("-", |is| if is { "yes" } else { "no" }).to_owned()
}

fn program(mut cells: Vec<String>, program: &Program, last: String) -> Row {
    let Program { state, version, path, hint, output, .. } = program;
    cells.extend([name_of(state), or_dash(version), or_dash(path), last]);
    let output = output.as_ref().map(|output| format!("it printed: {output}"));
    (cells, hint.iter().cloned().chain(output).collect())
}

fn agent(agent: &Agent) -> Row {
    let state = name_of(agent.login.state).replace('_', " ");
    let login = match &agent.login.source {
        _ if !agent.program.runs() => "-".to_owned(),
        Some(source) => format!("{state} ({source})"),
        None => state,
    };
    let (cells, notes) =
        program(vec![agent.name.clone(), yes_or_no(agent.ready)], &agent.program, login);
    (cells, [notes, agent.warnings.clone()].concat())
}

fn tool(tool: &Tool) -> Row {
    program(vec![tool.name.clone()], &tool.program, or_dash(&tool.purpose))
}

fn server(server: &McpServer) -> Row {
    let places = server.registered.iter().map(|place| match &place.project {
        Some(project) => format!("{} (in {project})", place.agent),
        None => place.agent.clone(),
    });
    let mut cells = vec![server.name.clone(), server.target.clone()];
    cells.extend([server.runtime_present, server.port_open, server.initialized].map(yes_or_no));
    cells.push(places.collect::<Vec<_>>().join(", "));
    (cells, server.hint.iter().cloned().collect())
}

fn capability(it: &Capability) -> Row {
    let mut cells =
        vec![it.name.clone(), yes_or_no(it.ready), yes_or_no(!it.registered.is_empty())];
    cells.extend([
        yes_or_no(it.service_up),
        yes_or_no(it.tool_available),
        name_of(it.verification),
    ]);
    (cells, it.hint.iter().cloned().collect())
}

fn check(check: &Check) -> Row {
    let cells = vec![check.name.clone(), yes_or_no(check.ok), check.detail.clone()];
    (cells, check.hint.iter().cloned().collect())
}
