//! Connecting to a host for the task: by CONNECT, for a request with a whole URL, or for a port.

use std::{net::IpAddr, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, header},
};
use hyper::{body::Incoming, client::conn::http1, upgrade::OnUpgrade};
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use tokio::{
    io::copy_bidirectional,
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{Porter, Stopped, Visitor, addresses, daemon_of, upstream};
use crate::task::{Endpoint, Host};

/// For each address, so that a dead one leaves time for the next.
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Behind the user's proxy, the local resolver may never answer.
const LOOKUP_TIME: Duration = Duration::from_secs(2);

pub struct Tunnel {
    client: OnUpgrade,
    server: TcpStream,
}

impl Tunnel {
    pub async fn carry(mut self) {
        if let Ok(client) = self.client.await {
            let _ = copy_bidirectional(&mut TokioIo::new(client), &mut self.server).await;
        }
    }
}

fn endpoint_of(uri: &Uri, usual_port: Option<u16>) -> Result<Endpoint, Stopped> {
    let endpoint =
        uri.host().zip(uri.port_u16().or(usual_port)).and_then(|it| Endpoint::new(it.0, it.1));
    endpoint.ok_or_else(|| {
        Stopped(StatusCode::BAD_REQUEST, "the request names no host and port".into())
    })
}

async fn resolve(Endpoint { host, port }: &Endpoint) -> std::io::Result<Vec<IpAddr>> {
    Ok(match host {
        // A program inside cannot know which of the two a server outside has chosen.
        host if host.is_localhost() => {
            vec![[127, 0, 0, 1].into(), std::net::Ipv6Addr::LOCALHOST.into()]
        }
        Host::Address(address) => vec![*address],
        Host::Name(name) => lookup_host((&**name, *port)).await?.map(|it| it.ip()).collect(),
    })
}

impl Porter {
    pub(super) async fn tunnel(
        &self,
        request: Request<Incoming>,
        from: u16,
    ) -> Result<Tunnel, Stopped> {
        let (server, _) = self.connect(&endpoint_of(request.uri(), None)?, from, "https").await?;
        Ok(Tunnel { client: hyper::upgrade::on(request), server })
    }

    pub(super) async fn relay(&self, mut client: TcpStream, port: u16) {
        let endpoint = Endpoint { host: Host::Name("localhost".to_owned()), port };
        if let Ok((mut server, _)) = self.connect(&endpoint, 0, "https").await {
            let _ = copy_bidirectional(&mut client, &mut server).await;
        }
    }

    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        from: u16,
    ) -> Result<Response<Body>, Stopped> {
        let url = request.uri().clone();
        if url.scheme_str() != Some("http") {
            return Err(Stopped(
                StatusCode::BAD_REQUEST,
                "use CONNECT for all but plain HTTP".into(),
            ));
        }
        let endpoint = endpoint_of(&url, Some(80))?;
        let (server, proxy) = self.connect(&endpoint, from, "http").await?;
        let headers = request.headers_mut();
        strip_hop(headers);
        // Or a server that has many names could be asked for one that is not allowed.
        let host = url
            .authority()
            .and_then(|it| HeaderValue::from_str(it.as_str().rsplit('@').next()?).ok());
        host.map(|host| headers.insert(header::HOST, host));
        match proxy {
            Some(it) => {
                headers.extend(it.basic_auth().map(|it| (header::PROXY_AUTHORIZATION, it.clone())))
            }
            None => {
                *request.uri_mut() =
                    url.path_and_query().cloned().map(Uri::from).unwrap_or_default()
            }
        }
        exchange(server, request).await.map_err(|error| Stopped::failed(endpoint, error))
    }

    /// With the user's proxy, if the connection is to that and not through it.
    async fn connect(
        &self,
        endpoint: &Endpoint,
        from: u16,
        scheme: &str,
    ) -> Result<(TcpStream, Option<Intercept>), Stopped> {
        // Before the name is looked up, as that alone could carry data out.
        let pass = self.ask(|word| Visitor::Connection(endpoint.clone(), from, word)).await?;
        let proxy = self.upstream.proxy_for(endpoint, scheme);
        let found = match proxy {
            Some(_) => timeout(LOOKUP_TIME, resolve(endpoint))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default(),
            None => resolve(endpoint).await.map_err(|error| Stopped::failed(endpoint, error))?,
        };
        let daemon = daemon_of(&self.dir);
        let admitted = addresses::admit(endpoint, found, &pass, daemon.map(|it| it.port));
        let admitted = admitted.map_err(|why| {
            self.announce(Visitor::Refused(why.clone()));
            Stopped::refused(why)
        })?;
        let connected = match proxy {
            Some(it) if scheme == "http" && upstream::speaks_http(&it) => {
                upstream::connect(&it).await.map(|server| (server, Some(it)))
            }
            Some(it) => upstream::tunnel(&it, endpoint).await.map(|server| (server, None)),
            None => connect_to_any(admitted).await.map(|server| (server, None)),
        };
        connected.map_err(|error| Stopped::failed(endpoint, error))
    }
}

async fn connect_to_any(addresses: Vec<std::net::SocketAddr>) -> anyhow::Result<TcpStream> {
    let mut error = anyhow::anyhow!("it has no address");
    for address in addresses {
        match timeout(CONNECT_TIME, TcpStream::connect(address)).await {
            Ok(Ok(server)) => return Ok(server.set_nodelay(true).map(|()| server)?),
            Ok(Err(failed)) => error = failed.into(),
            Err(late) => error = late.into(),
        }
    }
    Err(error)
}

/// Sends one request on a connection of its own. Both bodies stream.
pub async fn exchange(
    server: TcpStream,
    request: Request<Incoming>,
) -> hyper::Result<Response<Body>> {
    let (mut sender, connection) =
        http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(server)).await?;
    tokio::spawn(connection);
    let mut reply = sender.send_request(request).await?;
    strip_hop(reply.headers_mut());
    Ok(reply.map(Body::new))
}

/// Removes the headers that are about one connection.
pub fn strip_hop(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
}
