//! `subagentd prune`.

use std::{process::ExitCode, sync::Arc};

use anyhow::{Context, Result, anyhow};
use clap::ArgGroup;
use reqwest::Method;

use super::{
    Places,
    client::Client,
    output::{self, DIM},
};
use crate::{
    api::{self, Pruned},
    daemon::{Daemon, Duties, Tokens},
    task::Span,
};

/// Delete old finished tasks, with or without a daemon
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("rule").required(true).multiple(true)))]
#[command(
    after_help = "A task goes if either rule says so. A worktree's changes stay on its branch.

Examples:
  subagentd prune --older-than 30d
  subagentd prune --keep 100 --dry-run"
)]
pub struct Prune {
    /// Delete those that finished longer ago than this
    #[arg(long, value_name = "DURATION", group = "rule")]
    older_than: Option<Span>,
    /// Delete all but the N that finished last
    #[arg(long, value_name = "N", group = "rule")]
    keep: Option<usize>,
    /// Only list what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub async fn run(self, places: &Places) -> Result<ExitCode> {
        let Self { older_than, keep, dry_run, json } = self;
        let rule = api::Prune { older_than, keep, dry_run: Some(dry_run) };
        let pruned = match Client::find(places)? {
            Some(client) => {
                client.json(client.request(Method::POST, "/v1/prune").json(&rule)).await?
            }
            None => without_daemon(places, rule).await?,
        };
        if json {
            output::print_json(&pruned)?;
        } else {
            pruned.tasks.iter().try_for_each(|id| output::print(id.to_string()))?;
            let (count, verb) =
                (pruned.tasks.len(), if dry_run { "would delete" } else { "deleted" });
            output::tell(DIM, format!("{verb} {count} task{}", if count == 1 { "" } else { "s" }));
            for kept in &pruned.failed {
                output::complain(&anyhow!("task {}: {}", kept.task_id, kept.problem));
            }
        }
        Ok(if pruned.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn without_daemon(places: &Places, rule: api::Prune) -> Result<Pruned> {
    if !places.client_home()?.tasks().exists() {
        return Ok(Pruned::default());
    }
    let daemon = stand_in_daemon(places).await?;
    Ok(daemon.prune(daemon.tokens.main_caller(), rule).await?)
}

/// Holds the home as a daemon would, so that a command can run the daemon's own code.
pub async fn stand_in_daemon(places: &Places) -> Result<Arc<Daemon>> {
    let (config, home) = (Arc::new(places.config()?), places.client_home()?);
    let claim = home
        .claim()
        .with_context(|| format!("cannot use {} as the home", home.path().display()))?;
    let tokens = Tokens::open(&home).context("cannot read the token")?;
    Daemon::open(config, (home, claim), tokens, Duties::None).await.context("cannot read the tasks")
}
