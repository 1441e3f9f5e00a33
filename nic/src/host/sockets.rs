//! Asks the kernel which of its TCP sockets has an address.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::netlink::{Netlink, Request, family, u32_at};

/// From linux/sock_diag.h, linux/inet_diag.h and net/tcp_states.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LEN: usize = 56;
const COOKIE_AT: usize = 44;
const USER_AT: usize = 64;
const ESTABLISHED: u8 = 1;
const LISTEN: u8 = 10;

/// A TCP socket of this network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpSocket {
    /// Its `SO_COOKIE`, which no other socket has had since the host started.
    pub cookie: u64,
    /// Who made it.
    pub user: u32,
}

/// The TCP sockets of the network namespace that it was opened in, whichever thread then asks.
pub struct TcpSockets(Netlink);

impl TcpSockets {
    /// Opens it in the calling thread's namespace.
    pub fn open() -> io::Result<Self> {
        Netlink::open_sock_diag().map(Self)
    }

    /// The listener that a connection to `address` would reach, if it came by that interface.
    pub fn listener(
        &mut self,
        address: SocketAddr,
        interface: u32,
    ) -> io::Result<Option<TcpSocket>> {
        self.find(address, None, interface, LISTEN)
    }

    /// The open connection with these ends. `interface` matters if its socket is bound to one.
    pub fn connection(
        &mut self,
        (local, remote): (SocketAddr, SocketAddr),
        interface: u32,
    ) -> io::Result<Option<TcpSocket>> {
        self.find(local, Some(remote), interface, ESTABLISHED)
    }

    fn find(
        &mut self,
        local: SocketAddr,
        remote: Option<SocketAddr>,
        interface: u32,
        state: u8,
    ) -> io::Result<Option<TcpSocket>> {
        let mut fixed = [0; REQUEST_LEN];
        fixed[..2].copy_from_slice(&[family(local.ip()), libc::IPPROTO_TCP as u8]);
        for (index, end) in std::iter::once(local).chain(remote).enumerate() {
            fixed[8 + 2 * index..][..2].copy_from_slice(&end.port().to_be_bytes());
            match (end.ip(), &mut fixed[12 + 16 * index..]) {
                (IpAddr::V4(ip), field) => field[..4].copy_from_slice(&ip.octets()),
                (IpAddr::V6(ip), field) => field[..16].copy_from_slice(&ip.octets()),
            }
        }
        fixed[44..48].copy_from_slice(&interface.to_ne_bytes());
        // Any cookie.
        fixed[48..].fill(0xff);
        // The kernel ignores the states that are asked for, and answers with a listener if no
        // connection fits.
        let parse = |body: &[u8]| {
            let [low, high] =
                [u32_at(body, COOKIE_AT)?, u32_at(body, COOKIE_AT + 4)?].map(u64::from);
            let user = u32_at(body, USER_AT)?;
            (body[1] == state).then_some(TcpSocket { cookie: high << 32 | low, user })
        };
        match self.0.query(&Request::new(SOCK_DIAG_BY_FAMILY, 0, &fixed), parse) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(found?.pop()),
        }
    }
}
