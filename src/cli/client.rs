//! Calls to a running daemon.

use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::{Places, on_demand, output, temporary};
use crate::{
    api::{Code, ProblemDetails},
    daemon::Tokens,
    net, sandbox,
    store::Home,
};

/// How long a command that follows a task waits for the daemon to come back.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    pub token: String,
    /// The home that the URL was read from, or `None` if the user gave it. A restart may change it.
    home: Option<Home>,
    _hold: Option<Arc<File>>,
}

/// An error that may only mean that the daemon is restarting.
#[derive(Debug, thiserror::Error)]
enum Unreachable {
    #[error("cannot reach the daemon at {0}")]
    Daemon(String),
    /// The daemon has answered, and the task is on another node.
    #[error("{0}")]
    Node(String),
    /// It has answered that it is shutting down, or cannot reach NATS.
    #[error("{0}")]
    NotNow(String),
}

impl Client {
    /// The daemon at `SUBAGENTD_URL`, or else the one that holds the home, or else the one
    /// whose sandbox this is.
    pub fn find(places: &Places) -> Result<Option<Self>> {
        let home = places.client_home()?;
        let _hold = on_demand::hold(&home).map(Arc::new);
        let named = std::env::var("SUBAGENTD_URL").ok().filter(|url| !url.is_empty());
        let Some(url) = named.clone().or_else(|| home.daemon_url()) else {
            // The gate puts the task's own token in.
            let through_gate = |_| Self::new(&sandbox::gate::url(), "none".to_owned(), None);
            return sandbox::enclosing_task().map(through_gate).transpose();
        };
        let token = Tokens::open(&home).context("cannot read the token")?.main().to_owned();
        Ok(Some(Self { _hold, ..Self::new(&url, token, named.is_none().then_some(home))? }))
    }

    pub fn connect(places: &Places) -> Result<Self> {
        let home = places.client_home()?;
        Self::find(places)?.with_context(|| {
            format!(
                "no daemon is running in {}; start one with `subagentd serve`",
                home.path().display()
            )
        })
    }

    pub fn new(url: &str, token: String, home: Option<Home>) -> Result<Self> {
        let http = match url.split_once("://") {
            Some(("http", _)) => net::local_client(),
            Some(("https", _)) => net::client(),
            _ => bail!("the daemon's URL {url:?} must begin with http:// or https://"),
        };
        let http = http.connect_timeout(Duration::from_secs(10)).build()?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned(), token, home, _hold: None })
    }

    /// Whether its tasks are still there after this command.
    pub fn keeps_tasks(&self) -> bool {
        self.home.as_ref().is_none_or(|home| !temporary::is_temporary(home.path()))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// A request to a route under `/v1` that has the user's text in its path.
    pub fn route(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder> {
        if let Some(name) = segments.iter().find(|name| ["", ".", ".."].contains(name)) {
            bail!("{name:?} cannot be part of a URL; use another name");
        }
        let mut url = Url::parse(&self.url).with_context(|| format!("{} is no URL", self.url))?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        Ok(self.http.request(method, url).bearer_auth(&self.token))
    }

    /// A request to one of a task's routes. `rest` is what follows the id.
    pub fn task(&self, method: Method, id: impl std::fmt::Display, rest: &str) -> RequestBuilder {
        self.request(method, &format!("/v1/tasks/{id}{rest}"))
    }

    /// Turns a refusal into an error with the daemon's own words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let detail = match reply.json::<ProblemDetails>().await {
            Ok(problem) if problem.code == Code::NodeOffline => {
                return Err(Unreachable::Node(problem.detail).into());
            }
            Ok(problem) if problem.code == Code::Unavailable => {
                return Err(Unreachable::NotNow(problem.detail).into());
            }
            Ok(problem) => problem.detail,
            Err(_) => format!("{} answered {status}", self.url),
        };
        Err(match status {
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => {
                anyhow!(detail).context(Unreachable::Daemon(self.url.clone()))
            }
            StatusCode::UNAUTHORIZED => {
                anyhow!("{} refuses the token; set SUBAGENTD_TOKEN to one that it knows", self.url)
            }
            _ => anyhow!(detail),
        })
    }

    pub async fn bytes(&self, request: RequestBuilder) -> Result<bytes::Bytes> {
        self.send(request).await?.bytes().await.map_err(|error| self.unreachable(error))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.bytes(request).await?)
            .context("cannot read the daemon's reply")
    }

    /// Makes a call that is safe to repeat, again and again while the daemon restarts.
    pub async fn retry_across_restarts<T>(
        &self,
        call: impl AsyncFn(&Self) -> Result<T>,
    ) -> Result<T> {
        let (mut unreachable_since, mut warned) = (None, false);
        loop {
            let began = Instant::now();
            let outcome = match self.at_current_url() {
                Some(client) => call(&client).await,
                None => Err(Unreachable::Daemon(self.url.clone()).into()),
            };
            let error = match outcome {
                Err(error) if error.is::<Unreachable>() => error,
                outcome => return outcome,
            };
            let who = match error.downcast_ref() {
                Some(Unreachable::Node(_)) => "the task's node",
                _ => "the daemon",
            };
            // A call that stayed open for a while had reached a daemon, so the timeout restarts.
            let connected = !error.downcast_ref().is_some_and(reqwest::Error::is_connect);
            if connected && began.elapsed() > RETRY_INTERVAL * 10 {
                unreachable_since = None;
            }
            if unreachable_since.get_or_insert_with(Instant::now).elapsed() > RESTART_TIMEOUT {
                let remedy = "its tasks go on, and `subagentd serve` takes them over";
                return Err(error.context(format!("{who} did not come back; {remedy}")));
            }
            if !std::mem::replace(&mut warned, true) {
                output::warn(format!("{who} is away; waiting for it to come back"));
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Reads the URL again: another program may have the old port now, and must not get the token.
    fn at_current_url(&self) -> Option<Self> {
        let url = self.home.as_ref().map_or(Some(self.url.clone()), Home::daemon_url)?;
        Some(Self { url, ..self.clone() })
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!(error.without_url()).context(Unreachable::Daemon(self.url.clone()))
    }
}
