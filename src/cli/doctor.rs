//! `subagentd doctor`.

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Places, client::Client};
use crate::{
    config::Config,
    doctor::{self, Port, Report, State},
    profile::Profile,
    task::Mode,
    task::text,
};

/// Find the coding CLIs, prove that they run, and say how to fix them
///
/// Shows the daemon's view if one is running. Exits with 1 when no coding CLI is ready.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd doctor
  subagentd doctor --run claude")]
pub struct Doctor {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Examine from this shell and directory, even if a daemon is running
    #[arg(long, conflicts_with = "run")]
    local: bool,
    /// Also contact MCP servers that are not on loopback
    #[arg(long, conflicts_with = "run")]
    remote: bool,
    /// Send this agent one tiny real task through the daemon, which spends tokens
    #[arg(long, value_name = "AGENT")]
    run: Option<String>,
}

impl Doctor {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let passed = match &self.run {
            Some(agent) => self.try_agent(&Client::connect(places)?, agent).await?,
            None => self.examine(places).await?,
        };
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn examine(&self, places: &Places) -> Result<bool> {
        let (report, view) = match self.ask_daemon(places).await {
            Ok(Some(seen)) => seen,
            no_report => {
                let listen = std::env::var("SUBAGENTD_LISTEN");
                let port = Port::Wanted(listen.unwrap_or(super::DEFAULT_LISTEN.to_owned()));
                let doctor = doctor::Doctor::new(places.config()?.into(), places.home()?, port);
                let mut report = Arc::unwrap_or_clone(doctor.report(true, self.remote).await);
                report.warnings.extend(no_report.err().map(|error| format!("{error:#}")));
                (report, "this shell".to_owned())
            }
        };
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
        } else {
            let verdict = if report.ready { "A" } else { "No" };
            writeln!(out, "{report}{verdict} coding CLI is ready, as seen from {view}.")?;
        }
        Ok(report.ready)
    }

    /// The daemon's report and a phrase that names the daemon, or `None` if there is none to ask.
    async fn ask_daemon(&self, places: &Places) -> Result<Option<(Report, String)>> {
        let client = if self.local { None } else { Client::find(places)? };
        let Some(client) = client else { return Ok(None) };
        let path = format!("/v1/doctor?refresh=true&remote={}", self.remote);
        let mut report = client.json(client.request(Method::GET, &path)).await?;
        if let Ok(config) = places.config() {
            add_search_path_hints(&mut report, &config);
        }
        Ok(Some((report, format!("the daemon at {}", client.url))))
    }

    async fn try_agent(&self, client: &Client, name: &str) -> Result<bool> {
        let report: Report = client.json(client.request(Method::GET, "/v1/doctor")).await?;
        let Some(agent) = report.agents.iter().find(|agent| agent.name == name) else {
            let known: Vec<_> = report.agents.iter().map(|agent| agent.name.as_str()).collect();
            bail!("there is no agent {name:?}; use one of {}", known.join(", "));
        };
        let start = json!({
            "agent": name,
            // A model reads this as a request, and a shell runs it as a script.
            "prompt": "# Use no tool. Reply with only what this would print:\necho ready",
            "mode": agent.capabilities.modes.iter().find(|mode| **mode != Mode::Auto),
            "timeout": "2m",
            "request_timeout": 0,
            "keep_alive": 0,
        });
        let request = client.request(Method::POST, "/v1/tasks?wait=3m&until=done").json(&start);
        let task: Value = client.json(request).await?;
        let field = |pointer| task.pointer(pointer).and_then(Value::as_str);
        let id = field("/task_id").context("cannot read the daemon's reply")?;
        let outcome = match field("/status").unwrap_or_default() {
            "success" => {
                format!("answered: {}", text::one_line(field("/final").unwrap_or(""), 200))
            }
            "error" => {
                let parts = [field("/error/message"), field("/error/hint")].into_iter().flatten();
                format!("failed: {}", parts.collect::<Vec<_>>().join("; "))
            }
            status => {
                client.send(client.request(Method::POST, &format!("/v1/tasks/{id}/stop"))).await?;
                format!("gave no answer: its task was {status}")
            }
        };
        let line = text::plain(&format!("{name} {outcome} (task {id})"));
        writeln!(io::stdout(), "{}", if self.json { format!("{task:#}") } else { line })?;
        Ok(task["status"] == "success")
    }
}

/// Says how to fix each CLI that this shell finds and the daemon does not.
fn add_search_path_hints(report: &mut Report, config: &Config) {
    for agent in report.agents.iter_mut().filter(|agent| agent.program.state == State::Missing) {
        let found = config.agents.get(&agent.name).and_then(Profile::locate);
        if let Some(dir) = found.as_ref().and_then(|found| found.path.parent()) {
            agent.program.hint = Some(format!(
                "this shell finds it and the daemon does not; put `search_paths = [{dir:?}]` under \
                 [agents.{}] and restart the daemon",
                agent.name
            ));
        }
    }
}
