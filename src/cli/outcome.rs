//! How `run`, `send --follow` and `wait` end: the answer on stdout, the rest on stderr, and an
//! exit code.

use anyhow::Result;
use reqwest::Method;

use super::{
    ask,
    client::Client,
    output::{self, Closed, DIM, GREEN, PLAIN, Page, RED, YELLOW},
};
use crate::{
    api::{ChangedFiles, Task, TaskSummary, Wait},
    task::{Reason, ScriptState, Status, TaskId},
};

pub const EXIT_CODES: &str = "Exit codes:
  0    the task succeeded
  1    it failed, or this command did
  2    the arguments are wrong
  3    it was stopped from elsewhere
  4    it is waiting for an answer (`wait`)
  124  it is still at work (`wait --timeout`)
  130  Ctrl-C stopped it (143: SIGTERM did)";

pub fn exit_code(status: Status) -> u8 {
    match status {
        Status::Success | Status::Idle => 0,
        Status::Error => 1,
        Status::Stopped => 3,
        Status::Waiting => 4,
        Status::Queued | Status::Running => 124,
    }
}

/// Gets the task, across restarts of the daemon. `wait` gives the query for each attempt.
pub async fn fetch(client: &Client, id: TaskId, wait: impl Fn() -> Wait) -> Result<Task> {
    let get =
        async |client: &Client| client.json(client.task(Method::GET, id, "").query(&wait())).await;
    client.retry_across_restarts(get).await
}

/// The whole answer of a task that is done.
pub async fn answer(client: &Client, task: &Task) -> Result<String> {
    let TaskSummary { task_id, status, turn, final_turn, .. } = task.summary;
    if !status.is_done() || final_turn != Some(turn) {
        return Ok(String::new());
    } else if !task.summary.truncated.iter().any(|field| field == "final") {
        return Ok(task.answer.clone().unwrap_or_default());
    }
    let get = async |client: &Client| {
        client.bytes(client.task(Method::GET, task_id, "/final").query(&[("turn", turn)])).await
    };
    Ok(String::from_utf8_lossy(&client.retry_across_restarts(get).await?).into_owned())
}

pub fn print_answer(answer: &str) -> Result<()> {
    if answer.is_empty() { Ok(()) } else { ignore_closed_stdout(output::print(answer)) }
}

/// Ignores a closed stdout, as with `| head -1`, so that the exit code stays the task's.
pub fn ignore_closed_stdout(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

/// Says on stderr what went wrong with the task, if anything, and where its work is.
pub fn explain(task: &Task) -> Result<()> {
    let (summary, mut page) = (&task.summary, Page::stderr());
    let id = summary.task_id.short();
    match (summary.status, summary.reason) {
        (Status::Success | Status::Idle, _) => {}
        (Status::Error, reason) => {
            if !task.stderr_tail.trim().is_empty() {
                page.line(DIM, &task.stderr_tail);
            }
            let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
            page.add(RED, format!("task {id} failed{reason}"));
            match &summary.error {
                Some(error) => page.line(PLAIN, format!(": {}\n{}", error.message, error.hint)),
                None => page.line(PLAIN, ""),
            };
        }
        (Status::Stopped, Some(Reason::Shutdown)) => _ = page.line(YELLOW, shutdown_message(&id)),
        (Status::Stopped, _) => _ = page.line(YELLOW, format!("task {id} was stopped")),
        (Status::Waiting, _) => {
            summary
                .requests
                .iter()
                .for_each(|request| ask::describe_with_command(&mut page, &id, request));
        }
        (status @ (Status::Queued | Status::Running), _) => {
            let why =
                summary.queued_reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            page.line(YELLOW, format!("task {id} is still {status}{why}"));
        }
    }
    if summary.denied_count > 0 {
        let remedy = "--allow and --mode permit more";
        page.line(
            YELLOW,
            format!("{} of its requests were denied; {remedy}", summary.denied_count),
        );
    }
    if let Some(worktree) = summary.worktree.as_ref().filter(|_| summary.status.is_done()) {
        page.line(DIM, format!("worktree: {}", super::show::worktree(worktree)));
    }
    if let Some(check) = &summary.check {
        let style = if check.state == ScriptState::Passed { GREEN } else { YELLOW };
        page.line(style, format!("check: {}", super::show::check(check)));
    }
    page.show()
}

/// Says on stderr which files it has changed, and what to type next.
pub async fn show_work(client: &Client, task: &TaskSummary) -> Result<()> {
    const MOST_LISTED: usize = 20;
    if task.changes.is_none_or(|changes| changes.files_changed == 0) {
        return Ok(());
    }
    let (id, mut page) = (task.task_id.short(), Page::stderr());
    // The exit code stays the task's.
    if let Ok(ChangedFiles { files }) = client.json(client.task(Method::GET, &id, "/changes")).await
    {
        let (listed, rest) = files.split_at(files.len().min(MOST_LISTED));
        super::work::list(&mut page, listed);
        if !rest.is_empty() {
            page.line(DIM, format!("  and {} more", rest.len()));
        }
    }
    let next = match (exit_code(task.status), &task.worktree) {
        (0, Some(_)) => format!("subagentd merge {id}    (or first: subagentd diff {id})"),
        (0, None) => format!("subagentd diff {id}"),
        _ => format!("subagentd send {id} --follow 'go on'    (or first: subagentd diff {id})"),
    };
    if client.keeps_tasks() {
        page.line(PLAIN, format!("next: {next}"));
    }
    page.show()
}

pub fn shutdown_message(id: &str) -> String {
    format!("task {id} was stopped, as the daemon shut down")
}
