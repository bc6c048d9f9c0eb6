//! The arguments that several commands share, and the bodies that they become.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, RequestBuilder};

use super::{
    client::Client,
    expand,
    inputs::{read_json, read_servers, variable},
};
use crate::{
    api::{Grant, Race, Say, Start, StartRace, Task, TaskSummary, Upload, Webhook},
    keeper,
    task::{Adoption, Check, CheckOption, Span, TaskId},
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
    #[arg(long, conflicts_with_all = ["cwd", "project", "worktree"])]
    scratch: bool,
    /// How often a failed check goes back to the agent [default: 2]
    #[arg(long, value_name = "N", requires = "check")]
    check_retries: Option<u32>,
    /// The limit for one run of the check [default: 15m]
    #[arg(long, value_name = "DURATION", requires = "check")]
    check_timeout: Option<Span>,
    /// A change to these files fails the check (repeatable)
    #[arg(long, value_name = "PATTERN", requires = "check")]
    protect: Vec<String>,
    /// Send to the task of this conversation, or start it under this key
    #[arg(long, value_name = "KEY")]
    pub conversation: Option<String>,
    /// Go on in this session of the CLI's own; `subagentd sessions` lists them
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Go on in a copy of that session
    #[arg(long, requires = "session")]
    fork: bool,
    /// The answer must be JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// A variable for the CLI (repeatable). A bare NAME passes your own on, which keeps a secret
    /// off the command line
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// More MCP servers, from a file such as .mcp.json
    #[arg(long, value_name = "FILE")]
    mcp_servers: Option<PathBuf>,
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
    /// For one task, where any further agents of `-a` are its fallback.
    pub fn body(&self) -> Result<Start> {
        let mut start = self.options()?;
        if let Some([first, others @ ..]) = start.agent.as_deref().map(names).as_deref() {
            start.agent = Some(first.clone());
            if !others.is_empty() {
                start.fallback.get_or_insert_default().splice(..0, others.iter().cloned());
            }
        }
        Ok(start)
    }

    /// Reads the prompt and the attachments.
    pub fn options(&self) -> Result<Start> {
        let metadata = self.metadata.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        let metadata: serde_json::Map<_, _> = metadata.collect();
        let (secret, progress) = (self.webhook_secret.clone(), self.webhook_progress);
        let Start { cwd, add_dirs, project, .. } = &self.options;
        let has_cwd = !self.scratch && (cwd.is_some() || project.is_none());
        let env: BTreeMap<_, _> = self.env.iter().map(|it| variable(it)).collect::<Result<_>>()?;
        let add_dirs = add_dirs.as_ref().map(|dirs| dirs.iter().map(|dir| absolute(dir)).collect());
        let check = self.options.check.clone().and_then(CheckOption::into_check).map(|it| Check {
            retries: self.check_retries.unwrap_or(it.retries),
            timeout: self.check_timeout.unwrap_or(it.timeout),
            protect: self.protect.clone(),
            ..it
        });
        Ok(Start {
            check: check.map(CheckOption::Whole).or(self.options.check.clone()),
            add_dirs: add_dirs.transpose()?,
            fallback: self.options.fallback.as_ref().map(|all| names(&all.join(","))),
            session: self.session.clone().map(|id| Adoption { id, fork: self.fork }),
            output_schema: self.output_schema.as_deref().map(read_json).transpose()?,
            env: (!env.is_empty()).then_some(env),
            mcp_servers: self.mcp_servers.as_deref().map(read_servers).transpose()?,
            attachments: self.words.attachments()?,
            prompt: self.words.text()?,
            cwd: has_cwd.then(|| absolute(cwd.as_deref().unwrap_or("."))).transpose()?,
            webhook: self.webhook.clone().map(|url| Webhook { url, secret, progress }),
            metadata: (!metadata.is_empty()).then(|| metadata.into()),
            ..self.options.clone()
        })
    }

    /// Returns the task, and the last of its events that came before this message.
    pub async fn start(&self, client: &Client, mut body: Start) -> Result<(Task, u64)> {
        let earlier = self.conversations_task(client).await?;
        if earlier.is_some() {
            // Only a directory that was named must agree with the conversation's.
            body.cwd.take_if(|_| self.options.cwd.is_none());
            body.request_timeout = self.options.request_timeout;
        } else if body.parent.is_none() {
            body.parent = enclosing_task(client).await.map(|id| id.to_string());
        }
        let request = match &self.conversation {
            Some(key) => {
                let say = client.route(Method::POST, &["conversations", key, "messages"])?;
                say.json(&Say::from(body))
            }
            None => client.request(Method::POST, "/v1/tasks").json(&body),
        };
        let task: Task = client.json(self.words.keyed(request)).await?;
        let earlier = earlier.filter(|earlier| earlier.task_id == task.summary.task_id);
        Ok((task, earlier.map_or(0, |earlier| earlier.seq)))
    }

    pub async fn start_race(&self, client: &Client, mut body: StartRace) -> Result<Race> {
        if body.parent.is_none() {
            body.parent = enclosing_task(client).await.map(|id| id.to_string());
        }
        client.json(self.words.keyed(client.request(Method::POST, "/v1/races").json(&body))).await
    }

    async fn conversations_task(&self, client: &Client) -> Result<Option<TaskSummary>> {
        let Some(key) = &self.conversation else { return Ok(None) };
        let request = client.route(Method::GET, &["conversations", key])?;
        // Whatever else is wrong, the message itself will be told.
        let Ok(task) = client.json::<TaskSummary>(request).await else { return Ok(None) };
        // The main token is shown another's conversation if it has none of that name.
        let own: Grant = client.json(client.request(Method::GET, "/v1/token")).await?;
        Ok(Some(task).filter(|task| task.owner == own.name))
    }
}

/// The names in a list such as `claude, codex`.
pub fn names(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

pub fn absolute(dir: &str) -> Result<String> {
    let path = std::path::absolute(expand(Path::new(dir)))
        .context("cannot find the directory to work in (name one with --cwd)")?;
    let text = path.to_str().map(str::to_owned);
    text.with_context(|| format!("{} is not UTF-8; work elsewhere with --cwd", path.display()))
}

/// The task that we run inside, if it is one of this daemon's.
async fn enclosing_task(client: &Client) -> Option<TaskId> {
    let id = keeper::enclosing_task(std::process::id())?.read_record().ok()?.id();
    client.send(client.task(Method::GET, id, "")).await.ok().map(|_| id)
}
