//! The arguments that several commands share, and the bodies that they become.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueHint;
use reqwest::{Method, RequestBuilder};

use super::{client::Client, expand};
use crate::{
    api::{Start, Task, Upload, Webhook},
    keeper,
    task::{Metadata, Mode, Span, TaskId},
};

/// Checks a task's id or its start, which then goes into a URL.
pub fn task_id(text: &str) -> Result<String, &'static str> {
    let remedy = "give a task's id, or its first six or more characters; `subagentd ls` lists them";
    TaskId::starting_with(text).map(|_| text.to_owned()).ok_or(remedy)
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// What the user says to an agent.
#[derive(Debug, clap::Args)]
pub struct Words {
    /// What to tell the agent. `-` stands for stdin, which is also read if nothing is given
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    /// Send this file along (repeatable)
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Repeating the command with the same key does not start or send again
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Words {
    pub fn text(&self) -> Result<String> {
        let read = || {
            io::read_to_string(io::stdin())
                .context("cannot read the prompt from stdin (send binary files with --attach)")
        };
        if self.words.is_empty() {
            ensure!(
                !io::stdin().is_terminal(),
                "no prompt is given; pass it as an argument, or on stdin"
            );
            return read();
        }
        let parts = self.words.split(|word| word == "-").map(|words| words.join(" "));
        let mut parts: Vec<_> = parts.collect();
        if parts.len() > 1 {
            parts.insert(1, read()?);
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n\n"))
    }

    pub fn attachments(&self) -> Result<Option<Vec<Upload>>> {
        let uploads: Result<Vec<_>> = self.attach.iter().map(|path| upload(path)).collect();
        uploads.map(unless_empty)
    }

    pub fn keyed(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.idempotency_key {
            Some(key) => request.header("idempotency-key", key),
            None => request,
        }
    }
}

fn upload(path: &Path) -> Result<Upload> {
    let bytes =
        std::fs::read(expand(path)).with_context(|| format!("cannot attach {}", path.display()))?;
    Ok(Upload {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        media_type: mime_guess::from_path(path).first_raw().map(str::to_owned),
        data: BASE64_STANDARD.encode(bytes),
    })
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

/// A new task.
#[derive(Debug, clap::Args)]
pub struct NewTask {
    #[command(flatten)]
    words: Words,
    /// The agent's name [default: the first coding CLI that is installed]
    #[arg(short, long)]
    agent: Option<String>,
    /// Where it works [default: the current directory]
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    cwd: Option<PathBuf>,
    /// Work in an empty directory that is deleted with the task
    #[arg(long, conflicts_with_all = ["cwd", "worktree"])]
    scratch: bool,
    /// Work in a new git worktree and branch
    #[arg(short, long)]
    worktree: bool,
    /// What it may do without asking [default: edit; full for `shell`]
    #[arg(short, long)]
    mode: Option<Mode>,
    /// Let this command run without asking (repeatable)
    #[arg(long, value_name = "COMMAND")]
    allow: Vec<String>,
    /// The model, by the CLI's name for it
    #[arg(long)]
    model: Option<String>,
    /// The limit for one turn, such as 90s, 10m or never [default: 2h]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// The limit for silence outside a tool call [default: 10m]
    #[arg(long, value_name = "DURATION")]
    stall_timeout: Option<Span>,
    /// When an unanswered request is denied [default: 30m; 0 for `run` with no terminal]
    #[arg(long, value_name = "DURATION")]
    request_timeout: Option<Span>,
    /// Keep the CLI warm for this long after a turn
    #[arg(long, value_name = "DURATION")]
    keep_alive: Option<Span>,
    /// POST requests and the outcome to this URL
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// Sign those with this [default: the home's webhook-secret]
    #[arg(long, value_name = "SECRET", env = "SUBAGENTD_WEBHOOK_SECRET", hide_env_values = true)]
    webhook_secret: Option<String>,
    /// POST progress too, at most this often
    #[arg(long, value_name = "DURATION", requires = "webhook")]
    webhook_progress: Option<Span>,
    /// The task that asks for this one [default: the one that this command runs inside]
    #[arg(long, value_name = "ID", value_parser = task_id)]
    parent: Option<String>,
    /// A note of your own, which `ls` can filter by (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    metadata: Vec<(String, String)>,
}

impl NewTask {
    /// Reads the prompt and the attachments.
    pub fn body(&self) -> Result<Start> {
        let metadata = self.metadata.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        let metadata: Metadata = metadata.collect();
        let (secret, progress) = (self.webhook_secret.clone(), self.webhook_progress);
        Ok(Start {
            attachments: self.words.attachments()?,
            prompt: self.words.text()?,
            agent: self.agent.clone(),
            cwd: (!self.scratch).then(|| self.directory()).transpose()?,
            mode: self.mode,
            allow: unless_empty(self.allow.clone()),
            model: self.model.clone(),
            timeout: self.timeout,
            stall_timeout: self.stall_timeout,
            request_timeout: self.request_timeout,
            keep_alive: self.keep_alive,
            worktree: self.worktree.then_some(true),
            webhook: self.webhook.clone().map(|url| Webhook { url, secret, progress }),
            parent: self.parent.clone(),
            metadata: (!metadata.is_empty()).then_some(metadata),
        })
    }

    pub async fn start(&self, client: &Client, mut body: Start) -> Result<Task> {
        if body.parent.is_none() {
            body.parent = enclosing_task(client).await.map(|id| id.to_string());
        }
        client.json(self.words.keyed(client.request(Method::POST, "/v1/tasks").json(&body))).await
    }

    fn directory(&self) -> Result<String> {
        let path = std::path::absolute(self.cwd.as_deref().map_or_else(|| ".".into(), expand))
            .context("cannot find the directory to work in (name one with --cwd)")?;
        let text = path.to_str().map(str::to_owned);
        text.with_context(|| format!("{} is not UTF-8; work elsewhere with --cwd", path.display()))
    }
}

/// The task that we run inside, if it is one of this daemon's.
async fn enclosing_task(client: &Client) -> Option<TaskId> {
    let id = keeper::enclosing_task(std::process::id())?.read_record().ok()?.task_id;
    client.send(client.task(Method::GET, id, "")).await.ok().map(|_| id)
}
