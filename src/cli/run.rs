//! `subagentd run`, `start`, `send` and `wait`: giving an agent work, and getting its answer.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use reqwest::Method;

use super::{
    Places,
    client::Client,
    follow::{Follower, Format},
    options::{NewTask, Words},
    outcome::{self, EXIT_CODES},
    output::{self, DIM},
    temporary::Temporary,
};
use crate::{
    api::{self, FollowUp, Sent, Task, Until, task_id},
    task::{Delivery, Span, When},
};

/// Short enough that no proxy gives up on a held reply.
const LONGEST_HOLD: Duration = Duration::from_secs(25);

const RUN_HELP: &str = "Progress goes to stderr and the answer to stdout. Approvals are asked at a terminal, and denied
without one. Ctrl-C stops the task. If no daemon is running, one is started for the command.

Examples:
  subagentd run 'fix the failing test'
  subagentd run -a codex --worktree --allow 'cargo test' 'split up parser.rs'
  git diff | subagentd run -m read-only 'review this change' - > review.md
  subagentd run -a shell 'echo hello'";

/// Give an agent a task, watch it, and print its answer
#[derive(Debug, clap::Args)]
#[command(after_help = format!("{RUN_HELP}\n\n{EXIT_CODES}"))]
pub struct Run {
    #[command(flatten)]
    task: NewTask,
    #[command(flatten)]
    format: Format,
}

impl Run {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let body = self.task.body()?;
        if let Some(client) = Client::find(places)? {
            return self.run_on(&client, body).await;
        }
        if is_for_merging(places, &body)? {
            return self.run_on(&Client::on_demand(places).await?, body).await;
        }
        ensure!(
            self.task.conversation.is_none(),
            "a conversation needs a daemon that keeps it; start one with `subagentd serve`"
        );
        let (mut daemon, client) = Temporary::start(places).await?;
        let outcome = tokio::select! {
            outcome = self.run_on(&client, body) => outcome,
            Err(error) = daemon.keep_running() => return Err(error),
        };
        let ended = daemon.end().await;
        if ended.is_ok() && outcome.as_ref().is_ok_and(|code| *code == ExitCode::FAILURE) {
            output::tell(
                DIM,
                "the task is not kept; to resume one, have `subagentd serve` running",
            );
        }
        outcome.and_then(|code| ended.map(|()| code))
    }

    async fn run_on(&self, client: &Client, mut body: api::Start) -> Result<ExitCode> {
        let follower = Follower::new(self.format)?;
        if !follower.can_ask() {
            body.request_timeout.get_or_insert(Span::ZERO);
        }
        let (task, seq) = self.task.start(client, body).await?;
        follower.follow(client, &task.summary, seq).await
    }
}

/// Whether it gets a worktree in a project, and so must be kept.
fn is_for_merging(places: &Places, start: &api::Start) -> Result<bool> {
    let config = places.config()?;
    let around =
        || Some(config.project_around(&std::fs::canonicalize(start.cwd.as_ref()?).ok()?)?.1);
    let project = start.project.as_ref().map_or_else(around, |name| config.projects.get(name));
    Ok(project.is_some_and(|project| start.worktree.or(project.worktree) == Some(true)))
}

/// Start a task in the background, and print its id
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  id=$(subagentd start --worktree 'add a --verbose flag')
  subagentd wait $id && subagentd diff $id | git -C \"$(git rev-parse --show-toplevel)\" apply")]
pub struct Start {
    #[command(flatten)]
    task: NewTask,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

impl Start {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let (task, _) = self.task.start(&Client::connect(places)?, self.task.body()?).await?;
        if self.json {
            output::print_json(&task)?;
        } else {
            task.summary.warnings.iter().for_each(output::warn);
            output::print(task.summary.task_id.to_string())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Send a task a message; a finished task goes on with its context
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd send 0b6f6c 'also update the changelog'
  subagentd send 0b6f6c --when interrupt --follow 'use the other library'")]
pub struct Send {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    #[command(flatten)]
    words: Words,
    /// What it does while a turn runs
    #[arg(long, value_enum, default_value_t)]
    when: When,
    /// Watch the task and print its answer, as `run` does
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

impl Send {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let (attachments, message) = (self.words.attachments()?, self.words.text()?);
        let body = FollowUp { message, when: Some(self.when), attachments };
        let send = self.words.keyed(client.task(Method::POST, &self.id, "/send").json(&body));
        if self.follow {
            let follower = Follower::new(self.format)?;
            let before: Task = client.json(client.task(Method::GET, &self.id, "")).await?;
            let Sent { task, .. } = client.json(send).await?;
            return follower.follow(&client, &task.summary, before.summary.seq).await;
        }
        let sent: Sent = client.json(send).await?;
        if self.format.json {
            return output::print_json(&sent).map(|()| ExitCode::SUCCESS);
        }
        let meaning = match sent.delivery {
            Delivery::Steered => "it joins the running turn",
            Delivery::Queued => "it becomes the next turn",
            Delivery::Answered => "it answers a question, or denies an approval",
            Delivery::Resumed | Delivery::Started | Delivery::Unknown => "the task goes on",
        };
        output::print(format!("{}: {meaning}", sent.delivery)).map(|()| ExitCode::SUCCESS)
    }
}

const WAIT_HELP: &str =
    "With several tasks, the exit code is that of the first that did not succeed.

Examples:
  subagentd wait 0b6f6c > answer.md
  subagentd wait --until done --timeout 10m 0b6f6c 91c2e7";

/// Wait until tasks are done or need an answer, and print their answers
#[derive(Debug, clap::Args)]
#[command(after_help = format!("{WAIT_HELP}\n\n{EXIT_CODES}"))]
pub struct Wait {
    /// A task's id, or its first six or more characters
    #[arg(required = true, value_name = "ID", value_parser = task_id)]
    ids: Vec<String>,
    /// With `done`, go on waiting while someone else answers its requests
    #[arg(long, value_parser = ["done"])]
    until: Option<String>,
    /// Give up after this long; the tasks go on
    #[arg(long, value_name = "DURATION", default_value = "never")]
    timeout: Span,
    /// Print each task as JSON
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let (client, began) = (Client::for_task(places, &self.ids[0]).await?, Instant::now());
        let mut tasks = Vec::<Task>::new();
        for id in &self.ids {
            tasks.push(client.json(client.task(Method::GET, id, "")).await?);
        }
        let left =
            || self.timeout.duration().unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
        let until = self.until.as_ref().map(|_| Until::Done);
        let hold = || {
            let seconds = left().min(LONGEST_HOLD).as_secs_f64();
            api::Wait { wait: seconds.to_string().parse().ok(), until, ..api::Wait::default() }
        };
        let mut code = 0;
        for id in tasks.iter().map(|task| task.summary.task_id) {
            let task = loop {
                let task = outcome::fetch(&client, id, hold).await?;
                let status = task.summary.status;
                if status.is_done()
                    || (status.needs_caller() && until.is_none())
                    || left().is_zero()
                {
                    break task;
                }
            };
            if self.json {
                outcome::ignore_closed_stdout(output::print_json(&task))?;
            } else {
                if tasks.len() > 1 {
                    output::tell(DIM, format!("task {}: {}", id.short(), task.summary.title));
                }
                outcome::print_answer(&outcome::answer(&client, &task).await?)?;
                outcome::explain(&task)?;
            }
            if code == 0 {
                code = outcome::exit_code(task.summary.status);
            }
        }
        Ok(code.into())
    }
}
