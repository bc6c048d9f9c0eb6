//! The arguments that several commands share, and the bodies that they become.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, RequestBuilder};

use super::{client::Client, expand};
use crate::{
    api::{Start, Task, Upload, Webhook},
    keeper,
    task::{Span, TaskId},
};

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
        uploads.map(|uploads| (!uploads.is_empty()).then_some(uploads))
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

/// A new task.
#[derive(Debug, clap::Args)]
pub struct NewTask {
    #[command(flatten)]
    words: Words,
    #[command(flatten)]
    options: Start,
    /// Work in an empty directory that is deleted with the task
    #[arg(long, conflicts_with_all = ["cwd", "worktree"])]
    scratch: bool,
    /// POST requests and the outcome to this URL
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// Sign those with this [default: the home's webhook-secret]
    #[arg(long, value_name = "SECRET", env = "SUBAGENTD_WEBHOOK_SECRET", hide_env_values = true)]
    webhook_secret: Option<String>,
    /// POST progress too, at most this often
    #[arg(long, value_name = "DURATION", requires = "webhook")]
    webhook_progress: Option<Span>,
    /// A note of your own, which `ls` can filter by (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    metadata: Vec<(String, String)>,
}

impl NewTask {
    /// Reads the prompt and the attachments.
    pub fn body(&self) -> Result<Start> {
        let metadata = self.metadata.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        let metadata: serde_json::Map<_, _> = metadata.collect();
        let (secret, progress) = (self.webhook_secret.clone(), self.webhook_progress);
        Ok(Start {
            attachments: self.words.attachments()?,
            prompt: self.words.text()?,
            cwd: (!self.scratch).then(|| self.directory()).transpose()?,
            webhook: self.webhook.clone().map(|url| Webhook { url, secret, progress }),
            metadata: (!metadata.is_empty()).then(|| metadata.into()),
            ..self.options.clone()
        })
    }

    pub async fn start(&self, client: &Client, mut body: Start) -> Result<Task> {
        if body.parent.is_none() {
            body.parent = enclosing_task(client).await.map(|id| id.to_string());
        }
        client.json(self.words.keyed(client.request(Method::POST, "/v1/tasks").json(&body))).await
    }

    fn directory(&self) -> Result<String> {
        let path =
            std::path::absolute(expand(Path::new(self.options.cwd.as_deref().unwrap_or("."))))
                .context("cannot find the directory to work in (name one with --cwd)")?;
        let text = path.to_str().map(str::to_owned);
        text.with_context(|| format!("{} is not UTF-8; work elsewhere with --cwd", path.display()))
    }
}

/// The task that we run inside, if it is one of this daemon's.
async fn enclosing_task(client: &Client) -> Option<TaskId> {
    let id = keeper::enclosing_task(std::process::id())?.read_record().ok()?.id();
    client.send(client.task(Method::GET, id, "")).await.ok().map(|_| id)
}
