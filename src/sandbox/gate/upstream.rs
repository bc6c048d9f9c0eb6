//! The user's own proxy.

use std::collections::BTreeMap;

use axum::http::Uri;
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::{profile::locate::Env, task::Endpoint};

pub struct Upstream(Matcher);

impl Upstream {
    /// `in_settings` has the proxy variables that the CLI's settings set.
    pub fn new(env: Env, in_settings: &BTreeMap<String, String>) -> Self {
        let variable = |name: &str| {
            let given = env.get(name).or_else(|| env.get(&name.to_uppercase()));
            let given = given.and_then(|value| value.into_string().ok());
            given.or_else(|| in_settings.get(name).cloned()).unwrap_or_default()
        };
        let matcher = Matcher::builder().all(variable("all_proxy")).no(variable("no_proxy"));
        Self(matcher.http(variable("http_proxy")).https(variable("https_proxy")).build())
    }

    pub(super) fn proxy_for(&self, endpoint: &Endpoint, scheme: &str) -> Option<Intercept> {
        let url = format!("{scheme}://{endpoint}").parse().ok();
        self.0.intercept(&url.filter(|_| !endpoint.host.is_localhost())?)
    }
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector
}

/// Whether a plain request goes to it as it is, and not through a tunnel.
pub(super) fn speaks_http(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str() == Some("http")
}

pub(super) async fn connect(proxy: &Intercept) -> anyhow::Result<TcpStream> {
    Ok(connector().oneshot(proxy.uri().clone()).await?.into_inner())
}

pub(super) async fn tunnel(proxy: &Intercept, to: &Endpoint) -> anyhow::Result<TcpStream> {
    let (at, to) = (proxy.uri().clone(), format!("https://{to}").parse::<Uri>()?);
    let stream = match proxy.uri().scheme_str() {
        Some("http") => {
            let tunnel = proxy
                .basic_auth()
                .cloned()
                .into_iter()
                .fold(Tunnel::new(at, connector()), Tunnel::with_auth);
            tunnel.oneshot(to).await?
        }
        Some("socks5" | "socks5h") => {
            let login = |socks: SocksV5<_>, (user, password): (&str, &str)| {
                socks.with_auth(user.into(), password.into())
            };
            proxy
                .raw_auth()
                .into_iter()
                .fold(SocksV5::new(at, connector()), login)
                .oneshot(to)
                .await?
        }
        _ => anyhow::bail!("the user's proxy must be an http:// or a socks5:// one"),
    };
    Ok(stream.into_inner())
}
