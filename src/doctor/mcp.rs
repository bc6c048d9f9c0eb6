//! Checks one registered MCP server, step by step.
//!
//! A stdio server is never started: `npx` and `uvx` would install it, and the doctor only looks.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use reqwest::{
    Client, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, HeaderMap},
};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};

use super::{
    McpServer,
    registrations::{Registration, Transport},
};
use crate::{
    net,
    profile::locate::{Env, is_executable},
};

const PATIENCE: Duration = Duration::from_secs(3);
const MAX_REPLY: usize = 1 << 20;
const SESSION: &str = "mcp-session-id";

pub async fn check(registration: Registration, remote: bool) -> McpServer {
    let Registration { name, transport, registered } = registration;
    let mut server = McpServer { name, registered, ..McpServer::default() };
    server.hint = match transport {
        Transport::Stdio { program } => runtime(&mut server, program),
        Transport::Http { url, headers, legacy_sse } => {
            service(&mut server, &url, &headers, legacy_sse, remote).await
        }
    }
    .err();
    server
}

fn runtime(server: &mut McpServer, program: String) -> Result<(), String> {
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
async fn service(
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
    let outcome = timeout(PATIENCE, initialize(&client, url, legacy_sse)).await;
    let outcome = outcome.unwrap_or(Err(Refusal::Silent));
    // A remote server may be behind a proxy, so only the request itself tells.
    server.port_open = server.port_open.or(match outcome {
        Err(Refusal::Silent) => None,
        _ => Some(outcome != Err(Refusal::Unreachable)),
    });
    server.initialized = Some(outcome.is_ok());
    outcome.map_err(|refusal| match refusal {
        Refusal::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            server.initialized = None;
            "it wants credentials; the doctor has only the headers that are written out".into()
        }
        Refusal::Status(status) => format!("it answered {status}; check the path of its URL"),
        Refusal::Unreachable => "no connection could be made; check its URL".into(),
        Refusal::Silent => format!("it did not answer within {PATIENCE:?}; restart it"),
        Refusal::NotMcp => "it did not answer as an MCP server does; check its URL".into(),
    })
}

pub fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

pub async fn is_open(addresses: &[SocketAddr]) -> bool {
    matches!(timeout(PATIENCE, TcpStream::connect(addresses)).await, Ok(Ok(_)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Refusal {
    Unreachable,
    Silent,
    Status(StatusCode),
    NotMcp,
}

async fn initialize(client: &Client, url: Url, legacy_sse: bool) -> Result<(), Refusal> {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "subagentd-doctor", "version": env!("CARGO_PKG_VERSION")},
    }});
    let (answer, session) = match legacy_sse {
        true => (Err(Refusal::Status(StatusCode::METHOD_NOT_ALLOWED)), None),
        false => match send(client.post(url.clone()).json(&request)).await {
            Ok(response) => {
                let session = response.headers().get(SESSION).cloned();
                (Body::new(response).answer().await, session)
            }
            Err(refusal) => (Err(refusal), None),
        },
    };
    if let Some(session) = session {
        // Only a courtesy: the server may keep the session until it expires.
        let _ =
            timeout(PATIENCE / 6, client.delete(url.clone()).header(SESSION, session).send()).await;
    }
    // The older transport has one stream for answers, which first says where to post.
    if let Err(Refusal::Status(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)) = answer {
        let mut stream = Body::new(send(client.get(url.clone())).await?);
        let endpoint = stream.find(|body| url.join(events(body).next()?).ok()).await?;
        if endpoint.origin() != url.origin() {
            return Err(Refusal::NotMcp);
        }
        send(client.post(endpoint).json(&request)).await?;
        return stream.answer().await;
    }
    answer
}

async fn send(request: RequestBuilder) -> Result<Response, Refusal> {
    match request.header(ACCEPT, "application/json, text/event-stream").send().await {
        Ok(response) if response.status().is_success() => Ok(response),
        Ok(response) => Err(Refusal::Status(response.status())),
        Err(error) if error.is_connect() => Err(Refusal::Unreachable),
        Err(_) => Err(Refusal::NotMcp),
    }
}

/// A reply that may be a stream which never ends.
struct Body {
    response: Response,
    so_far: Vec<u8>,
}

impl Body {
    fn new(response: Response) -> Self {
        Self { response, so_far: Vec::new() }
    }

    async fn find<T>(&mut self, pick: impl Fn(&str) -> Option<T>) -> Result<T, Refusal> {
        loop {
            if let Some(found) = pick(&String::from_utf8_lossy(&self.so_far)) {
                return Ok(found);
            }
            match self.response.chunk().await {
                Ok(Some(chunk)) if self.so_far.len() < MAX_REPLY => self.so_far.extend(chunk),
                _ => return Err(Refusal::NotMcp),
            }
        }
    }

    async fn answer(mut self) -> Result<(), Refusal> {
        let is_reply =
            |json: &str| serde_json::from_str::<Value>(json).ok().filter(|m| m["id"] == 1);
        let reply = self.find(|body| events(body).chain([body]).find_map(is_reply)).await?;
        reply["result"]["protocolVersion"].is_string().then_some(()).ok_or(Refusal::NotMcp)
    }
}

/// The whole `data` lines of a stream of server-sent events.
fn events(body: &str) -> impl Iterator<Item = &str> {
    let lines = body.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.filter_map(|line| Some(line.strip_prefix("data:")?.trim()))
}
