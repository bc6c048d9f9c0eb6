//! Reaching NATS, and seeing that the server and the cluster's release will do.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};

use super::{
    Cluster, Trouble,
    board::{Board, Founding, PROTOCOL, Place},
    pulse::PULSE,
    relay,
    session::RETRY,
};
use crate::task::Time;

impl Cluster {
    pub(super) fn unreachable(&self, why: impl std::fmt::Display) -> String {
        let urls = self.config.urls().unwrap_or_default();
        let hosts: Vec<_> = urls.iter().map(|url| &url[url::Position::BeforeHost..]).collect();
        format!("NATS at {} cannot be reached ({why})", hosts.join(", "))
    }

    pub(super) async fn connect(self: &Arc<Self>) -> Result<Client, Trouble> {
        if let Some(client) = self.client.get() {
            let view = self.view.borrow();
            return if view.is_connected { Ok(client.clone()) } else { Err(view.trouble()) };
        }
        let cluster = self.clone();
        let on_event = move |event| {
            match event {
                Event::Connected => cluster.change_view(|view| view.is_connected = true),
                Event::Disconnected => cluster.change_view(|view| view.is_connected = false),
                Event::ServerError(error) => tracing::warn!("NATS complains: {error}"),
                _ => {}
            }
            std::future::ready(())
        };
        let mut options = ConnectOptions::new()
            .name(format!("subagentd {}", self.name))
            .ping_interval(PULSE)
            .connection_timeout(PULSE)
            .reconnect_delay_callback(|attempts| {
                RETRY.min(Duration::from_millis(20) * attempts.min(100) as u32)
            })
            .event_callback(on_event);
        let urls = self.config.urls().unwrap_or_default();
        let refused = |error: &dyn std::error::Error| Trouble(self.unreachable(error));
        let servers: Result<Vec<_>, _> = urls.into_iter().map(ServerAddr::from_url).collect();
        let servers = servers.map_err(|it| refused(&it))?;
        if let Some(path) = self.config.credentials() {
            options = options.credentials_file(path).await.map_err(|it| refused(&it))?;
        }
        if let Some(token) = &self.config.token {
            options = options.token(token.trim().to_owned());
        }
        if let Some(path) = self.config.ca_file() {
            options = options.add_root_certificates(path).require_tls(true);
        }
        crate::net::choose_cryptography();
        let client = options.connect(servers).await.map_err(|it| refused(&it))?;
        self.change_view(|view| view.is_connected = true);
        Ok(self.client.get_or_init(|| client).clone())
    }

    pub(super) async fn open_board(&self, client: &Client) -> Result<Board, Trouble> {
        let server = client.server_info();
        if !server.jetstream {
            return Err(Trouble(
                "the NATS server has no JetStream; start it with `-js`".to_owned(),
            ));
        } else if server.max_payload < 2 * relay::PIECE_BYTES {
            return Err(Trouble("the NATS server's `max_payload` is under 512 KiB".to_owned()));
        }
        let replicas = self.config.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 });
        let board = Board::open(client, replicas).await?;
        let version = env!("CARGO_PKG_VERSION");
        let ours = Founding { protocol: PROTOCOL, version: version.to_owned(), epoch: Time::now() };
        let founding = loop {
            let found = board.read::<Founding>(&Place::Cluster).await?;
            match found.value {
                Some(founding) => break founding,
                None => _ = board.swap(&Place::Cluster, &ours, found.revision).await?,
            }
        };
        if founding.protocol != PROTOCOL {
            return Err(Trouble(format!(
                "the cluster speaks protocol {}, as release {} does, and this release, {version}, \
                 speaks {PROTOCOL}; run one release on all nodes",
                founding.protocol, founding.version
            )));
        }
        if self.view.borrow().epoch != Some(founding.epoch) {
            self.change_view(|view| view.start_anew(founding.epoch, &self.daemon));
        }
        Ok(board)
    }
}
