//! Many machines behind one API.
//!
//! The cluster routes; it never fails a task over. A task's directory on its node is the truth, and
//! a node can write again all that it has put in NATS. NATS does the messaging and the agreeing:
//!
//! | Need | How | Module |
//! |---|---|---|
//! | Who is there, with what | entries on the [board](board), and pulses that expire | [`member`], [`pulse`] |
//! | One list of all tasks | each node writes its summaries there, and watches the others' | [`publisher`], [`view`] |
//! | A call for another node's task | request and reply, in pieces | [`front`], [`relay`] |
//! | One owner for a key or a conversation | create-if-absent | [`claims`] |
//! | A start for which no node has room | a work queue, and compare-and-set on its entry | [`offers`] |
//!
//! Safety rests only on those conditional writes, never on a node seeming to be away.

mod asks;
mod begin;
mod board;
mod claims;
mod connection;
mod front;
mod gather;
mod locate;
mod mcp;
mod member;
mod memory;
mod nodes;
mod offers;
mod placement;
mod publisher;
mod pulse;
mod relay;
mod session;
mod tokens;
mod untaken;
mod view;

use std::{
    io,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use axum::Router;
use board::Board;
pub use nodes::routes;
use tokio::sync::watch;

use crate::{
    api::{Code, Refusal},
    config,
    daemon::{Daemon, Keyed},
    task::TaskId,
};

/// How long a call waits for NATS, or for this node to hear what NATS has.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Cluster {
    daemon: Arc<Daemon>,
    config: config::Cluster,
    name: String,
    /// Tells this process from another of the same name.
    instance: TaskId,
    /// The routes of this node alone.
    local: OnceLock<Router>,
    /// Once it has first connected. It reconnects by itself.
    client: OnceLock<async_nats::Client>,
    view: watch::Sender<view::View>,
    memory: Mutex<memory::Memory>,
    parked: relay::Parked,
    publisher: publisher::Requests,
    /// By claim, and by the id of an offer.
    locks: Keyed,
    /// Held from finding a slot free until it is filled.
    filling: tokio::sync::Mutex<()>,
}

/// Why the cluster's records cannot be used just now.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
struct Trouble(String);

impl From<Trouble> for Refusal {
    fn from(trouble: Trouble) -> Self {
        Code::Unavailable.because(format!("this call needs the cluster, but {trouble}; try again"))
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.detail)
    }
}

impl Cluster {
    /// `None` if the daemon is no node. Blocks.
    pub fn new(daemon: &Arc<Daemon>) -> io::Result<Option<Arc<Self>>> {
        let Some((name, config)) = daemon.node.clone().zip(daemon.config.cluster.clone()) else {
            return Ok(None);
        };
        for path in config.credentials().iter().chain(&config.ca_file()) {
            fs_err::File::open(path)?;
        }
        let memory = memory::Memory::load(&daemon.home)?;
        Ok(Some(Arc::new(Self {
            daemon: daemon.clone(),
            config,
            view: watch::Sender::new(view::View::new(&name, &memory)),
            name,
            instance: TaskId::random(),
            local: OnceLock::new(),
            client: OnceLock::new(),
            memory: Mutex::new(memory),
            parked: relay::Parked::default(),
            publisher: publisher::Requests::default(),
            locks: Keyed::new(1),
            filling: tokio::sync::Mutex::default(),
        })))
    }

    /// Joins, and returns the routes of the whole cluster. It fails only if another node has this
    /// one's name; whatever else is wrong, the node serves its own tasks and keeps trying.
    pub async fn serve(self: &Arc<Self>, local: Router) -> io::Result<Router> {
        self.local.get_or_init(|| local);
        self.join().await?;
        Ok(front::router(self))
    }

    /// The board, once this node is up to date with it.
    async fn board(&self) -> Result<Board, Trouble> {
        let may_end = |view: &view::View| view.board.is_some() || !view.is_connected;
        self.until(may_end).await;
        let view = self.view.borrow();
        view.board.clone().ok_or_else(|| view.trouble())
    }

    /// Returns whether it came true within [`PATIENCE`].
    async fn until(&self, holds: impl FnMut(&view::View) -> bool) -> bool {
        tokio::time::timeout(PATIENCE, self.view.subscribe().wait_for(holds)).await.is_ok()
    }

    /// Waits until the view has all that was written up to `revision`.
    async fn catch_up(&self, revision: u64) -> Result<(), Trouble> {
        let has_heard = self.until(|view| view.revision >= revision).await;
        has_heard.then_some(()).ok_or_else(|| Trouble("this node lags behind NATS".to_owned()))
    }
}
