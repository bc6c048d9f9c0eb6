//! `subagentd sessions` and `models`: what belongs to a CLI itself.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueHint;
use reqwest::Method;
use serde::de::DeserializeOwned;

use super::{
    Places,
    client::Client,
    options::absolute,
    output::{self, DIM},
    show,
    temporary::Temporary,
};
use crate::api;

#[derive(Debug, clap::Args)]
pub struct Inquiry {
    /// The agent's name [default: the one that a task would get]
    agent: Option<String>,
    /// The project's directory
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    cwd: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Inquiry {
    async fn ask<T: DeserializeOwned>(&self, places: &Places, what: &str) -> Result<T> {
        if let Some(client) = Client::find(places)? {
            return self.ask_on(&client, what).await;
        }
        let (daemon, client) = Temporary::start(places).await?;
        let answer = self.ask_on(&client, what).await;
        daemon.end().await.and(answer)
    }

    async fn ask_on<T: DeserializeOwned>(&self, client: &Client, what: &str) -> Result<T> {
        let agent = match &self.agent {
            Some(agent) => agent.clone(),
            None => {
                let all: serde_json::Value =
                    client.json(client.request(Method::GET, "/v1/agents")).await?;
                let default = all["default_agent"].as_str().map(str::to_owned);
                default.context("no coding CLI is installed; `subagentd doctor` says how")?
            }
        };
        let request = client.route(Method::GET, &["agents", &agent, what])?;
        client.json(request.query(&[("cwd", absolute(&self.cwd)?)])).await
    }
}

/// List a CLI's own sessions in a directory, such as those begun in a terminal
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd sessions claude
  subagentd run -a claude --session 5c1d2f0e-… 'now write the tests'")]
pub struct Sessions {
    #[command(flatten)]
    inquiry: Inquiry,
}

impl Sessions {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let found: api::Sessions = self.inquiry.ask(places, "sessions").await?;
        let rows = found.sessions.iter().map(|session| {
            let age = session.updated_at.map(|time| show::short_age(time.age()));
            [session.id.clone(), age.unwrap_or_default(), session.title.clone().unwrap_or_default()]
        });
        match self.inquiry.json {
            true => output::print_json(&found)?,
            false if found.sessions.is_empty() => {
                output::tell(DIM, "no sessions in this directory")
            }
            false => show::plain_table(["ID", "AGE", "TITLE"], rows).show()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// List the models that a CLI offers
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  subagentd models codex")]
pub struct Models {
    #[command(flatten)]
    inquiry: Inquiry,
}

impl Models {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let found: api::Models = self.inquiry.ask(places, "models").await?;
        let rows = found.models.iter().map(|model| [model.id.clone(), model.name.clone()]);
        match self.inquiry.json {
            true => output::print_json(&found)?,
            false => show::plain_table(["ID", "NAME"], rows).show()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
