//! Which of the host's addresses a socket binds.

use std::net::{IpAddr, SocketAddr};

use placewire_nic::host::Interface;

use crate::net::address::common_bits;
use crate::{Error, ErrorKind, Result, Subnet};

/// The addresses of `interfaces` in the given subnets that a socket for `like` can bind. A
/// link-local one would mean nothing to a peer, which is not told its scope.
pub(super) fn given(
    interfaces: &[Interface],
    subnets: &[Subnet],
    like: SocketAddr,
) -> Result<Vec<SocketAddr>> {
    let all = interfaces.iter().flat_map(|interface| &interface.addresses);
    let mut given: Vec<SocketAddr> = all
        .filter(|&&ip| subnets.iter().any(|subnet| subnet.contains(ip)))
        .filter(|&&ip| !is_link_local(ip) && (ip.is_ipv4() || like.is_ipv6()))
        .map(|&ip| (ip, 0).into())
        .collect();
    given.sort_unstable();
    given.dedup();
    if given.is_empty() {
        let names = subnets.iter().map(Subnet::to_string).collect::<Vec<_>>().join(", ");
        let family = if like.is_ipv4() { "IPv4 " } else { "" };
        let text = format!("this host has no {family}address for SCTP in {names}");
        return Err(Error::new(ErrorKind::AddressNotAvailable, text));
    }
    Ok(given)
}

/// Whether `ip` is one interface's, while another that is up has an address of its kind too.
pub(super) fn has_sibling(interfaces: &[Interface], ip: IpAddr) -> bool {
    let is_like = |other: &IpAddr| other.is_ipv4() == ip.is_ipv4() && !is_link_local(*other);
    let (owners, others): (Vec<_>, Vec<_>) = (interfaces.iter())
        .filter(|interface| interface.is_up && !interface.is_loopback)
        .filter(|interface| interface.addresses.iter().any(is_like))
        .partition(|interface| interface.addresses.contains(&ip));
    !owners.is_empty() && !others.is_empty()
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The one of our addresses that `peer` most likely sends to. The kernel does not tell.
pub(super) fn nearest(ours: &[SocketAddr], peer: SocketAddr) -> Option<SocketAddr> {
    ours.iter().copied().max_by_key(|address| common_bits(address.ip(), peer.ip()))
}
