//! `subagentd status` and `ls`: tasks, for people.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use comfy_table::{Table, presets};
use reqwest::Method;

use super::{
    Places, ask,
    client::Client,
    options::key_value,
    output::{self, BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, Style, YELLOW},
};
use crate::{
    api::{Filter, Task, TaskPage, TaskSummary, Wait, task_id},
    task::{self, Span, Usage, Worktree, text},
};

/// Show a task: its state, what it asks, and its answer or latest output
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd status 0b6f6c
  subagentd status 0b6f6c --json | jq -r .status")]
pub struct Status {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// First wait, for at most this long, until it is done or needs an answer
    #[arg(long, value_name = "DURATION")]
    wait: Option<Span>,
    /// Print the task as JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let wait = Wait { wait: self.wait, ..Wait::default() };
        let task: Task = client.json(client.task(Method::GET, &self.id, "").query(&wait)).await?;
        if self.json { output::print_json(&task) } else { describe(&task).show() }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(task: &Task) -> Page {
    let (it, mut page) = (&task.summary, Page::stdout());
    let mut field = |name: &str, style, value: Option<String>| {
        if let Some(value) = value {
            let value = text::plain(&value).replace('\n', &format!("\n{:10}", ""));
            page.add(DIM, format!("{name:10}")).line(style, value);
        }
    };
    let reason = it.reason.map_or(String::new(), |reason| format!(" ({reason})"));
    field("task", BOLD, Some(it.task_id.to_string()));
    field("title", PLAIN, Some(it.title.clone()));
    field("status", style_of(it.status), Some(format!("{}{reason}", it.status)));
    field("activity", PLAIN, it.activity.clone().filter(|_| it.queued_reason.is_none()));
    field("queued", PLAIN, it.queued_reason.clone());
    field("error", RED, it.error.as_ref().map(|error| error.message.clone()));
    field("hint", PLAIN, it.error.as_ref().map(|error| error.hint.clone()));
    field("agent", PLAIN, Some(agent(it)));
    field("fallback", PLAIN, (!it.fallback.is_empty()).then(|| it.fallback.join(", ")));
    field("race", PLAIN, it.race.map(|race| race.to_string()));
    field("node", PLAIN, it.node.clone());
    field("session", PLAIN, it.session_id.clone());
    field("directory", PLAIN, Some(it.cwd.display().to_string()));
    field("worktree", PLAIN, it.worktree.as_deref().map(worktree));
    field("changes", PLAIN, it.changes.filter(|_| it.worktree.is_none()).map(changes));
    field("check", PLAIN, it.check.as_deref().map(check));
    field(
        "merged",
        PLAIN,
        it.merged.as_ref().map(|it| format!("into {} as {:.12}", it.into, it.commit)),
    );
    task.artifacts.iter().for_each(|it| field("artifact", PLAIN, Some(it.name.clone())));
    field("parent", PLAIN, it.parent.map(|parent| parent.to_string()));
    field("created", PLAIN, Some(format!("{} ago", short_age(it.created_at.age()))));
    field("turn", PLAIN, (it.turn > 1).then(|| it.turn.to_string()));
    field("usage", PLAIN, usage(it.usage + it.turn_usage));
    field("budget", PLAIN, (!it.budget.is_empty()).then(|| it.budget.to_string()));
    field("denied", YELLOW, (it.denied_count > 0).then(|| it.denied_count.to_string()));
    let metadata = (it.metadata != Default::default()).then(|| it.metadata.as_json().to_owned());
    field("metadata", PLAIN, metadata);
    it.warnings.iter().for_each(|warning| field("warning", YELLOW, Some(warning.clone())));

    let answer = task.answer.as_deref().filter(|answer| it.status.is_done() && !answer.is_empty());
    let (name, body) =
        answer.map_or(("stdout_tail", &*task.stdout_tail), |answer| ("final", answer));
    if !body.trim().is_empty() {
        page.line(PLAIN, "").line(PLAIN, body);
    }
    let id = it.task_id.short();
    if it.truncated.iter().any(|field| field == name) {
        page.line(DIM, format!("(cut short; `subagentd logs {id}` shows all)"));
    }
    if it.status == task::Status::Error && !task.stderr_tail.trim().is_empty() {
        page.line(DIM, "\nstderr:").line(PLAIN, &task.stderr_tail);
    }
    it.requests
        .iter()
        .for_each(|request| ask::describe_with_command(page.line(PLAIN, ""), &id, request));
    page
}

pub fn agent(task: &TaskSummary) -> String {
    let chosen = [("model", &task.model), ("effort", &task.effort)].into_iter();
    let chosen = chosen.filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?)));
    let confined = if task.sandboxed { ", sandboxed" } else { "" };
    format!("{}, mode {}{confined}{}", task.agent, task.mode, chosen.collect::<String>())
}

pub fn worktree(worktree: &Worktree) -> String {
    match worktree.changes {
        None => format!("branch {}", worktree.branch),
        Some(it) if it.files_changed == 0 => "no changes".to_owned(),
        Some(it) => format!("branch {}, {}", worktree.branch, changes(it)),
    }
}

fn changes(task::Changes { files_changed, insertions, deletions, .. }: task::Changes) -> String {
    let plural = if files_changed == 1 { "" } else { "s" };
    format!("{files_changed} file{plural} changed, +{insertions} -{deletions}")
}

