//! Calls to a running daemon.

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use super::Places;
use crate::{api::ProblemDetails, daemon::Tokens, net};

#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    pub token: String,
}

impl Client {
    /// The daemon at `SUBAGENTD_URL`, or else the one that holds the home, if one does.
    pub fn find(places: &Places) -> Result<Option<Self>> {
        let home = places.home()?;
        let named = std::env::var("SUBAGENTD_URL").ok().filter(|url| !url.is_empty());
        let Some(url) = named.or_else(|| home.daemon_url()) else { return Ok(None) };
        let token = Tokens::open(&home).context("cannot read the token")?.main().to_owned();
        let http = if url.starts_with("https:") { net::client() } else { net::local_client() };
        Ok(Some(Self { http: http.build()?, url: url.trim_end_matches('/').to_owned(), token }))
    }

    pub fn connect(places: &Places) -> Result<Self> {
        let home = places.home()?;
        Self::find(places)?.with_context(|| {
            format!(
                "no daemon is running in {}; start one with `subagentd serve`",
                home.path().display()
            )
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Turns a refusal into an error with the daemon's own words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().await.map_err(reqwest::Error::without_url);
        let reply = reply.with_context(|| format!("cannot reach the daemon at {}", self.url))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let problem = reply.json::<ProblemDetails>().await;
        Err(anyhow!(
            problem.map_or_else(
                |_| format!("{} answered {status}", self.url),
                |problem| problem.detail
            )
        ))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.context("cannot read the daemon's reply")
    }
}
