//! `subagentd outside`: the wish to run one command unconfined, and the way back for its output.
//!
//! The reply is a stream of server-sent events, each a [`Piece`].

use std::{
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    process::{Child, ChildStdin, ExitStatus},
    sync::Arc,
};

use axum::{
    body::{Body, to_bytes},
    http::{Request, Response, StatusCode},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{Stream, StreamExt, stream};
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::oneshot};

use super::{Porter, Stopped, Visitor};
use crate::os::Bell;

pub const ROUTE: &str = "/outside";
/// A person is to read all of it before they allow it.
const WISH_BYTES: usize = 32 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Wish {
    pub words: Vec<String>,
    pub cwd: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Piece {
    /// Both in base64.
    Stdout(String),
    Stderr(String),
    Exit(u8),
}

/// A [contained](crate::os::contained) command. Dropping this ends it.
pub struct Running {
    leash: Option<ChildStdin>,
    outputs: [Option<OwnedFd>; 2],
    status: oneshot::Receiver<ExitStatus>,
}

impl Running {
    /// Whoever reaps `child` sends its status.
    pub fn new(mut child: Child) -> (Self, oneshot::Sender<ExitStatus>) {
        let (reaper, status) = oneshot::channel();
        let outputs = [child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
        (Self { leash: child.stdin.take(), outputs, status }, reaper)
    }
}

/// Tells the gate's holder to look whether anyone still waits for its word.
struct Leaving(Arc<Bell>);

impl Drop for Leaving {
    fn drop(&mut self) {
        self.0.ring();
    }
}

impl Porter {
    pub(super) async fn run_outside(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Stopped> {
        let _leaving = Leaving(self.bell.clone());
        let body = to_bytes(Body::new(request.into_body()), WISH_BYTES).await.ok();
        let wish = body.and_then(|body| serde_json::from_slice::<Wish>(&body).ok());
        let wish = wish.filter(|wish| !wish.words.is_empty()).ok_or_else(|| {
            let remedy = "the command is empty, or over 32 KiB; pass long text in a file";
            Stopped(StatusCode::BAD_REQUEST, remedy.to_owned())
        })?;
        let Running { leash, outputs: [out, err], status } =
            self.ask(|word| Visitor::Command(wish, word)).await?;
        let output = stream::select(pieces(out, Piece::Stdout), pieces(err, Piece::Stderr));
        let exit = stream::once(async move {
            let code = status.await.ok().and_then(|status| status.code()?.try_into().ok());
            drop(leash);
            Piece::Exit(code.unwrap_or(u8::MAX))
        });
        let event = |piece| Ok::<_, Infallible>(format!("data: {}\n\n", serde_json::json!(piece)));
        Ok(Response::new(Body::from_stream(output.chain(exit).map(event))))
    }
}

fn pieces(output: Option<OwnedFd>, piece: fn(String) -> Piece) -> impl Stream<Item = Piece> {
    let output =
        output.ok_or(io::ErrorKind::NotFound.into()).and_then(pipe::Receiver::from_owned_fd);
    stream::unfold(output.ok(), move |output| async move {
        let (mut output, mut bytes) = (output?, vec![0; 16 * 1024]);
        let count = output.read(&mut bytes).await.ok().filter(|count| *count > 0)?;
        Some((piece(BASE64_STANDARD.encode(&bytes[..count])), Some(output)))
    })
}
