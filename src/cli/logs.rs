//! `subagentd logs` and `diff`: what a task has written.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, Result};
use reqwest::{Method, Response};

use super::{
    Places,
    client::Client,
    events::Events,
    output::{self, BOLD, CYAN, GREEN, PLAIN, Page, RED},
};
use crate::{
    api::{Task, task_id},
    task::Transcript,
};

/// Print what a task has said and run
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd logs -f 0b6f6c
  subagentd logs 0b6f6c --json | jq 'select(.type == \"tool_call\")'")]
pub struct Logs {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// Go on until the task has finished
    #[arg(short, long)]
    follow: bool,
    /// Print what the CLI wrote to its stderr instead
    #[arg(long, conflicts_with_all = ["follow", "json"])]
    stderr: bool,
    /// Print the events, one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Logs {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        if self.stderr {
            let log = client.send(client.task(Method::GET, &self.id, "/files/stderr.log")).await?;
            each_line(log, |page, line| _ = page.add(PLAIN, line)).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let Task { summary, .. } = client.json(client.task(Method::GET, &self.id, "")).await?;
        let last = if self.follow { u64::MAX } else { summary.seq };
        let mut events = Events::after(&client, summary.task_id, 0);
        let (mut transcript, mut page, mut mid_line) =
            (Transcript::default(), Page::stdout(), false);
        while events.seq < last {
            let (batch, mut text) = (events.next().await?, String::new());
            if batch.is_empty() {
                break;
            }
            for (event, json) in batch {
                if self.json {
                    text.extend([&output::safe_json(&json), "\n"]);
                } else {
                    transcript.push(&event, &mut text);
                }
            }
            mid_line = text.chars().next_back().map_or(mid_line, |last| last != '\n');
            page.add(PLAIN, text).show()?;
        }
        page.add(PLAIN, if mid_line { "\n" } else { "" }).show().map(|()| ExitCode::SUCCESS)
    }
}

/// Print a task's changes, as a patch that `git apply` takes
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  subagentd diff 0b6f6c
  subagentd diff 0b6f6c | git apply")]
pub struct Diff {
    /// The task's id, or its first six or more characters
    #[arg(value_parser = task_id)]
    id: String,
    /// Only this file, as `subagentd changes` names it
    #[arg(long)]
    path: Option<String>,
}

impl Diff {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let client = Client::for_task(places, &self.id).await?;
        let mut patch = client
            .send(client.task(Method::GET, &self.id, "/diff").query(&[("path", &self.path)]))
            .await?;
        if !io::stdout().is_terminal() {
            while let Some(piece) = patch.chunk().await.context(TRUNCATED)? {
                output::write_raw(&piece)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let mut in_hunk = false;
        let paint = |page: &mut Page, line: &str| {
            in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff "));
            let style = match line.chars().next() {
                _ if !in_hunk => BOLD,
                Some('@') => CYAN,
                Some('+') => GREEN,
                Some('-') => RED,
                _ => PLAIN,
            };
            page.line(style, output::escaped(line));
        };
        each_line(patch, paint).await.map(|()| ExitCode::SUCCESS)
    }
}

const TRUNCATED: &str = "the daemon's reply was cut short";

/// Prints a reply line by line. `add` formats each line.
async fn each_line(mut reply: Response, mut add: impl FnMut(&mut Page, &str)) -> Result<()> {
    let (mut page, mut held) = (Page::stdout(), Vec::new());
    let mut show = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes).split_inclusive('\n').for_each(|line| add(&mut page, line));
        page.show()
    };
    while let Some(piece) = reply.chunk().await.context(TRUNCATED)? {
        let (lines, rest) = piece.split_at(memchr::memrchr(b'\n', &piece).map_or(0, |end| end + 1));
        if !lines.is_empty() {
            held.extend_from_slice(lines);
            show(&std::mem::take(&mut held))?;
        }
        held.extend_from_slice(rest);
    }
    show(&held)
}
