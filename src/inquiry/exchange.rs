//! One short run of a CLI: it is started as for a task, asked a few things, and ended.

use std::{
    io,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use fs_err as fs;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take},
    process::{ChildStderr, ChildStdin, ChildStdout},
};

use crate::{
    driver::{self, Action, Invocation, Prompt, Setup, json::Lenient},
    os,
    profile::Profile,
    store,
    task::{Failure, Mode, Protocol, Reason, text},
};

/// For a profile with no `start_timeout`.
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_OUTPUT_BYTES: u64 = 32 * 1024 * 1024;
const MOST_PAGES: usize = 20;
const STDERR_BYTES: usize = 1000;
/// ACP's code for "log in first".
const AUTH_REQUIRED: i64 = -32000;

#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// As for a task, with these arguments after the driver's.
    Protocol(&'a [&'a str]),
    /// With only these arguments, for what it then prints.
    Printing(&'a [String]),
}

pub struct Exchange<'a> {
    pub profile: &'a Profile,
    pub cwd: &'a Path,
    /// The result of the request that opens the protocol.
    pub greeting: Value,
    stdin: ChildStdin,
    stdout: BufReader<Take<ChildStdout>>,
    last_id: u64,
}

impl<'a> Exchange<'a> {
    /// When this returns or is dropped, the CLI is ended.
    pub async fn run<T>(
        profile: &'a Profile,
        cwd: &'a Path,
        start: Start<'_>,
        ask: impl AsyncFnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let scratch =
            tempfile::Builder::new().prefix("subagentd-").tempdir().map_err(not_started)?;
        let (invocation, opening) = opening(profile, cwd, scratch.path())?;
        write_files(&invocation, scratch.path()).map_err(not_started)?;
        let command = command(profile, cwd, start, &invocation)?;
        let mut child = tokio::process::Command::from(command).spawn().map_err(not_started)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(not_started(io::ErrorKind::BrokenPipe.into()));
        };
        let stdout = BufReader::new(stdout.take(MOST_OUTPUT_BYTES));
        let mut exchange =
            Self { profile, cwd, greeting: Value::Null, stdin, stdout, last_id: 100 };
        // It owns the CLI's stdin, whose closing ends the CLI and all that it has started.
        let talk = async move {
            if let Start::Protocol(_) = start {
                exchange.greeting = exchange.request(&opening).await?;
            }
            ask(&mut exchange).await
        };
        let patience = profile.start_timeout.duration().unwrap_or(PATIENCE);
        let finished = async { tokio::join!(tokio::time::timeout(patience, talk), tail(stderr)) };
        let (answer, stderr) = finished.await;
        child.wait().await.map_err(not_started)?;
        match answer {
            Ok(Err(failure)) if failure.reason == Reason::Exit => Err(left(profile, &stderr)),
            Ok(answer) => answer,
            Err(_) => {
                let message = format!("it gave no answer in {} s", patience.as_secs());
                let hint = "run `subagentd doctor`, or raise the agent's `start_timeout`";
                Err(Failure::new(Reason::Timeout, message).with_hint(hint))
            }
        }
    }

    /// Makes a JSON-RPC request, and returns its result.
    pub async fn call(&mut self, method: &str, params: &Value) -> Result<Value, Failure> {
        self.last_id += 1;
        self.request(&json!({"id": self.last_id, "method": method, "params": params})).await
    }

    /// The items under `key` in the pages of a result, until there are `enough`.
    pub async fn pages(
        &mut self,
        (method, mut params): (&str, Value),
        key: &str,
        enough: usize,
    ) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.call(method, &params).await?;
            all.extend_from_slice(page[key].items());
            match page["nextCursor"].filled() {
                Some(cursor) if all.len() < enough => params["cursor"] = json!(cursor),
                _ => break,
            }
        }
        Ok(all)
    }

    pub async fn send(&mut self, mut message: Value) {
        if self.profile.protocol == Protocol::Acp {
            message["jsonrpc"] = json!("2.0");
        }
        // If the CLI has left, the next read says so.
        let _ = self.stdin.write_all(format!("{message}\n").as_bytes()).await;
    }

    async fn request(&mut self, request: &Value) -> Result<Value, Failure> {
        self.send(request.clone()).await;
        loop {
            let mut line = self.receive().await?;
            // Claude Code's control protocol has the same parts under other names.
            if line["type"] == "control_response" {
                let mut reply = line["response"].take();
                return match reply["error"].filled() {
                    Some(error) => Err(self.refused(&json!({"message": error}))),
                    None => Ok(reply.get_mut("response").map(Value::take).unwrap_or_default()),
                };
            }
            match (line.get("id"), line.get("method"), line.get("error")) {
                (Some(id), Some(_), _) => {
                    let error = json!({"code": -32601, "message": "Method not found"});
                    self.send(json!({"id": id, "error": error})).await;
                }
                (Some(id), None, _) if *id != request["id"] => {}
                (Some(_), None, Some(error)) => return Err(self.refused(error)),
                (Some(_), None, None) => return Ok(line["result"].take()),
                (None, ..) => {}
            }
        }
    }

    /// The next line that is a JSON object.
    async fn receive(&mut self) -> Result<Value, Failure> {
        loop {
            if let Ok(object @ Value::Object(_)) = serde_json::from_slice(&self.line().await?) {
                return Ok(object);
            }
        }
    }

    /// Fails as [`Reason::Exit`] after the last.
    pub async fn line(&mut self) -> Result<Vec<u8>, Failure> {
        let mut line = Vec::new();
        if self.stdout.read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
            return Ok(line);
        }
        Err(match self.stdout.get_ref().limit() {
            0 => Failure::new(Reason::Protocol, "it printed too much, and no answer"),
            _ => Failure::new(Reason::Exit, ""),
        })
    }

    fn refused(&self, error: &Value) -> Failure {
        let words = [&error["message"], &error["data"]["details"], &error["data"]];
        let message = words.into_iter().filter_map(Lenient::filled).collect::<Vec<_>>().join(": ");
        if self.profile.protocol != Protocol::Acp || error["code"] != AUTH_REQUIRED {
            return Failure::new(Reason::Protocol, message).with_hint(remedy(self.profile));
        }
        let failure = Failure::new(Reason::Auth, message);
        match &self.profile.login {
            Some(login) => failure.with_hint(format!("run `{login}` as the daemon's user")),
            None => failure,
        }
    }
}

