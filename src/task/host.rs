//! Where a sandboxed task may connect to.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::text;

/// The other end of a connection, as the program named it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    /// In lower case and ASCII, so that no name can pass for another.
    Name(String),
    Address(IpAddr),
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Domain(name) => {
                (name.len() <= 253 && name.split('.').all(is_label)).then_some(Self::Name(name))
            }
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
        }
    }

    /// Whether it is one of the three usual spellings of this machine.
    pub fn is_localhost(&self) -> bool {
        ["localhost", "127.0.0.1", "[::1]"].contains(&self.to_string().as_str())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: Host::parse(host)?, port })
    }

    /// Reads `HOST:PORT`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Self::new(host, port.parse().ok()?)
    }

    pub fn of_url(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    /// The entry that a person would most likely put in `hosts` for it.
    pub fn usual_pattern(&self) -> HostPattern {
        let is_web = matches!(self.host, Host::Name(_)) && [80, 443].contains(&self.port);
        let port = (!is_web || self.host.is_localhost()).then_some(self.port);
        HostPattern { hosts: Hosts::of(self.host.clone()), port }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `example.com`, `*.example.com`, `*`, an address or a range such as `10.0.0.0/8`. A `:PORT` may
/// follow, and `localhost` needs one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Any,
    Name(String),
    /// The names that end in this one, after a dot.
    Below(String),
    Localhost,
    Addresses(IpNet),
}

impl Hosts {
    fn of(host: Host) -> Self {
        match host {
            host if host.is_localhost() => Self::Localhost,
            Host::Name(name) => Self::Name(name),
            Host::Address(address) => Self::Addresses(address.into()),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let bare = text.trim_matches(['[', ']']);
        match (text.strip_prefix("*."), bare.parse::<IpNet>()) {
            _ if text == "*" => Some(Self::Any),
            (_, Ok(range)) => Some(Self::Addresses(range.trunc())),
            (Some(parent), _) => match Host::parse(parent)? {
                Host::Name(name) => Some(Self::Below(name)),
                Host::Address(_) => None,
            },
            _ => bare.parse().map(Host::Address).ok().or_else(|| Host::parse(text)).map(Self::of),
        }
    }
}

impl HostPattern {
    pub fn covers(&self, Endpoint { host, port }: &Endpoint) -> bool {
        self.port.is_none_or(|own| own == *port)
            && match (&self.hosts, host) {
                (Hosts::Any, _) => true,
                (Hosts::Localhost, host) => host.is_localhost(),
                (Hosts::Name(own), Host::Name(name)) => own == name,
                (Hosts::Below(parent), Host::Name(name)) => {
                    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
                }
                (Hosts::Addresses(range), Host::Address(address)) => range.contains(address),
                _ => false,
            }
    }

    /// Whether it lists addresses. Only such an entry opens this machine or a private network.
    pub fn names_addresses(&self) -> bool {
        matches!(self.hosts, Hosts::Localhost | Hosts::Addresses(_))
    }

    pub fn localhost_port(&self) -> Option<u16> {
        self.port.filter(|_| self.hosts == Hosts::Localhost)
    }
}

impl utoipa::ToSchema for HostPattern {}

impl utoipa::PartialSchema for HostPattern {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).examples(["api.example.com"]).into()
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let (given, forms) = (given.trim(), "example.com, *.example.com or localhost:5432");
        // Not quoted if it may be a URL with a password.
        let shown = text::head(given.rsplit('@').next().unwrap_or_default(), 100);
        let wrong = || format!("{shown:?} is not a host; write one such as {forms}");
        if given.contains("://") {
            return Endpoint::of_url(given).map(|it| it.usual_pattern()).ok_or_else(wrong);
        }
        let is_ipv6 = |host: &str| host.contains(':') && !host.ends_with(']');
        let (host, port) = match given.rsplit_once(':').filter(|(host, _)| !is_ipv6(host)) {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(wrong)?))
            }
            None => (given.trim_end_matches('/'), None),
        };
        match (Hosts::parse(host).ok_or_else(wrong)?, port) {
            (Hosts::Localhost, None) => {
                Err(format!("{shown:?} needs a port, as in localhost:5432"))
            }
            (hosts, port) => Ok(Self { hosts, port }),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*"),
            Hosts::Name(name) => f.write_str(name),
            Hosts::Below(parent) => write!(f, "*.{parent}"),
            Hosts::Localhost => f.write_str("localhost"),
            Hosts::Addresses(one) if one.prefix_len() == one.max_prefix_len() => {
                Host::Address(one.addr()).fmt(f)
            }
            Hosts::Addresses(IpNet::V4(range)) => range.fmt(f),
            Hosts::Addresses(IpNet::V6(range)) => write!(f, "[{range}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_read_as_people_write_it_and_reads_back_the_same() {
        for (given, meant) in [
            (" Example.COM. ", "example.com"),
            ("https://user:secret@example.com/simple/", "example.com"),
            ("example.com/", "example.com"),
            ("http://127.0.0.1:8080/", "localhost:8080"),
            ("[::1]:5432", "localhost:5432"),
            ("*.bücher.example:8443", "*.xn--bcher-kva.example:8443"),
            ("10.1.2.3/8", "10.0.0.0/8"),
            ("0x0a000005:22", "10.0.0.5:22"),
            ("fd00::1", "[fd00::1]"),
            ("fd00::/8", "[fd00::/8]"),
            ("*:443", "*:443"),
        ] {
            let pattern: HostPattern = given.parse().unwrap();
            assert_eq!((pattern.to_string(), meant.parse()), (meant.to_owned(), Ok(pattern)));
        }
        for wrong in ["", "a b", "a,b", "a.*.com", "*.1.2.3.4", "a:0", "a:http", "a/b", "localhost"]
        {
            assert!(wrong.parse::<HostPattern>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_pattern_covers_no_look_alike() {
        for (pattern, endpoint, covered) in [
            ("example.com", "EXAMPLE.com.:8443", true),
            ("example.com", "www.example.com:443", false),
            ("example.com", "example.com.evil.test:443", false),
            ("example.com:443", "example.com:22", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("localhost:80", "[::ffff:127.0.0.1]:80", true),
            ("localhost:80", "127.0.0.2:80", false),
            ("10.0.0.0/8", "10.9.9.9:1", true),
            ("10.0.0.0/8", "10.9.9.9.test:1", false),
        ] {
            let (it, endpoint) =
                (pattern.parse::<HostPattern>().unwrap(), Endpoint::parse(endpoint));
            assert_eq!(it.covers(endpoint.as_ref().unwrap()), covered, "{pattern} {endpoint:?}");
        }
    }
}
