//! Accepting connections, so that no client can use up the daemon by crowding or stalling.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Router, response::IntoResponse};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Sleep, sleep, timeout},
};
use tower::Service;

use crate::api::Code;

/// Connections that are being told that there are too many. Beyond that they are just closed.
const REFUSING: usize = 32;
/// For a request's headers, and for what a client has not taken of a stream.
const BUFFER_BYTES: usize = 64 * 1024;
const REFUSAL_TIME: Duration = Duration::from_secs(2);

/// The two ends of a request's connection, in its extensions.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// Never returns. `patience` is how long a client may take over its headers, or refuse a write.
pub async fn serve(listener: TcpListener, app: Router, most: usize, patience: Option<Duration>) {
    let places = Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS)));
    let refusing = Arc::new(Semaphore::new(REFUSING));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(BUFFER_BYTES);
    loop {
        let (stream, client) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely no descriptor is left. The backlog keeps the client meanwhile.
                tracing::debug!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let peer = Peer { client, server: stream.local_addr().unwrap_or(client) };
        let io = TokioIo::new(Impatient { stream, patience, blocked: None });
        if let Ok(place) = places.clone().try_acquire_owned() {
            let app = app.clone();
            let service = service_fn(move |mut request| {
                request.extensions_mut().insert(peer);
                app.clone().call(request)
            });
            let connection = http.serve_connection(io, service);
            tokio::spawn(async move { (connection.await, drop(place)) });
        } else if let Ok(place) = refusing.clone().try_acquire_owned() {
            let detail =
                format!("{most} connections are open; close some, or raise `limits.connections`");
            let refuse = service_fn(move |_| {
                let reply = Code::Unavailable.because(detail.clone()).into_response();
                async { Ok::<_, io::Error>(reply) }
            });
            let connection = http.clone().keep_alive(false).serve_connection(io, refuse);
            tokio::spawn(async move { (timeout(REFUSAL_TIME, connection).await, drop(place)) });
        }
    }
}

/// A connection whose writes fail once the client has taken nothing for too long.
struct Impatient {
    stream: TcpStream,
    patience: Option<Duration>,
    blocked: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match (Pin::new(&mut self.stream).poll_write_vectored(cx, parts), self.patience) {
            (Poll::Pending, Some(patience)) => {
                ready!(
                    self.blocked.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx)
                );
                Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
            }
            (written, _) => {
                self.blocked = None;
                written
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
