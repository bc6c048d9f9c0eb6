//! `subagentd outside`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use sse_stream::SseStream;

use super::output;
use crate::{
    net,
    sandbox::{
        self,
        gate::{
            self,
            outside::{Piece, ROUTE, Wish},
        },
    },
};

/// What a shell gives for a command that cannot be run.
const DENIED: u8 = 126;

/// From inside a sandbox, ask to run one command outside it
#[derive(Debug, clap::Args)]
#[command(
    after_help = "It waits for the answer, prints the command's output and exits as that did; with 126 if it is
denied. The command has the daemon's variables, and no stdin.

Examples:
  subagentd outside gh pr view 12
  subagentd outside 'git fetch && git push origin HEAD'"
)]
pub struct Outside {
    /// The program and its arguments, or one line for bash
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl Outside {
    pub async fn run(self) -> Result<ExitCode> {
        ensure!(
            sandbox::enclosing_task().is_some(),
            "this is no sandbox; run the command as it is"
        );
        let wish = Wish { words: words(self.command), cwd: std::env::current_dir()? };
        let request = net::local_client().build()?.post(gate::url() + ROUTE).json(&wish);
        let reply = request.send().await.context("cannot reach the task's keeper")?;
        if !reply.status().is_success() {
            output::tell(output::PLAIN, reply.text().await?.trim_end());
            return Ok(DENIED.into());
        }
        let mut events = SseStream::from_bytes_stream(reply.bytes_stream());
        while let Some(Ok(event)) = events.next().await {
            match serde_json::from_str(&event.data.unwrap_or_default())? {
                Piece::Stdout(bytes) => output::write_raw(&BASE64_STANDARD.decode(bytes)?)?,
                Piece::Stderr(bytes) => io::stderr().write_all(&BASE64_STANDARD.decode(bytes)?)?,
                Piece::Exit(code) => return Ok(code.into()),
            }
        }
        bail!("the command was cut off, as the task is ending")
    }
}

/// A line of plain words is split, so that it can match a prefix.
fn words(given: Vec<String>) -> Vec<String> {
    let [line] = &given[..] else { return given };
    let is_plain = |c: char| c.is_alphanumeric() || " -_./:,@+'\"".contains(c);
    let split = line.chars().all(is_plain).then(|| shlex::split(line)).flatten();
    split.unwrap_or_else(|| ["bash", "-c", line].map(str::to_owned).into())
}
