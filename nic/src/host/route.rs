//! Asks the kernel how it would send a packet.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::netlink::{Netlink, Request, attribute, family, ip, number};

/// The length of `struct rtmsg`.
pub(super) const ROUTE_HEADER_LEN: usize = 12;
const RTAX_MTU: u16 = 2;

/// How the host reaches an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The index of the outgoing interface, which is loopback for a local address.
    pub interface: u32,
    /// The address to send from.
    pub source: IpAddr,
    /// Whether the address is one of the host's own, so that no frame leaves it.
    pub is_local: bool,
}

/// The route to `remote`, from `source` and through `interface` if those are given.
///
/// The scope of a link-local IPv6 address names the interface. Fails with
/// [`io::ErrorKind::NetworkUnreachable`] if no route fits, and with
/// [`io::ErrorKind::InvalidInput`] if such an address has no interface, or two.
pub fn route(
    remote: SocketAddr,
    source: Option<IpAddr>,
    interface: Option<u32>,
) -> io::Result<Route> {
    let interface = scoped_interface(remote, interface)?;
    let source = source.filter(|source| !source.is_unspecified()).map(|ip| ip.to_canonical());
    let remote = match remote.ip().to_canonical() {
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        remote => remote,
    };
    let unreachable = |why| io::Error::new(io::ErrorKind::NetworkUnreachable, why);
    let found = find(&mut Netlink::open()?, remote, source, interface)?
        .ok_or_else(|| unreachable(format!("no route leads to {remote}")))?;
    let source = source
        .or(found.source)
        .ok_or_else(|| unreachable(format!("this host has no address to reach {remote} from")))?;
    Ok(Route { interface: found.interface, source, is_local: found.is_local })
}

pub(super) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

pub(super) fn scoped_interface(
    remote: SocketAddr,
    interface: Option<u32>,
) -> io::Result<Option<u32>> {
    let scope = match remote {
        SocketAddr::V6(v6) if is_link_local(remote.ip()) => v6.scope_id(),
        _ => return Ok(interface),
    };
    let (remote, invalid) = (remote.ip(), |why| io::Error::new(io::ErrorKind::InvalidInput, why));
    match (scope, interface) {
        (0, None) => Err(invalid(format!(
            "{remote} is link-local, so it needs an interface, as in {remote}%eth0"
        ))),
        (0, Some(_)) => Ok(interface),
        (_, Some(interface)) if interface != scope => {
            Err(invalid(format!("the scope of {remote} is not the interface that was named")))
        }
        _ => Ok(Some(scope)),
    }
}

/// The kernel's answer for one destination.
pub(super) struct FibResult {
    pub interface: u32,
    pub source: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
    pub mtu: Option<usize>,
    pub is_local: bool,
}

pub(super) fn find(
    netlink: &mut Netlink,
    remote: IpAddr,
    source: Option<IpAddr>,
    interface: Option<u32>,
) -> io::Result<Option<FibResult>> {
    if source.is_some_and(|source| source.is_ipv4() != remote.is_ipv4()) {
        return Ok(None);
    }
    let mut get = |source, interface, flags| get(netlink, remote, source, interface, flags);
    let Some(wanted) = interface else { return get(source, None, 0) };
    let fits = |found: &FibResult| found.is_local || found.interface == wanted;
    if !is_link_local(remote)
        && let Some(found) = get(source, None, 0)?.filter(fits)
    {
        return Ok(Some(found));
    }
    // Given an interface, IPv4 takes an address with no route to be on the link.
    if remote.is_ipv4() && get(source, interface, libc::RTM_F_FIB_MATCH)?.is_none() {
        return Ok(None);
    }
    match get(source, interface, 0)?.filter(fits) {
        // Given a source, IPv6 takes the interface as no more than a hint.
        None if remote.is_ipv6() => Ok(get(None, interface, 0)?.filter(fits)),
        found => Ok(found),
    }
}

fn get(
    netlink: &mut Netlink,
    remote: IpAddr,
    source: Option<IpAddr>,
    interface: Option<u32>,
    flags: u32,
) -> io::Result<Option<FibResult>> {
    let bits = if remote.is_ipv4() { 32 } else { 128 };
    let mut header = [0; ROUTE_HEADER_LEN];
    header[..3].copy_from_slice(&[family(remote), bits, source.map_or(0, |_| bits)]);
    header[8..].copy_from_slice(&flags.to_ne_bytes());
    let mut request = Request::new(libc::RTM_GETROUTE, 0, &header).with_ip(libc::RTA_DST, remote);
    if let Some(source) = source {
        request = request.with_ip(libc::RTA_SRC, source);
    }
    if let Some(interface) = interface {
        request = request.with(libc::RTA_OIF, &interface.to_ne_bytes());
    }
    match netlink.query(&request, parse_route) {
        Ok(mut results) => Ok(results.pop()),
        // EINVAL and EACCES are the answers of `blackhole` and `prohibit` routes.
        Err(error) => match error.raw_os_error() {
            Some(
                libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODEV | libc::EINVAL | libc::EACCES,
            ) => Ok(None),
            _ => Err(error),
        },
    }
}

fn parse_route(body: &[u8]) -> Option<FibResult> {
    let (header, attributes) = body.split_at_checked(ROUTE_HEADER_LEN)?;
    let address = |kind| attribute(attributes, &[kind]).and_then(ip);
    // A gateway of the other family (RFC 8950) follows its two-byte family.
    let via = || ip(attribute(attributes, &[libc::RTA_VIA])?.get(2..)?);
    let mtu = number(attributes, &[libc::RTA_METRICS, RTAX_MTU]);
    matches!(header[7], libc::RTN_UNICAST | libc::RTN_LOCAL).then(|| FibResult {
        interface: number(attributes, &[libc::RTA_OIF]).unwrap_or(0),
        source: address(libc::RTA_PREFSRC),
        gateway: address(libc::RTA_GATEWAY).or_else(via),
        mtu: mtu.filter(|&mtu| mtu > 0).map(|mtu| mtu as usize),
        is_local: header[7] == libc::RTN_LOCAL,
    })
}
