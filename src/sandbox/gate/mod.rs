//! The one way out of a sandbox: a server in the keeper, on sockets that were made inside.
//!
//! At [`PORT`] it is an HTTP proxy, takes `subagentd outside`, and passes calls on to the daemon as
//! the task's own. At any other port it relays to the same one of this machine. It decides
//! nothing: each [`Visitor`] waits for the word of whoever holds the [`Gate`].

mod addresses;
mod delegation;
pub mod outside;
mod permits;
mod proxy;
mod upstream;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use axum::{
    body::Body,
    http::{Method, Request, Response, StatusCode, header},
};
pub use delegation::task_of_token;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
pub use permits::{Pass, Permits};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
};
pub(super) use upstream::Upstream;

use crate::{
    os::Bell,
    store::{Home, TaskDir},
    task::Endpoint,
};

/// Above the range from which Linux hands out ports.
pub const PORT: u16 = 61420;
/// More wait their turn, so that a task cannot use up its keeper's descriptors.
const MOST_CONNECTIONS: usize = 256;

pub fn url() -> String {
    format!("http://127.0.0.1:{PORT}")
}

/// Where the task's daemon listens, while one does.
fn daemon_of(dir: &TaskDir) -> Option<Endpoint> {
    Endpoint::of_url(&Home::of(dir)?.daemon_url()?)
}

/// The error is the reason for a refusal, in words for the agent.
pub type Word<T> = oneshot::Sender<Result<T, String>>;

pub enum Visitor {
    /// With the port that it comes from.
    Connection(Endpoint, u16, Word<Pass>),
    Command(outside::Wish, Word<outside::Running>),
    /// Why a connection that had its pass was not made.
    Refused(String),
}

/// Dropping it ends every connection.
pub struct Gate {
    visitors: mpsc::Receiver<Visitor>,
    bell: Arc<Bell>,
    _open: oneshot::Sender<()>,
}

/// The gate's own side.
struct Porter {
    visitors: mpsc::Sender<Visitor>,
    bell: Arc<Bell>,
    upstream: Upstream,
    dir: TaskDir,
    mcp_port: Option<u16>,
    places: Arc<Semaphore>,
}

/// Why a request is not carried out.
struct Stopped(StatusCode, String);

impl Stopped {
    fn refused(why: impl Into<String>) -> Self {
        Self(StatusCode::FORBIDDEN, why.into())
    }

    fn failed(what: impl std::fmt::Display, error: impl Into<anyhow::Error>) -> Self {
        Self(StatusCode::BAD_GATEWAY, format!("cannot reach {what}: {:#}", error.into()))
    }

    fn reply(self) -> Response<Body> {
        let mut reply = Response::new(format!("subagentd's sandbox: {}\n", self.1).into());
        *reply.status_mut() = self.0;
        let plain = header::HeaderValue::from_static("text/plain; charset=utf-8");
        reply.headers_mut().insert(header::CONTENT_TYPE, plain);
        reply
    }
}

impl Gate {
    pub(super) fn open(
        listeners: Vec<std::net::TcpListener>,
        permits: &Permits,
        upstream: Upstream,
        dir: TaskDir,
    ) -> io::Result<Self> {
        let ((sender, visitors), (_open, closed)) = (mpsc::channel(), oneshot::channel());
        let (bell, places) = (Arc::new(Bell::new()?), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        let mcp_port = permits.mcp_port();
        let porter =
            Porter { visitors: sender, bell: bell.clone(), upstream, dir, mcp_port, places };
        let porter = Arc::new(porter);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(8)
            .build()?;
        for listener in listeners {
            let _context = runtime.enter();
            listener.set_nonblocking(true)?;
            let port = listener.local_addr()?.port();
            runtime.spawn(porter.clone().listen(TcpListener::from_std(listener)?, port));
        }
        thread::Builder::new().name("gate".into()).spawn(move || {
            let _ = runtime.block_on(closed);
            // A name may still be resolving.
            runtime.shutdown_background();
        })?;
        Ok(Self { visitors, bell, _open })
    }

    /// Those who have come since the last call.
    pub fn visitors(&self) -> Vec<Visitor> {
        self.bell.silence();
        self.visitors.try_iter().collect()
    }
}

/// It becomes readable when a visitor comes, or one with a command gives up.
impl AsFd for Gate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Porter {
    fn announce(&self, visitor: Visitor) {
        let _ = self.visitors.send(visitor);
        self.bell.ring();
    }

    async fn ask<T>(&self, visitor: impl FnOnce(Word<T>) -> Visitor) -> Result<T, Stopped> {
        let (word, heard) = oneshot::channel();
        self.announce(visitor(word));
        heard
            .await
            .unwrap_or_else(|_| Err("nobody has answered".to_owned()))
            .map_err(Stopped::refused)
    }

    async fn listen(self: Arc<Self>, listener: TcpListener, port: u16) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Most likely no descriptor is left. The backlog keeps the client meanwhile.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (place, porter) = (self.places.clone().acquire_owned().await, self.clone());
            let _ = client.set_nodelay(true);
            tokio::spawn(async move {
                match port == PORT || Some(port) == porter.mcp_port {
                    true => porter.serve(client).await,
                    false => porter.relay(client, port).await,
                }
                drop(place);
            });
        }
    }

    /// Returns when the connection is over, also if it has become a tunnel.
    async fn serve(&self, client: TcpStream) {
        let from = client.peer_addr().map_or(0, |address| address.port());
        let (tunnels, mut tunnel) = tokio::sync::mpsc::channel(1);
        let handle = async |request: Request<Incoming>| {
            let reply = match (request.method(), request.uri().host(), request.uri().path()) {
                (&Method::CONNECT, ..) => self.tunnel(request, from).await.map(|opened| {
                    let _ = tunnels.try_send(opened);
                    Response::default()
                }),
                (_, Some(_), _) => self.forward(request, from).await,
                (&Method::POST, None, outside::ROUTE) => self.run_outside(request).await,
                (_, None, _) => self.delegate(request).await,
            };
            Ok::<_, io::Error>(reply.unwrap_or_else(Stopped::reply))
        };
        let mut http = http1::Builder::new();
        http.preserve_header_case(true).max_buf_size(64 * 1024);
        let _ =
            http.serve_connection(TokioIo::new(client), service_fn(&handle)).with_upgrades().await;
        if let Ok(tunnel) = tunnel.try_recv() {
            proxy::Tunnel::carry(tunnel).await;
        }
    }
}
