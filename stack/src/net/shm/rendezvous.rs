//! How the two ends of a TCP connection within one network namespace find each other's process.
//!
//! Each names a Unix socket after its TCP socket, and the kernel tells which TCP socket is at the other
//! end. Anyone can take such a name, so it counts only if its user is that of the TCP socket.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use placewire_nic::host::{TcpSocket, TcpSockets};
use placewire_sys::Private;
use placewire_sys::unix::{self, is_same_user, peer_of};
use rustix::net::sockopt::socket_cookie;
use rustix::net::{self, SocketAddrUnix};

use crate::memory::rings::Rings;
use crate::net::interfaces::{owner_of, scope_of};

/// The number is that of the rings' layout.
const PREFIX: &str = "placewire/shm/1/";

/// Offers come in nearly the order of their connections, so few have to be put aside.
const MOST_EARLY_OFFERS: usize = 256;

/// The kernel's default. Only a flood brings more offers at once.
const LONGEST_BACKLOG: usize = 4096;

/// The socket that carried the offer. A byte on it wakes the peer, and its end tells of the peer's.
pub(super) type Doorbell = Private<OwnedFd>;

fn name_of(cookie: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{PREFIX}{cookie:x}").as_bytes())?)
}

fn socket_named_after(tcp: BorrowedFd<'_>) -> io::Result<Private<OwnedFd>> {
    let socket = Private::open(unix::new_socket)?;
    net::bind(&*socket, &name_of(socket_cookie(tcp)?)?)?;
    Ok(socket)
}

/// The listener at `address`, and the interface to name when asking for its connections. Local packets
/// count as arriving by the interface that has their address.
fn find_listener(
    sockets: &mut TcpSockets,
    address: SocketAddr,
) -> io::Result<Option<(TcpSocket, u32)>> {
    let mut ask = |interface| Ok(sockets.listener(address, interface)?.zip(Some(interface)));
    match ask(scope_of(address))? {
        None => owner_of(address).map_or(Ok(None), ask),
        found => Ok(found),
    }
}

pub(in crate::net) fn has_listener(address: SocketAddr) -> bool {
    matches!(TcpSockets::open().and_then(|mut it| find_listener(&mut it, address)), Ok(Some(_)))
}

/// An initiator's means to see where its TCP connection has led, from whichever thread drives it.
pub(super) struct Destination {
    sockets: TcpSockets,
    interface: u32,
}

impl Destination {
    /// Whether the connection has reached the address that it was made to, past the firewall and with
    /// no NAT. Only then may its initiator believe the listener at that address.
    pub(super) fn has_arrived(mut self, (local, remote): (SocketAddr, SocketAddr)) -> bool {
        matches!(self.sockets.connection((remote, local), self.interface), Ok(Some(_)))
    }
}

/// Offers new rings to the listener at `remote`, which `tcp` is about to connect to. `None` if
/// nothing listens there.
pub(super) fn offer(
    tcp: BorrowedFd<'_>,
    remote: SocketAddr,
) -> io::Result<Option<((Rings, Doorbell), Destination)>> {
    let mut sockets = TcpSockets::open()?;
    let Some((listener, interface)) = find_listener(&mut sockets, remote)? else { return Ok(None) };
    let doorbell = socket_named_after(tcp)?;
    net::connect(&*doorbell, &name_of(listener.cookie)?).map_err(|error| match error {
        rustix::io::Errno::CONNREFUSED => {
            io::Error::other("the listener is not placewire with the transport auto or shm")
        }
        error => error.into(),
    })?;
    if !is_same_user(peer_of(doorbell.as_fd())?.uid, listener.user) {
        return Err(io::Error::other("the process that would share it may not be the listener's"));
    }
    let (rings, file) = Rings::create()?;
    unix::send_descriptors(doorbell.as_fd(), &[file.as_fd()])?;
    Ok(Some(((rings, doorbell), Destination { sockets, interface })))
}

/// Where a listener gets its offers.
pub(in crate::net) struct Offers {
    socket: Private<OwnedFd>,
    sockets: TcpSockets,
    /// Those that came before the one that was looked for, with their names. Oldest first.
    early: VecDeque<(Option<SocketAddrUnix>, Doorbell)>,
}

impl Offers {
    pub(in crate::net) fn open(listening: BorrowedFd<'_>) -> io::Result<Self> {
        let socket = socket_named_after(listening)?;
        net::listen(&*socket, i32::MAX)?;
        Ok(Self { socket, sockets: TcpSockets::open()?, early: VecDeque::new() })
    }

    /// The rings that the peer of a connection offered before it connected, if it did.
    pub(super) fn take(
        &mut self,
        (local, remote): (SocketAddr, SocketAddr),
    ) -> io::Result<Option<(Rings, Doorbell)>> {
        if self.early.is_empty() && !self.accept()? {
            return Ok(None);
        }
        let Some(peer) = self.peer_socket((local, remote))? else { return Ok(None) };
        let name = Some(name_of(peer.cookie)?);
        for _ in 0..LONGEST_BACKLOG {
            let at = self.early.iter().rposition(|early| early.0 == name);
            if let Some((_, doorbell)) = at.and_then(|at| self.early.remove(at)) {
                if !is_same_user(peer_of(doorbell.as_fd())?.uid, peer.user) {
                    return Err(io::Error::other(
                        "the process that offered it may not be the peer",
                    ));
                }
                let file = unix::receive_descriptor(doorbell.as_fd())?;
                let file = file.ok_or_else(|| io::Error::other("no memory came with the offer"))?;
                return Ok(Some((Rings::take(file.as_fd())?, doorbell)));
            }
            if !self.accept()? {
                break;
            }
        }
        Ok(None)
    }

    /// It is bound to an interface if either address is link-local, but only `remote` carries a scope.
    fn peer_socket(
        &mut self,
        (local, remote): (SocketAddr, SocketAddr),
    ) -> io::Result<Option<TcpSocket>> {
        let mut ask = |interface| self.sockets.connection((remote, local), interface);
        match ask(scope_of(remote))? {
            None if local.is_ipv6() => owner_of(local).map_or(Ok(None), ask),
            found => Ok(found),
        }
    }

    /// Drops the offers of connections that were refused or led elsewhere. Each holds a file, which
    /// counts against its user's limit of descriptors in flight.
    pub(in crate::net) fn drop_stale(&mut self) {
        self.early.retain(|(_, doorbell)| !has_hung_up(doorbell));
        for _ in 0..LONGEST_BACKLOG {
            if self.early.len() == MOST_EARLY_OFFERS || !self.accept().unwrap_or(false) {
                break;
            }
        }
    }

    /// False if no offer waits.
    fn accept(&mut self) -> io::Result<bool> {
        let accepted = Private::open_with(|| {
            net::acceptfrom_with(&*self.socket, unix::FLAGS).map_err(io::Error::from)
        });
        let (doorbell, name) = match accepted {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            accepted => accepted?,
        };
        if self.early.len() == MOST_EARLY_OFFERS {
            self.early.pop_front();
        }
        if !has_hung_up(&doorbell) {
            self.early.push_back((name.and_then(|name| name.try_into().ok()), doorbell));
        }
        Ok(true)
    }
}

impl AsFd for Offers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn has_hung_up(doorbell: &Doorbell) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&**doorbell, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
