//! `subagentd set` and `conversation`: changing a task, and the key that leads to it.

use std::process::ExitCode;

use anyhow::Result;
use reqwest::Method;

use super::{Places, client::Client, output, show};
use crate::api::{Patch, PointAt, Task, task_id};

/// Change a task's agent, model, rights or budget
#[derive(Debug, clap::Args)]
#[command(after_help = "A bare --allow or --allow-tool empties that list.

Examples:
  subagentd set 0b6f6c --mode full
  subagentd set 0b6f6c --budget 10
  subagentd set 0b6f6c --agent codex --effort high && subagentd send 0b6f6c 'go on'")]
pub struct Set {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    #[command(flatten)]
    patch: Patch,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

impl Set {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let task: Task =
            client.json(client.task(Method::PATCH, &self.id, "").json(&self.patch)).await?;
        if self.json {
            output::print_json(&task)
        } else {
            let budget = Some(task.summary.budget).filter(|budget| !budget.is_empty());
            let budget = budget.map(|budget| format!("; budget {budget}")).unwrap_or_default();
            output::print(show::agent(&task.summary) + &budget)
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Print the id of a conversation's task, point its key at another, or end it
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd run --conversation docs 'outline the guide'
  subagentd logs $(subagentd conversation docs)
  subagentd conversation docs 0b6f6c
  subagentd conversation docs --end")]
pub struct Conversation {
    /// Your name for it
    key: String,
    /// The task that it is to lead to
    #[arg(value_name = "ID", value_parser = task_id)]
    task_id: Option<String>,
    /// Stop its task and forget the key; the task is kept
    #[arg(long, conflicts_with_all = ["task_id", "json"])]
    end: bool,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

impl Conversation {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::connect(places)?;
        let route = |method| client.route(method, &["conversations", &self.key]);
        let task: Task = match self.task_id {
            Some(task_id) => client.json(route(Method::PUT)?.json(&PointAt { task_id })).await?,
            None if self.end => {
                return client.send(route(Method::DELETE)?).await.map(|_| ExitCode::SUCCESS);
            }
            None => client.json(route(Method::GET)?).await?,
        };
        let id = task.summary.task_id.to_string();
        if self.json { output::print_json(&task) } else { output::print(id) }?;
        Ok(ExitCode::SUCCESS)
    }
}
