//! Checks one registered MCP server, step by step.
//!
//! A stdio server is never started: `npx` and `uvx` would install it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use reqwest::{StatusCode, Url, header::HeaderMap};
use tokio::{net::TcpStream, time::timeout};

use super::{
    McpServer,
    handshake::{self, Failure},
    registrations::{Registration, Transport},
};
use crate::{
    net,
    profile::locate::{Env, is_executable},
};

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn check(registration: Registration, remote: bool) -> McpServer {
    let Registration { name, transport, registered } = registration;
    let mut server = McpServer { name, registered, ..McpServer::default() };
    server.hint = match transport {
        Transport::Stdio { program } => check_stdio(&mut server, program),
        Transport::Http { url, headers, legacy_sse } => {
            check_http(&mut server, &url, &headers, legacy_sse, remote).await
        }
    }
    .err();
    server
}

fn check_stdio(server: &mut McpServer, program: String) -> Result<(), String> {
    server.target.clone_from(&program);
    let project = server.registered.iter().find_map(|place| place.project.as_deref());
    let present = match project {
        _ if program.contains(['$', '{']) => return Err("its command has a variable in it".into()),
        Some(dir) if program.contains('/') => is_executable(&Path::new(dir).join(&program)),
        _ => Env::DAEMON.discover(&[&program], &[]).is_some_and(|(f, _)| is_executable(&f.path)),
    };
    server.runtime_present = Some(present);
    let remedy = match program.as_str() {
        "npx" | "node" => "install Node.js",
        "uvx" | "uv" => "install uv",
        _ => "install it, or register the server again",
    };
    present.then_some(()).ok_or_else(|| format!("`{program}` was not found; {remedy}"))
}

/// The error is the hint. It never has the URL or the server's own words in it.
async fn check_http(
    server: &mut McpServer,
    url: &str,
    headers: &[(String, String)],
    legacy_sse: bool,
    remote: bool,
) -> Result<(), String> {
    let unusable = "its URL has a variable in it, or is not an http or https URL";
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(unusable)?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or(unusable)?;
    server.target = url.origin().ascii_serialization();
    if server.registered.iter().all(|place| !place.enabled) {
        return Err("it is disabled".into());
    }
    let local = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => vec![SocketAddr::new(address, port)],
        Err(_) if host == "localhost" => loopback(port).to_vec(),
        _ if remote => Vec::new(),
        _ => return Err("it is not on loopback, so it is contacted only with --remote".into()),
    };
    let header = |(name, value): &(String, String)| Some((name.parse().ok()?, value.parse().ok()?));
    let mut client = if url.scheme() == "http" { net::local_client() } else { net::client() };
    client = client.default_headers(headers.iter().filter_map(header).collect::<HeaderMap>());
    if !local.is_empty() {
        server.port_open = Some(is_open(&local).await);
        if server.port_open == Some(false) {
            return Err(format!("nothing listens on port {port}; start the server"));
        }
        client = client.resolve_to_addrs(host, &local);
    }
    let client = client.build().map_err(|error| format!("cannot set up TLS: {error}"))?;
    let outcome = handshake::initialize(&client, &url, legacy_sse, TIMEOUT).await;
    // A remote server may be behind a proxy, so only the request shows whether its port is open.
    server.port_open = server.port_open.or(match outcome {
        Err(Failure::TimedOut) => None,
        _ => Some(outcome != Err(Failure::Unreachable)),
    });
    server.initialized = Some(outcome.is_ok());
    outcome.map_err(|failure| match failure {
        Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            server.initialized = None;
            "it wants credentials; the doctor has only the headers that are written out".into()
        }
        Failure::Status(status) => format!("it answered {status}; check the path of its URL"),
        Failure::Unreachable => "no connection could be made; check its URL".into(),
        Failure::TimedOut => format!("it did not answer within {TIMEOUT:?}; restart it"),
        Failure::NotMcp => "it did not answer as an MCP server does; check its URL".into(),
    })
}

pub fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

pub async fn is_open(addresses: &[SocketAddr]) -> bool {
    matches!(timeout(TIMEOUT, TcpStream::connect(addresses)).await, Ok(Ok(_)))
}
