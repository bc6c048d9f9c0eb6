//! The daemon that `run` starts when none is running.
//!
//! It has a home of its own, so it neither starts the tasks queued in the real one nor stands in
//! the way of `serve` or another `run`. Its stdin is a leash: when that closes, because `run` has
//! ended or was killed, it stops its tasks, saves their worktrees, and deletes its home.

use std::{
    convert::Infallible,
    fs::{self, File},
    net::Ipv4Addr,
    path::Path,
    process::{ExitCode, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::{Child, ChildStdin, Command},
    signal::unix::{SignalKind, signal},
};

use super::{Places, client::Client, output};
use crate::{
    api::Prune,
    daemon::{Daemon, Duties, Tokens},
    doctor::{Doctor, Port},
    http, mcp, os,
    store::{self, Home},
};

const LOG: &str = "daemon.log";

/// `run`'s hold on it.
#[derive(Debug)]
pub struct Temporary {
    command: Command,
    home: Home,
    running: Option<(Child, Option<ChildStdin>)>,
}

impl Temporary {
    pub async fn start(places: &Places) -> Result<(Self, Client)> {
        // Not in /tmp, where a sandboxed agent could write to its own inbox.
        let path = places.home()?.runs().join(uuid::Uuid::new_v4().to_string());
        store::create_private_dir(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        let home = Home::new(&path)?;
        let mut command = Command::from(os::own_binary());
        command.arg("temporary").arg(home.path());
        // Its tasks inherit these: they get its home, and none of our secrets.
        command.env("SUBAGENTD_HOME", home.path()).env_remove("SUBAGENTD_TOKEN");
        command.env_remove("SUBAGENTD_WEBHOOK_SECRET");
        command.envs(places.config.as_deref().map(|path| ("SUBAGENTD_CONFIG", path)));
        // In a group of its own, where Ctrl-C does not reach it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut temporary = Self { command, home: home.clone(), running: None };
        let url = temporary.spawn().await.inspect_err(|_| drop(os::remove_tree(&path)))?;
        Ok((temporary, Client::new(&url, home.token()?, Some(home))?))
    }

    /// Returns its URL, once it listens.
    async fn spawn(&mut self) -> Result<String> {
        let log = File::create(self.home.path().join(LOG))?;
        let mut child = self.command.stderr(log).spawn().context("cannot start a daemon")?;
        let (leash, greeting) = (child.stdin.take(), child.stdout.take());
        self.running = Some((child, leash));
        let greeting = BufReader::new(greeting.context("the daemon has no stdout")?);
        greeting.lines().next_line().await?.ok_or_else(|| self.last_words())
    }

    /// Starts it again whenever it dies. The task goes on meanwhile.
    pub async fn keep_running(&mut self) -> Result<Infallible> {
        loop {
            if let Some((child, _)) = &mut self.running {
                child.wait().await?;
            }
            self.spawn().await?;
        }
    }

    /// Returns once it has cleared everything away.
    pub async fn end(mut self) -> Result<()> {
        let Some((mut child, leash)) = self.running.take() else { return Ok(()) };
        drop(leash);
        if child.wait().await?.success() { Ok(()) } else { Err(self.last_words()) }
    }

    fn last_words(&self) -> anyhow::Error {
        let log = fs::read_to_string(self.home.path().join(LOG)).unwrap_or_default();
        match log.trim().trim_start_matches("subagentd: ") {
            "" => anyhow!("the temporary daemon in {} has died", self.home.path().display()),
            words => anyhow!("{words}"),
        }
    }
}

/// Serves `home` on a free port, and prints its URL for the command that has started us.
pub async fn listen(home: &Path) -> Result<Arc<Daemon>> {
    let config = std::env::var_os("SUBAGENTD_CONFIG").filter(|path| !path.is_empty());
    let places = Places { home: Some(home.to_owned()), config: config.map(Into::into) };
    let (config, home) = (Arc::new(places.config()?), places.home()?);
    let claim = home.claim()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let doctor = Doctor::new(config.clone(), home.clone(), Port::Listening(address));
    let daemon =
        Daemon::open(config.clone(), (home.clone(), claim), Tokens::open(&home)?, Duties::Alone)
            .await?;
    let app = http::router(daemon.clone(), doctor.clone(), mcp::routes(&daemon, doctor));
    let limits = config.limits;
    tokio::spawn(http::serve(listener, app, limits.connections, limits.client_timeout.duration()));
    let url = format!("http://{address}");
    home.publish_url(&url)?;
    // That command may be gone already.
    let _ = output::print(&url);
    Ok(daemon)
}

/// The daemon's own process.
pub async fn serve(home: &Path) -> Result<ExitCode> {
    // It deletes its home, which therefore must not be one that a user has named.
    if !is_temporary(home) || !home.join(LOG).exists() {
        bail!("`temporary` is for the use of `run`; try `serve`");
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let daemon = listen(home).await?;
    let doomed = daemon.clone();
    tokio::spawn(async move {
        // `run` then sees its task stopped, and lets go.
        terminate.recv().await;
        doomed.shut_down().await;
    });
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    clear_away(&daemon).await.map(|()| ExitCode::SUCCESS)
}

async fn clear_away(daemon: &Arc<Daemon>) -> Result<()> {
    let owner = daemon.tokens.main_caller();
    daemon.shut_down().await;
    // What is still queued must be finished too, or it could not be deleted.
    let tasks = daemon.own_tasks().into_iter().filter_map(|id| daemon.own_task(id));
    join_all(tasks.map(async |task| daemon.stop(&owner, &task, None).await)).await;
    let pruned = daemon.prune(owner, Prune { keep: Some(0), ..Prune::default() }).await?;
    let home = daemon.home.path();
    if let Some(kept) = pruned.failed.first() {
        bail!("{}; its files are in {}", kept.problem, home.display());
    }
    Ok(os::remove_tree(home)?)
}

pub fn is_temporary(home: &Path) -> bool {
    home.parent().is_some_and(|parent| parent.ends_with("runs"))
}
