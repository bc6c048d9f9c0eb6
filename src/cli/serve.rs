//! `subagentd serve`: the daemon's process, from its first line of output to its signals.

use std::{
    fs,
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::{filter::Targets, prelude::*};

use super::Places;
use crate::{
    cluster::{self, Cluster},
    daemon::{self, Daemon, Duties, Tokens},
    doctor::{Doctor, Port},
    http, mcp, os,
    store::Home,
    web,
};

/// Descriptors that connections may not take, beyond those of keepers and webhooks.
const SPARE_DESCRIPTORS: u64 = 96;
/// Lets replies that were waiting for the shutdown go out.
const LAST_REPLIES: Duration = Duration::from_millis(50);

const AFTER_HELP: &str =
    "SIGTERM and SIGINT stop the live tasks and keep the queue. SIGUSR2 exits and leaves
them running, for the next daemon to take over. SUBAGENTD_LOG sets the log level.

Example:
  subagentd serve --listen 127.0.0.1:0 --home /tmp/trial";

/// Run the daemon
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Serve {
    /// The address to listen on; port 0 picks one
    #[arg(long, env = "SUBAGENTD_LISTEN", default_value = super::DEFAULT_LISTEN, value_name = "ADDRESS")]
    listen: String,
}

impl Serve {
    pub fn run(self, places: &Places) -> Result<ExitCode> {
        start_logging();
        os::keep_large_blocks_mapped();
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let served = runtime.block_on(self.serve(places));
        // Whatever is under way is safe to cut off: the daemon must survive SIGKILL anyway.
        // Shutting the runtime down would make a blocking thread that awaits a timer panic.
        std::mem::forget(runtime);
        served.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(self, places: &Places) -> Result<()> {
        let config = Arc::new(places.config()?);
        let descriptors = os::raise_descriptor_limit()?;
        let wanted = places.home()?;
        let claim = wanted
            .claim()
            .with_context(|| format!("cannot use {} as the home", wanted.path().display()))?;
        // Now that it exists, links in its path can be resolved.
        let home = Home::new(wanted.path())?;
        let tokens = Tokens::open(&home).context("cannot read the token")?;
        home.webhook_secret().context("cannot read the webhook secret")?;
        let listener = bind(&self.listen).await.with_context(|| {
            format!("cannot listen on {} (choose another --listen)", self.listen)
        })?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "listening beyond loopback without TLS, so tokens travel in the clear; put a TLS proxy in front"
            );
        }
        let [mut terminate, mut interrupt, mut detach] = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::user_defined2())?,
        ];

        let doctor = Doctor::new(config.clone(), home.clone(), Port::Listening(address));
        let daemon = Daemon::open(config.clone(), (home.clone(), claim), tokens, Duties::All)
            .await
            .context("cannot read the tasks")?;
        let cluster = Cluster::new(&daemon).context("cannot join the cluster")?;
        let others = web::routes().merge(mcp::routes(&daemon, doctor.clone()));
        let mut app = http::router(
            daemon.clone(),
            doctor.clone(),
            others.merge(cluster::routes(cluster.clone())),
        );
        if let Some(cluster) = &cluster {
            app = cluster.serve(app).await.context("cannot join the cluster")?;
        }
        let room = descriptors
            .saturating_sub(
                SPARE_DESCRIPTORS
                    + (config.max_running.get() + config.max_waiting().0 + daemon::most_webhooks())
                        as u64,
            )
            .max(descriptors / 4);
        let connections = config.limits.connections.min(room.try_into().unwrap_or(usize::MAX));
        tokio::spawn(http::serve(
            listener,
            http::with_cors(app, &daemon),
            connections,
            config.limits.client_timeout.duration(),
        ));

        let url = url_of(address);
        if let Err(error) = home.publish_url(&url) {
            tracing::warn!(
                "cannot write {}, so clients need SUBAGENTD_URL: {error}",
                home.url_file().display()
            );
        }
        // Nobody may be reading.
        let _ = greet(&daemon, &url, places);
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        tokio::spawn(pat_watchdog(daemon.clone()));
        tokio::spawn(async move {
            doctor.report(false, false).await;
            // Starting leaves much garbage: schemas, old records, the CLIs' answers.
            os::release_memory();
            os::release_code();
        });

        let keep_tasks = tokio::select! {
            _ = terminate.recv() => false,
            _ = interrupt.recv() => false,
            _ = detach.recv() => true,
        };
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        if keep_tasks {
            tracing::info!("leaving; the live tasks go on");
            daemon.stop_launching().await;
        } else {
            tracing::info!("stopping the live tasks");
            daemon.shut_down().await;
            tokio::time::sleep(LAST_REPLIES).await;
        }
        if let Some(cluster) = cluster {
            cluster.sign_off().await;
        }
        let _ = fs::remove_file(home.url_file());
        Ok(())
    }
}

fn start_logging() {
    let level = std::env::var("SUBAGENTD_LOG").ok().and_then(|level| level.parse().ok());
    // Only our own lines: a library's may hold a request's text.
    let ours = Targets::new().with_target("subagentd", level.unwrap_or(tracing::Level::INFO));
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(format.with_ansi(colour).log_internal_errors(false))
        .with(ours)
        .init();
}

async fn bind(address: &str) -> io::Result<TcpListener> {
    let address = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| io::Error::other("it names no address"))?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // After a restart, every stream reconnects at once.
    socket.listen(4096)
}

fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("http://{address}")
}

/// Says where the daemon is, what it found, and how to try it. The token itself is not shown.
fn greet(daemon: &Daemon, url: &str, places: &Places) -> io::Result<()> {
    let (found, missing): (Vec<_>, Vec<_>) =
        daemon.config.profiles().partition(|(_, profile)| profile.locate().is_some());
    let names =
        |agents: &[(&str, _)]| agents.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let quote = |path: &std::path::Path| {
        shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
    };
    let token = match std::env::var("SUBAGENTD_TOKEN") {
        Ok(token) if !token.trim().is_empty() => "$SUBAGENTD_TOKEN".to_owned(),
        _ => format!("$(cat {})", quote(&daemon.home.token_file())),
    };
    // The shell costs nothing and needs no login, so this works on any machine.
    let body = match found.iter().find(|(_, profile)| profile.script) {
        Some((name, _)) => serde_json::json!({"agent": name, "prompt": "echo hello"}),
        None => serde_json::json!({"prompt": "say hello"}),
    };
    let home_flag = places.home.as_ref().map(|_| format!(" --home {}", quote(daemon.home.path())));
    let mut out = io::stdout().lock();
    writeln!(out, "subagentd {} is listening on {url}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "  home:      {}", daemon.home.path().display())?;
    if let Some(node) = &daemon.node {
        writeln!(out, "  node:      {node} (`subagentd nodes` shows the cluster)")?;
    }
    writeln!(out, "  agents:    {}", names(&found))?;
    if !missing.is_empty() {
        writeln!(
            out,
            "  not found: {} (`subagentd doctor` says how to install them)",
            names(&missing)
        )?;
    }
    writeln!(
        out,
        "  dashboard: `subagentd ui{}` prints a link that signs in",
        home_flag.unwrap_or_default()
    )?;
    writeln!(
        out,
        "Try it:\n  curl -H \"Authorization: Bearer {token}\" '{url}/v1/tasks?wait=1m' -d '{body}'"
    )
}

/// Tells systemd that we live, for as long as a blocking thread can still reach the tasks.
async fn pat_watchdog(daemon: Arc<Daemon>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    while daemon.blocking(|daemon| Ok(daemon.damaged_count())).await.is_ok() {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}
