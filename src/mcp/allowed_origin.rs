//! Which web pages may call `/mcp`.
//!
//! MCP requires a 403 for a foreign `Origin`, against DNS rebinding: a page points its own host
//! name at this machine, and the browser then takes the daemon for that page's server. `Host` alone
//! refuses nothing, because a proxy may use any name.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use reqwest::Url;

use crate::{
    api::{Code, Refusal},
    daemon::Daemon,
    task::text,
};

/// Proof that a request has no `Origin`, or an allowed one. Extract it before the caller, so that
/// a foreign page cannot learn whether a token is valid.
pub struct AllowedOrigin;

impl FromRequestParts<Arc<Daemon>> for AllowedOrigin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Refusal> {
        for origin in parts.headers.get_all(header::ORIGIN) {
            let origin = String::from_utf8_lossy(origin.as_bytes());
            let is_listed = daemon.config.cors_origins.iter().any(|listed| *listed == origin);
            if !is_listed && !is_local_or_own(&origin, &parts.headers) {
                return Err(Code::Forbidden.because(format!(
                    "the origin {:?} may not use /mcp; add it to `cors_origins` in the config",
                    text::head(&origin, 200)
                )));
            }
        }
        Ok(Self)
    }
}

/// Whether the page is on loopback, or at the daemon's own address in a way that DNS cannot fake.
fn is_local_or_own(origin: &str, headers: &HeaderMap) -> bool {
    let Some(url) = parse_origin(origin) else { return false };
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return true;
    }
    // An IP address is never looked up, and over https the server must prove its name.
    let cannot_be_rebound = address.is_some() || url.scheme() == "https";
    let is_same = |host: &str| {
        Url::parse(&format!("{}://{}", url.scheme(), host.trim())).is_ok_and(|own| own == url)
    };
    cannot_be_rebound && requested_hosts(headers).any(is_same)
}

/// `None` unless it is http or https, a host and perhaps a port, as a browser writes them.
fn parse_origin(origin: &str) -> Option<Url> {
    let url = Url::parse(origin).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    url.origin().ascii_serialization().eq_ignore_ascii_case(origin).then_some(url)
}

/// A page on another origin cannot forge `X-Forwarded-Host`: no CORS preflight allows that header.
fn requested_hosts(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = ["host", "x-forwarded-host"].into_iter().flat_map(|name| headers.get_all(name));
    values.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','))
}
