//! Connections that the server sees coming from the gateway's own address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use socket2::Socket;

use super::connect::{ORDINARY_PORTS, bound_to, no_free_port};
use super::origin::Role;

/// The ports that Linux's own client uses, which avoid most well-known services.
const PRIVILEGED_PORTS: RangeInclusive<u16> = 665..=1023;

/// Between the first ports of neighbouring hosts, each of which may have several connections.
const PORT_SPACING: usize = 17;

/// A socket on the first free port from one that `client`'s address decides.
pub(super) fn socket(
    server: SocketAddr,
    privileged: bool,
    client: IpAddr,
    role: Role,
) -> io::Result<Socket> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let ports = if privileged { PRIVILEGED_PORTS } else { ORDINARY_PORTS };
    let host = match client {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let count = ports.len();
    let start = (host % count as u128) as usize * PORT_SPACING % count;
    for port in ports.clone().cycle().skip(start + role.ports_to_skip()).take(count) {
        match bound_to((any, port).into()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            socket => return socket,
        }
    }
    Err(no_free_port(&ports))
}