/// How the driver would start the CLI, and the first request that it would make.
fn opening(profile: &Profile, cwd: &Path, scratch: &Path) -> Result<(Invocation, Value), Failure> {
    let setup = Setup::plain(profile.clone(), Mode::ReadOnly, cwd.to_owned(), scratch);
    let (mut actions, mut invocation) = (Vec::new(), Invocation::default());
    driver::new(setup).deliver(Prompt::default(), &mut actions);
    for action in actions {
        match action {
            Action::Spawn(given) => invocation = given,
            Action::Fatal(failure) => return Err(failure),
            Action::Write(line) => match serde_json::from_slice(&line) {
                Ok(request @ Value::Object(_)) => return Ok((invocation, request)),
                _ => break,
            },
            _ => {}
        }
    }
    Err(Failure::new(Reason::Protocol, "it speaks no protocol"))
}

fn write_files(invocation: &Invocation, scratch: &Path) -> io::Result<()> {
    // A CLI may be told at its start that it can read there.
    fs::create_dir(scratch.join("attachments"))?;
    invocation.mirror.iter().try_for_each(|mirror| mirror.build(&store::make_dir))?;
    invocation.files.iter().try_for_each(|(path, content)| store::write_input(path, content))
}

fn command(
    profile: &Profile,
    cwd: &Path,
    start: Start,
    invocation: &Invocation,
) -> Result<Command, Failure> {
    let missing = || Failure::new(Reason::Spawn, format!("`{}` was not found", profile.program()));
    let found = profile.locate().ok_or_else(missing)?;
    let mut command = os::contained_with_input(&found.path);
    os::environment::prepare(&mut command, false, found.beside.as_deref(), &profile.env);
    match start {
        Start::Protocol(more) => {
            command.args(profile.command.iter().skip(1)).args(&invocation.args).args(more)
        }
        Start::Printing(args) => command.args(args),
    };
    command.envs(invocation.env.iter().cloned()).env("PWD", cwd).current_dir(cwd);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Reads to the end, so that the CLI never blocks, and keeps the last words.
async fn tail(mut stderr: ChildStderr) -> String {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
    }
    text::plain(String::from_utf8_lossy(&kept).trim())
}

fn not_started(error: io::Error) -> Failure {
    Failure::new(Reason::Spawn, format!("cannot run it: {error}"))
}

fn left(profile: &Profile, stderr: &str) -> Failure {
    let message = format!("it exited before it answered: {stderr}");
    Failure::new(Reason::Exit, message.trim_end_matches([':', ' '])).with_hint(remedy(profile))
}

pub fn remedy(profile: &Profile) -> String {
    let upgrade = profile.upgrade_command().map(|how| format!(", or upgrade it with `{how}`"));
    format!("check its settings{}", upgrade.unwrap_or_default())
}
