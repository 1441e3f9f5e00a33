//! Whether the first hop towards an address is there. It needs no privilege.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use super::neighbour::{self, DISCARD_PORT, State};
use super::netlink::Netlink;
use super::route::{find, is_link_local, scoped_interface};

/// The kernel's search for a neighbour.
pub struct NextHopProbe {
    interface: u32,
    address: IpAddr,
}

impl NextHopProbe {
    /// Has the kernel look for the neighbour, unless it knows it. `None` if there is none to wait for.
    pub fn start(mut source: SocketAddr, remote: SocketAddr) -> io::Result<Option<Self>> {
        let (mut netlink, scope) = (Netlink::open()?, scoped_interface(remote, None)?);
        let [from, to] = [source, remote].map(|end| end.ip().to_canonical());
        let Some(route) = find(&mut netlink, to, Some(from), scope)? else { return Ok(None) };
        let (interface, address) = (route.interface, route.gateway.unwrap_or(to));
        if route.is_local || neighbour::read(&mut netlink, interface, address).mac().is_some() {
            return Ok(None);
        }
        let mut hop = SocketAddr::new(address, DISCARD_PORT);
        if let SocketAddr::V6(hop) = &mut hop {
            hop.set_scope_id(if is_link_local(address) { interface } else { 0 });
        }
        source.set_port(0);
        // An empty datagram to discard (RFC 863). Where none can go, connecting will tell why.
        let sent = UdpSocket::bind(source).and_then(|socket| socket.send_to(&[], hop));
        let probe = Self { interface, address };
        Ok((sent.is_ok() && probe.outcome() != Some(true)).then_some(probe))
    }

    /// Whether it has answered, once the search is over. A link without neighbours counts as that.
    pub fn outcome(&self) -> Option<bool> {
        match neighbour::read(&mut Netlink::open().ok()?, self.interface, self.address) {
            State::Resolving => None,
            state => Some(state != State::Failed),
        }
    }
}
