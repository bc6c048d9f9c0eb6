//! Which connections need no question.

use super::{PORT, addresses::is_public, daemon_of};
use crate::{
    policy,
    profile::Needs,
    store::TaskDir,
    task::{Endpoint, Host, HostPattern},
};

#[derive(Debug)]
pub struct Permits {
    listed: Vec<HostPattern>,
    refused: Vec<HostPattern>,
    errands: Vec<String>,
    /// The model's and the MCP servers, as the user's settings name them.
    services: Vec<Endpoint>,
    daemons_port: Option<u16>,
}

/// Leave to connect, if the name turns out to lead to a public address or one of these.
#[derive(Debug, Clone)]
pub enum Pass {
    AnyAddress,
    Addresses(Vec<HostPattern>),
}

impl Permits {
    pub fn new(needs: &Needs, services: Vec<Endpoint>, dir: &TaskDir) -> Self {
        let daemons_port = daemon_of(dir).map(|daemon| daemon.port);
        let (listed, refused, errands) =
            (needs.hosts.clone(), needs.refuse.clone(), needs.errands.clone());
        Self { listed, refused, errands, services, daemons_port }
    }

    /// Where the user's settings expect the daemon's `/mcp`, if they do.
    pub(super) fn mcp_port(&self) -> Option<u16> {
        self.daemons_port.filter(|port| {
            self.services.iter().any(|it| it.host.is_localhost() && it.port == *port)
        })
    }

    /// The ports of this machine that are to appear on the sandbox's own loopback.
    pub fn local_ports(&self, tasks_own: impl Iterator<Item = HostPattern>) -> Vec<u16> {
        let listed = self.listed.iter().cloned().chain(tasks_own);
        let services = self.services.iter().filter(|it| it.host.is_localhost()).map(|it| it.port);
        let mut ports: Vec<_> = listed.filter_map(|it| it.localhost_port()).collect();
        // Such a port in the settings may be of a server that this task never uses.
        ports.extend(services.filter(|port| *port >= 1024).chain([PORT]));
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// `None` if only the caller can say.
    pub fn judge(
        &self,
        endpoint: &Endpoint,
        tasks_own: &[HostPattern],
    ) -> Option<Result<Pass, String>> {
        let is_private = is_private(&endpoint.host);
        let covers =
            |it: &HostPattern| it.covers(endpoint) && (it.names_addresses() || !is_private);
        let is_service = |it: &Endpoint| {
            it == endpoint
                || it.port == endpoint.port
                    && it.host.is_localhost()
                    && endpoint.host.is_localhost()
        };
        // The gate will refuse the daemon, so nobody need be asked about it.
        let is_daemon = endpoint.host.is_localhost() && self.daemons_port == Some(endpoint.port);
        if is_daemon || self.services.iter().any(is_service) {
            Some(Ok(Pass::AnyAddress))
        } else if self.listed.iter().chain(tasks_own).any(covers) {
            Some(Ok(self.pass(endpoint, tasks_own)))
        } else {
            let why = || {
                format!(
                    "{} is telemetry or an update check; list it in `hosts` to allow it",
                    endpoint.host
                )
            };
            self.refused.iter().any(|it| it.covers(endpoint)).then(|| Err(why()))
        }
    }

    pub fn is_errand(&self, endpoint: &Endpoint) -> bool {
        self.errands.iter().any(|pattern| policy::matches(pattern, &endpoint.host.to_string()))
    }

    /// For a connection that is allowed. An address that was named as such has been seen.
    pub fn pass(&self, endpoint: &Endpoint, tasks_own: &[HostPattern]) -> Pass {
        let listed = self.listed.iter().chain(tasks_own).filter(|it| it.names_addresses());
        match is_private(&endpoint.host) {
            true => Pass::AnyAddress,
            false => Pass::Addresses(listed.cloned().collect()),
        }
    }
}

fn is_private(host: &Host) -> bool {
    host.is_localhost() || matches!(host, Host::Address(address) if !is_public(*address))
}