pub fn check(task::CheckReport { state, runs, output }: &task::CheckReport) -> String {
    match state {
        task::ScriptState::Skipped => format!("skipped, as {output}"),
        task::ScriptState::Passed | task::ScriptState::Failed if *runs > 1 => {
            format!("{state} (it has run {runs} times in this task)")
        }
        _ => state.to_string(),
    }
}

fn usage(usage: Usage) -> Option<String> {
    let figures = [
        usage.input_tokens.map(|tokens| format!("{tokens} tokens in")),
        usage.output_tokens.map(|tokens| format!("{tokens} out")),
        usage.cost_usd.map(|cost| dollars(cost, usage.cost_estimated)),
    ];
    figures.into_iter().flatten().reduce(|all, next| format!("{all}, {next}"))
}

pub fn dollars(cost: f64, is_estimate: bool) -> String {
    let decimals = if cost > 0.0 && cost < 1.0 { 4 } else { 2 };
    format!("{}${cost:.decimals$}", if is_estimate { "~" } else { "" })
}

fn style_of(status: task::Status) -> Style {
    use task::Status::{Error, Idle, Queued, Running, Stopped, Success, Waiting};
    match status {
        Queued | Stopped => DIM,
        Running => CYAN,
        Waiting => YELLOW,
        Idle | Success => GREEN,
        Error => RED,
    }
}

pub fn short_age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// List tasks, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd ls --status running,waiting
  subagentd ls --all --agent codex --json | jq '[.tasks[].usage.output_tokens] | add'")]
pub struct List {
    /// Only these statuses
    #[arg(short, long, value_delimiter = ',',
        value_parser = ["queued", "running", "waiting", "idle", "success", "error", "stopped"])]
    status: Vec<String>,
    /// Only this agent's
    #[arg(short, long)]
    agent: Option<String>,
    /// Only those on this machine of a cluster
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only the children of this task
    #[arg(long, value_name = "ID", value_parser = task_id)]
    parent: Option<String>,
    /// Only this conversation's
    #[arg(long, value_name = "KEY")]
    conversation: Option<String>,
    /// Only those with this note (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    metadata: Vec<(String, String)>,
    /// How many to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let found = self.fetch(&Client::for_task(places, "").await?).await?;
        if self.json {
            return output::print_json(&found).map(|()| ExitCode::SUCCESS);
        } else if self.quiet {
            found.tasks.iter().try_for_each(|task| output::print(task.task_id.to_string()))?;
        } else if found.tasks.is_empty() {
            output::tell(DIM, "no tasks");
        } else {
            table(&found.tasks).show()?;
        }
        if found.cursor.is_some() {
            output::tell(DIM, "there are more; --all lists them");
        }
        for damaged in &found.damaged {
            output::warn(format!("task {} cannot be read: {}", damaged.task_id, damaged.problem));
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn fetch(&self, client: &Client) -> Result<TaskPage> {
        let metadata = self.metadata.iter().map(|(key, value)| (format!("metadata.{key}"), value));
        let metadata: Vec<_> = metadata.collect();
        let wanted = if self.all { usize::MAX } else { self.limit };
        let mut filter = Filter {
            status: Some(self.status.join(",")),
            agent: self.agent.clone(),
            conversation: self.conversation.clone(),
            parent: self.parent.clone(),
            node: self.node.clone(),
            ..Filter::default()
        };
        let mut tasks = Vec::new();
        loop {
            filter.limit = Some(wanted - tasks.len());
            let request = client.request(Method::GET, "/v1/tasks").query(&filter).query(&metadata);
            let mut page: TaskPage = client.json(request).await?;
            tasks.append(&mut page.tasks);
            if page.cursor.is_none() || tasks.len() >= wanted {
                return Ok(TaskPage { tasks, ..page });
            }
            filter.cursor = page.cursor;
        }
    }
}

pub fn lay_out<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| text::one_line(&cell, 100).replace('\t', " ")));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn plain_table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Page {
    let (table, mut page) = (lay_out(header, rows), Page::stdout());
    for (number, line) in table.lines().enumerate() {
        page.line(if number == 0 { BOLD } else { PLAIN }, line);
    }
    page
}

fn table(tasks: &[TaskSummary]) -> Page {
    let rows = tasks.iter().map(|task| {
        let (status, age) = (task.status.to_string(), short_age(task.created_at.age()));
        [task.task_id.short(), status, text::one_line(&task.agent, 40), age, task.title.clone()]
    });
    let table = if tasks.iter().any(|task| task.node.is_some()) {
        let rows = rows.zip(tasks).map(|([id, status, agent, age, title], task)| {
            let away = if task.last_seen.is_some() { " (away)" } else { "" };
            [id, status, agent, task.node.clone().unwrap_or_default() + away, age, title]
        });
        lay_out(["ID", "STATUS", "AGENT", "NODE", "AGE", "TITLE"], rows)
    } else {
        lay_out(["ID", "STATUS", "AGENT", "AGE", "TITLE"], rows)
    };
    let mut page = Page::stdout();
    let mut lines = table.lines();
    page.line(BOLD, lines.next().unwrap_or_default());
    for (line, task) in lines.zip(tasks) {
        let status = task.status.to_string();
        let (id, rest) = line.split_once(&status).unwrap_or((line, ""));
        page.add(PLAIN, id).add(style_of(task.status), status).line(PLAIN, rest);
    }
    page
}
