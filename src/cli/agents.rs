//! `subagentd sessions`, `models` and `attach`: what belongs to a CLI itself.

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;

use super::{
    Places,
    client::Client,
    options::absolute,
    output::{self, DIM},
    show,
    temporary::Temporary,
};
use crate::{
    api::{self, Task, task_id},
    os::environment,
    profile::{Profile, locate::is_executable},
    store::TaskDir,
    task::Status,
};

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

/// Go on with a task in its CLI's own terminal interface
#[derive(Debug, clap::Args)]
#[command(
    after_help = "The task takes no messages until you leave the CLI. After that, it knows what was said there.

Example:
  subagentd attach 0b6f6c"
)]
pub struct Attach {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// Stop the task first if it is at work
    #[arg(long)]
    stop: bool,
}

impl Attach {
    /// This process becomes the CLI, so the daemon can tell by its pid alone when that is over.
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        ensure!(io::stdin().is_terminal(), "attach needs a terminal; `subagentd send` needs none");
        let client = Client::connect(places)?;
        let task: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
        let (config, it) = (places.config()?, task.summary);
        let dir = TaskDir::new(it.dir);
        let record = dir.read_record().context("attach works only on the daemon's machine")?;
        let attach = || {
            let body = api::Attach { pid: std::process::id() };
            client.task(Method::POST, &self.id, "/attach").json(&body)
        };
        // The task is stopped only if nothing else stands in the way.
        if (self.stop && !it.status.is_finished() || it.status == Status::Idle)
            && attach().send().await?.status() == StatusCode::CONFLICT
        {
            client.send(client.task(Method::POST, &self.id, "/stop")).await?;
        }
        let it = client.json::<Task>(attach()).await?.summary;
        let profile = config.agents.get(&it.agent).filter(|profile| !profile.attach.is_empty());
        let profile =
            profile.context("the agent has no `attach` here; pass the daemon's --config")?;

        let mut command = terminal_command(profile, &it.session_id.unwrap_or_default())?;
        command.envs(dir.options(record.spec())?.env).env("PWD", &it.cwd).current_dir(&it.cwd);
        let back =
            format!("leave {} to come back; `subagentd send {}` then goes on", it.agent, self.id);
        output::tell(DIM, back);
        let program = command.get_program().display().to_string();
        Err(command.exec()).with_context(|| format!("cannot run {program} in {}", it.cwd.display()))
    }
}

fn terminal_command(profile: &Profile, session: &str) -> Result<Command> {
    let found =
        profile.locate().with_context(|| format!("`{}` was not found", profile.program()))?;
    let mut words = profile.attach.iter().map(|word| word.replace("{session}", session));
    let name = words.next().unwrap_or_default();
    // Of several installations, the one that has made the session.
    let beside = Some(found.path.with_file_name(&name)).filter(|path| is_executable(path));
    let mut command = Command::new(beside.unwrap_or_else(|| name.into()));
    environment::add(command.args(words), found.beside.as_deref(), &profile.env);
    Ok(command)
}
