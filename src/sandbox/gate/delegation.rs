//! Passing a task's calls on to the daemon, under a token that the task never sees.

use axum::{
    body::Body,
    http::{HeaderValue, Request, Response, header},
};
use fs_err as fs;
use hyper::body::Incoming;
use tokio::net::TcpStream;

use super::{
    Porter, Stopped, daemon_of,
    proxy::{exchange, strip_hop},
};
use crate::{
    store::{self, Home, TaskDir},
    task::TaskId,
};

/// The task whose token this would be. Its directory has the true one.
pub fn task_of_token(token: &str) -> Option<TaskId> {
    TaskId::parse(token.split_once('.')?.1)
}

impl Porter {
    pub(super) async fn delegate(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Stopped> {
        let path = request.uri().path();
        if !path.starts_with("/v1/") && path != "/mcp" {
            return Err(Stopped::refused("this is a proxy; name it in HTTP_PROXY"));
        }
        let call = async {
            let daemon =
                daemon_of(&self.dir).ok_or_else(|| anyhow::anyhow!("it is not running"))?;
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", self.token()?))?;
            bearer.set_sensitive(true);
            strip_hop(request.headers_mut());
            request.headers_mut().insert(header::AUTHORIZATION, bearer);
            anyhow::Ok(exchange(TcpStream::connect(daemon.to_string()).await?, request).await?)
        };
        call.await.map_err(|error| Stopped::failed("the daemon", error))
    }

    fn token(&self) -> std::io::Result<String> {
        let file = self.dir.file(TaskDir::SANDBOX_TOKEN);
        if !file.exists() {
            let token = format!("{}.{}", Home::new_token()?, self.dir.read_record()?.id());
            store::replace(&file, token.as_bytes())?;
        }
        fs::read_to_string(file)
    }
}
