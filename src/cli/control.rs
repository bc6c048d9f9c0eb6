//! `subagentd answer`, `stop` and `rm`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use reqwest::Method;

use super::{Places, client::Client, output};
use crate::{
    api::{self, Respond, Task, task_id},
    task::{Decision, Request, RequestId, RequestKind, Scope, Span},
};

/// Answer a task's approval or question
#[derive(Debug, clap::Args)]
#[command(after_help = "`subagentd status ID` shows what is asked.

Examples:
  subagentd answer 0b6f6c allow --remember
  subagentd answer 0b6f6c allow --rule 'npm test' --scope project
  subagentd answer 0b6f6c --request 2 deny --note 'use the staging database'
  subagentd answer 0b6f6c 'the blue one'")]
pub struct Answer {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// `allow` or `deny` for an approval, any text for a question
    #[arg(required = true)]
    answer: Vec<String>,
    /// The request's number [default: the one that is open]
    #[arg(short, long, value_name = "N")]
    request: Option<RequestId>,
    /// Tell the agent this with a denial
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Allow the same command for the rest of the task
    #[arg(long)]
    remember: bool,
    /// Allow this prefix of commands, or this host, from now on
    #[arg(long, value_name = "PREFIX")]
    rule: Option<String>,
    /// For how long; without --rule, for the rules that the request suggests [default: task]
    #[arg(long)]
    scope: Option<Scope>,
    /// Who answers, for the task's events
    #[arg(long, env = "USER", value_name = "NAME")]
    actor: Option<String>,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

impl Answer {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::connect(places)?;
        let task: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
        let request = self.choose(&task)?;
        let text = self.answer.join(" ");
        let (decision, answer) = match (request.kind, &*text) {
            (RequestKind::Question | RequestKind::Unknown, _) => (None, Some(text.clone())),
            (RequestKind::Approval, "allow") => (Some(Decision::Allow), None),
            (RequestKind::Approval, "deny") => (Some(Decision::Deny), None),
            (RequestKind::Approval, _) => {
                bail!("the request is an approval; answer `allow` or `deny` (with --note TEXT)")
            }
        };
        let (note, remember, actor) = (self.note, Some(self.remember), self.actor);
        let (rule, scope) = (self.rule, self.scope);
        let route = format!("/requests/{}", request.request_id);
        let post = client.task(Method::POST, task.summary.task_id, &route);
        let after: Task = client
            .json(post.json(&Respond { decision, note, remember, rule, scope, answer, actor }))
            .await?;
        if self.json {
            output::print_json(&after)?;
        } else {
            output::print(format!("{text}: {}", request.summary))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn choose<'a>(&self, task: &'a Task) -> Result<&'a Request> {
        let (open, id) = (&task.summary.requests, &self.id);
        ensure!(!open.is_empty(), "task {id} is {} and asks nothing", task.summary.status);
        let see = format!("`subagentd status {id}` shows what is asked");
        match (self.request, &open[..]) {
            (None, [only]) => Ok(only),
            (None, _) => bail!("several requests are open, so name one with --request; {see}"),
            (Some(number), _) => {
                let found = open.iter().find(|request| request.request_id == number);
                found.with_context(|| format!("request {number} is not open; {see}"))
            }
        }
    }
}

/// Stop tasks and their children, and return once no process is left
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd stop 0b6f6c
  subagentd stop --grace 0 $(subagentd ls --status running,queued --quiet)")]
pub struct Stop {
    /// A task's id, or its first six or more characters
    #[arg(required = true, value_name = "ID", value_parser = task_id)]
    ids: Vec<String>,
    /// How long processes get between SIGTERM and SIGKILL [default: 5s]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Span>,
    /// Print each task as JSON
    #[arg(long)]
    json: bool,
}

impl Stop {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::connect(places)?;
        let stops = join_all(self.ids.iter().map(|id| stop(&client, id, self.grace))).await;
        report(stops, self.json, |task| task.summary.status.to_string())
    }
}

async fn stop(client: &Client, id: &str, grace: Option<Span>) -> Result<Task> {
    client.json(client.task(Method::POST, id, "/stop").json(&api::Stop { grace })).await
}

/// Delete finished tasks; a worktree's changes stay on its branch
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd rm 0b6f6c 91c2e7
  subagentd rm --force 0b6f6c")]
pub struct Remove {
    /// A task's id, or its first six or more characters
    #[arg(required = true, value_name = "ID", value_parser = task_id)]
    ids: Vec<String>,
    /// Stop it first if it has not finished
    #[arg(short, long)]
    force: bool,
    /// Print each task, as it last was, as JSON
    #[arg(long)]
    json: bool,
}

impl Remove {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let (client, mut removals) = (Client::for_task(places, &self.ids[0]).await?, Vec::new());
        for id in &self.ids {
            removals.push(self.remove(&client, id).await);
        }
        report(removals, self.json, |task| match &task.summary.worktree {
            // If the repository is gone, so is the branch: do not say that the work is on it.
            Some(tree)
                if tree.changes.is_some_and(|changes| changes.files_changed > 0)
                    && tree.repository.exists() =>
            {
                format!("deleted; its work is on the branch {}", tree.branch)
            }
            _ => "deleted".to_owned(),
        })
    }

    async fn remove(&self, client: &Client, id: &str) -> Result<Task> {
        let task: Task = if self.force {
            stop(client, id, None).await?
        } else {
            client.json(client.task(Method::GET, id, "")).await?
        };
        client.send(client.task(Method::DELETE, task.summary.task_id, "")).await.map(|_| task)
    }
}

/// Prints the result for every task, even if some of them failed.
fn report(results: Vec<Result<Task>>, json: bool, state: fn(&Task) -> String) -> Result<ExitCode> {
    let code =
        if results.iter().all(Result::is_ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    for result in results {
        match result {
            Ok(task) if json => output::print_json(&task)?,
            Ok(task) => {
                output::print(format!("{} {}", task.summary.task_id.short(), state(&task)))?
            }
            Err(error) => output::complain(&error),
        }
    }
    Ok(code)
}
