//! A daemon on the user's own home, for as long as commands are using it.
//!
//! A project's task must outlast `run`, to be merged. So where no daemon serves, a command starts
//! this one. Every client holds a shared lock, and the daemon leaves once it can have that alone.

use std::{
    fs::File,
    path::Path,
    process::{ExitCode, Stdio},
};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::{Places, client::Client, temporary};
use crate::{
    os,
    store::{self, Home, TaskDir},
};

pub const ROLE: &str = "on-demand";
const LOCK: &str = "clients.lock";

/// Keeps a daemon that was started on demand from leaving. `None` if there has never been one.
pub fn hold(home: &Home) -> Option<File> {
    File::open(home.path().join(LOCK)).ok().filter(|lock| lock.lock_shared().is_ok())
}

impl Client {
    /// The running daemon, or else one that is started for this command.
    pub async fn on_demand(places: &Places) -> Result<Self> {
        if let Some(client) = Self::find(places)? {
            return Ok(client);
        }
        let home = places.client_home()?;
        store::create_private_dir(home.path())?;
        store::private().append(true).open(home.path().join(LOCK))?;
        let (_held, log) = (hold(&home), home.path().join("on-demand.log"));
        // One command starts it, and the others then find it.
        let turn = store::private().append(true).open(&log)?;
        turn.file().lock()?;
        if let Some(client) = Self::find(places)? {
            return Ok(client);
        }
        os::remove_tree(&home.url_file())?;
        let mut command = Command::from(os::own_binary());
        command.arg(ROLE).arg(home.path()).env_remove("SUBAGENTD_WEBHOOK_SECRET").current_dir("/");
        let config = places
            .config
            .as_deref()
            .map(|path| std::path::absolute(super::expand(path)))
            .transpose()?;
        command
            .envs(config.map(|path| ("SUBAGENTD_CONFIG", path)))
            .env("SUBAGENTD_HOME", home.path());
        // In a group of its own, where Ctrl-C does not reach it.
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?);
        let greeting = command.spawn().context("cannot start a daemon")?.stdout;
        BufReader::new(greeting.context("the daemon has no stdout")?).lines().next_line().await?;
        // If it has lost to another that was starting, that one serves.
        match Self::find(places)? {
            Some(client) => Ok(client),
            None => {
                bail!("{}", std::fs::read_to_string(log)?.trim().trim_start_matches("subagentd: "))
            }
        }
    }

    /// For a command about one task. That of a project or a race needs no daemon to be running.
    pub async fn for_task(places: &Places, id: &str) -> Result<Self> {
        if let Some(client) = Self::find(places)? {
            return Ok(client);
        }
        let (home, id) = (places.client_home()?, id.to_lowercase());
        let named = |dir| {
            let all = std::fs::read_dir(dir).into_iter().flatten().flatten();
            all.filter(|entry| entry.file_name().to_string_lossy().starts_with(&id))
        };
        let mut records =
            named(home.tasks()).filter_map(|it| TaskDir::new(it.path()).read_record().ok());
        let is_kept = records.any(|it| it.spec().project.is_some() || it.spec().race.is_some());
        match is_kept || named(home.races()).next().is_some() {
            true => Self::on_demand(places).await,
            false => Self::connect(places),
        }
    }
}

/// The daemon's own process. A task that is still at work when it leaves goes on under its keeper.
pub async fn serve(home: &Path) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let lock = File::open(home.join(LOCK))?;
    let daemon = temporary::listen(home).await?;
    let alone = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock));
    tokio::select! {
        // Held until the process is gone, so that no client finds a daemon that is leaving.
        lock = alone => std::mem::forget(lock??),
        _ = terminate.recv() => daemon.shut_down().await,
    }
    daemon.stop_launching().await;
    Ok(ExitCode::SUCCESS)
}
