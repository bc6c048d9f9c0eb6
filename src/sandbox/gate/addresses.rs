//! Which addresses an allowed name may lead to. Whoever owns a name can point it anywhere.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use ipnet::IpNet;

use super::Pass;
use crate::task::{Endpoint, Host};

/// This machine, private and link-local networks (with the clouds' metadata services), carriers'
/// and Tailscale's shared range, and what is not unicast.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 \
    172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 224.0.0.0/3 ::/96 64:ff9b:1::/48 fc00::/7 fe80::/9 \
    ff00::/8";

pub fn is_public(address: IpAddr) -> bool {
    let address = match address.to_canonical() {
        // A NAT64 gateway passes these on to the IPv4 address at their end.
        IpAddr::V6(it) if it.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(it.to_bits() as u32).into()
        }
        other => other,
    };
    let mut ranges = NOT_PUBLIC.split_whitespace().flat_map(str::parse::<IpNet>);
    !ranges.any(|range| range.contains(&address))
}

fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// Of the addresses that a name has led to, those that may be connected to, or why none may.
pub fn admit(
    endpoint: &Endpoint,
    found: Vec<IpAddr>,
    pass: &Pass,
    daemons_port: Option<u16>,
) -> Result<Vec<SocketAddr>, String> {
    let (port, mut objection) = (endpoint.port, None);
    let mut admit = |address: &IpAddr| {
        let (literal, is_own) =
            (Endpoint { host: Host::Address(*address), port }, is_own(*address));
        let is_listed = match pass {
            Pass::AnyAddress => true,
            Pass::Addresses(listed) => listed.iter().any(|it| it.covers(&literal)),
        };
        if is_own && daemons_port == Some(port) {
            objection =
                Some(format!("{endpoint} is the daemon itself; use `subagentd` to delegate"));
        } else if is_listed || is_public(*address) && !is_own {
            return true;
        } else {
            objection.get_or_insert(format!(
                "{endpoint} leads to this machine or a private network; to allow that, add \
                 \"{literal}\" to `hosts`"
            ));
        }
        false
    };
    let found = found.into_iter().map(|address| address.to_canonical());
    let admitted: Vec<_> = found.filter(&mut admit).map(|it| SocketAddr::new(it, port)).collect();
    objection.filter(|_| admitted.is_empty()).map_or(Ok(admitted), Err)
}

#[test]
fn a_name_leads_to_a_private_address_only_if_that_is_listed() {
    // As a resolver would answer for the name.
    let resolve = |answers: &str, listed: &str, daemons_port| {
        let found = answers.split(' ').map(|it| it.parse().unwrap()).collect();
        let pass =
            Pass::Addresses(listed.split_whitespace().map(|it| it.parse().unwrap()).collect());
        let admitted =
            admit(&Endpoint::parse("a.example:443").unwrap(), found, &pass, daemons_port);
        admitted.map(|all| all.iter().map(|it| it.ip().to_string()).collect::<Vec<_>>().join(" "))
    };
    let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 \
                   :: ::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 fd00::1 fe80::1";
    for address in private.split_whitespace() {
        assert!(resolve(address, "", None).unwrap_err().contains("private network"), "{address}");
    }
    assert_eq!(
        resolve("10.0.0.1 203.0.113.5 2001:db8::5", "", None).unwrap(),
        "203.0.113.5 2001:db8::5"
    );
    assert_eq!(resolve("10.0.0.1 192.168.0.1", "10.0.0.0/8", None).unwrap(), "10.0.0.1");
    assert_eq!(resolve("127.0.0.1", "localhost:443", None).unwrap(), "127.0.0.1");
    assert!(resolve("127.0.0.1", "localhost:80", None).is_err());
    assert!(resolve("127.0.0.1", "localhost:443", Some(443)).unwrap_err().contains("daemon"));
}
