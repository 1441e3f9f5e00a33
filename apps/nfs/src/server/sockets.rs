//! The TCP sockets that this host has on the server's port, by `sock_diag`.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use netlink_bindings::inet_diag::{ReqV2, Request, TcpState};
use netlink_socket2::NetlinkSocket;

#[derive(Default)]
pub(super) struct Sockets {
    /// The addresses that listeners are bound to.
    pub(super) listening: Vec<IpAddr>,
    /// The other ends of connections, also of those that are opening or closing.
    pub(super) peers: Vec<SocketAddr>,
}

impl Sockets {
    pub(super) fn on_port(port: u16) -> io::Result<Self> {
        let (mut netlink, mut sockets) = (NetlinkSocket::new(), Self::default());
        for family in [libc::AF_INET, libc::AF_INET6] {
            let (family, protocol) = (family as u8, libc::IPPROTO_TCP as u8);
            let mut filter = ReqV2 { family, protocol, states: u32::MAX, ..ReqV2::new() };
            filter.sockid.set_sport(port);
            let request = Request::new().op_tcp_diag_dump(&filter);
            let mut answers = netlink.request(&request)?;
            while let Some((socket, _)) = answers.recv().transpose()? {
                let id = socket.sockid;
                if socket.state == TcpState::Listen as u8 {
                    sockets.listening.push(address(family, id.src));
                } else {
                    sockets.peers.push((address(family, id.dst), id.dport()).into());
                }
            }
        }
        Ok(sockets)
    }
}

fn address(family: u8, bytes: [u8; 16]) -> IpAddr {
    match bytes {
        [a, b, c, d, ..] if family == libc::AF_INET as u8 => [a, b, c, d].into(),
        _ => Ipv6Addr::from(bytes).to_canonical(),
    }
}
