//! `subagentd merge`, `push`, `changes`, `artifact` and `cat`: taking a task's work.

use std::process::ExitCode;

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};

use super::{
    Places,
    client::Client,
    follow::{Follower, Format},
    output::{self, DIM, GREEN, PLAIN, Page, RED},
    show,
};
use crate::{
    api::{self, ChangedFiles, Sent, Task, task_id},
    task::{FileChange, Merged, Pushed},
};

/// Merge a task's work into your branch, if the result passes its check
#[derive(Debug, clap::Args)]
#[command(after_help = "If anything fails, nothing has changed. Repeating it is harmless.

Examples:
  subagentd merge 0b6f6c
  subagentd merge 0b6f6c --squash -m 'Fix the parser'
  subagentd merge 0b6f6c --resolve")]
pub struct Merge {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    #[command(flatten)]
    asked: api::Merge,
    #[command(flatten)]
    format: Format,
}

impl Merge {
    pub async fn run(mut self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let before: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
        if before.summary.check.is_some() && !self.format.json {
            output::tell(DIM, "checking the merged result");
        }
        let merge = async |asked: &api::Merge| {
            client.send(client.task(Method::POST, &self.id, "/merge").json(asked)).await
        };
        let mut reply = merge(&self.asked).await?;
        if reply.status() == StatusCode::ACCEPTED {
            let Sent { task, .. } = reply.json().await?;
            output::tell(DIM, "there is a conflict, which the agent is resolving");
            let code = Follower::new(self.format)?
                .wait_out(&client, &task.summary, before.summary.seq)
                .await?;
            if code != ExitCode::SUCCESS {
                return Ok(code);
            }
            self.asked.resolve = None;
            reply = merge(&self.asked).await?;
        }
        let merged: Merged = reply.json().await?;
        if let Ok(Task { summary, .. }) = client.json(client.task(Method::GET, &self.id, "")).await
        {
            summary
                .warnings
                .iter()
                .filter(|it| !before.summary.warnings.contains(it))
                .for_each(output::warn);
        }
        match self.format.json {
            true => output::print_json(&merged)?,
            false => {
                output::print(format!("merged into {} as {:.12}", merged.into, merged.commit))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Push a task's branch, and open a pull request
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  subagentd push 0b6f6c --pull-request")]
pub struct Push {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    #[command(flatten)]
    asked: api::Push,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Push {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let pushed: Pushed =
            client.json(client.task(Method::POST, &self.id, "/push").json(&self.asked)).await?;
        match self.json {
            true => output::print_json(&pushed)?,
            false => output::print(
                pushed.url.unwrap_or(format!("pushed {} to {}", pushed.branch, pushed.remote)),
            )?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// List the files that a task has changed
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  subagentd changes 0b6f6c")]
pub struct Changes {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Changes {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let changed: ChangedFiles =
            client.json(client.task(Method::GET, &self.id, "/changes")).await?;
        match self.json {
            true => output::print_json(&changed)?,
            false => list(&mut Page::stdout(), &changed.files).show()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn list<'a>(page: &'a mut Page, files: &[FileChange]) -> &'a mut Page {
    for FileChange { path, change, insertions, deletions, binary, .. } in files {
        let path = output::escaped(path).replace('\n', "\\n");
        page.add(PLAIN, format!("  {:8}  {path}", format!("{change:?}").to_lowercase()));
        match binary {
            true => page.line(DIM, "  binary"),
            false => {
                page.add(GREEN, format!("  +{insertions}")).line(RED, format!(" -{deletions}"))
            }
        };
    }
    page
}

/// List a task's artifacts, or print one
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  subagentd artifact 0b6f6c report.pdf > report.pdf")]
pub struct Artifact {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// The one to print
    name: Option<String>,
}

impl Artifact {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        if let Some(name) = &self.name {
            return download(&client, [&self.id, "artifacts"], name).await;
        }
        let task: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
        let rows = task
            .artifacts
            .into_iter()
            .map(|it| [it.name, it.media_type, it.size.to_string(), it.turn.to_string()]);
        show::plain_table(["NAME", "TYPE", "BYTES", "TURN"], rows)
            .show()
            .map(|()| ExitCode::SUCCESS)
    }
}

/// Print a file from a task's directory
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  subagentd cat 0b6f6c src/main.rs")]
pub struct Cat {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// From the task's `cwd`
    path: String,
}

impl Cat {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        download(&Client::for_task(places, &self.id).await?, [&self.id, "workspace"], &self.path)
            .await
    }
}

async fn download(client: &Client, [id, kind]: [&str; 2], name: &str) -> Result<ExitCode> {
    let mut file = client.send(client.route(Method::GET, &["tasks", id, kind, name])?).await?;
    let for_people = std::io::IsTerminal::is_terminal(&std::io::stdout());
    while let Some(piece) = file.chunk().await.context("the daemon's reply was cut short")? {
        match for_people {
            true => Page::stdout().add(PLAIN, String::from_utf8_lossy(&piece)).show()?,
            false => output::write_raw(&piece)?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
