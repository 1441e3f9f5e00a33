//! Connections that the server sees coming from the client's address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;

use socket2::Socket;

use super::connect::{Connecting, ORDINARY_PORTS, bound_to, connect, no_free_port};
use super::nat::{Nat, Tuple};
use super::origin::{Origin, Role};
use super::sockets::Sockets;

/// Below those that clients choose for their own TCP connections.
const PRIVILEGED_PORTS: RangeInclusive<u16> = 256..=511;

pub(super) struct AsClient {
    nat: Nat,
}

impl AsClient {
    /// Fails unless the clients of `listen` can be shown to `server`, which need not run yet.
    pub(super) fn arrange(server: SocketAddr, listen: SocketAddr) -> io::Result<Self> {
        require_local(server)?;
        let nat = Nat::open().map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => io::Error::other("that needs CAP_NET_ADMIN"),
            _ => io::Error::other(format!("that needs nftables with NAT, of Linux 5.12: {error}")),
        })?;
        let sockets = Sockets::on_port(server.port())?;
        // A listener on `::` takes both families, and one that the server has is enough.
        let is_dual = listen.is_ipv6() && listen.ip().is_unspecified();
        let listen =
            if is_dual && server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { listen };
        match destination(server, listen, &sockets) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            destination => require_local(destination?)?,
        }
        let mut this = Self { nat };
        this.try_out()?;
        Ok(this)
    }

    /// Translates a connection to a listener of its own, since the host's rules can prevent that.
    fn try_out(&mut self) -> io::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let seen = (Ipv4Addr::new(127, 0, 0, 2), address.port()).into();
        let connecting = self.connect(bound_to(with_port(address, 0))?, address, seen)?;
        connecting.translation.map_or(Ok(()), |(tuple, seen)| self.confirm_tracked(tuple, seen))
    }

    pub(super) fn start_connect(
        &mut self,
        server: SocketAddr,
        origin: Origin,
        role: Role,
    ) -> io::Result<Connecting> {
        let sockets = Sockets::on_port(server.port())?;
        let destination = destination(server, origin.gateway, &sockets)?;
        let ports = if origin.privileged { PRIVILEGED_PORTS } else { ORDINARY_PORTS };
        for port in ports.clone().skip(role.ports_to_skip()) {
            let seen = SocketAddr::new(origin.client, port);
            if sockets.peers.contains(&seen) {
                continue;
            }
            // The kernel tracks a connection for a while after its end, and until then gives the
            // translated port only to the socket address that had it.
            let our_port =
                match self.nat.tracked(Tuple { source: destination, destination: seen })? {
                    None => 0,
                    Some(old) if old.opener.ip() == destination.ip() => old.opener.port(),
                    Some(_) => continue,
                };
            match bound_to(with_port(destination, our_port)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                socket => return self.connect(socket?, destination, seen),
            }
        }
        Err(no_free_port(&ports))
    }

    fn connect(
        &mut self,
        socket: Socket,
        destination: SocketAddr,
        seen: SocketAddr,
    ) -> io::Result<Connecting> {
        let source = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let tuple = Tuple { source, destination };
        self.nat.translate(tuple, seen, || connect(&socket, destination))?;
        Ok(Connecting { socket, translation: Some((tuple, seen)) })
    }

    /// Fails unless the kernel has done as it was asked. Otherwise the client would have the rights
    /// of this host.
    pub(super) fn confirm(&mut self, connecting: &Connecting) -> io::Result<()> {
        let Some((tuple, seen)) = connecting.translation else { return Ok(()) };
        self.confirm_tracked(tuple, seen)?;
        // The entry alone could be that of an earlier connection with the same addresses.
        let has_arrived = Sockets::on_port(tuple.destination.port())?.peers.contains(&seen);
        if has_arrived { Ok(()) } else { Err(untranslated()) }
    }

    fn confirm_tracked(&mut self, tuple: Tuple, seen: SocketAddr) -> io::Result<()> {
        self.nat
            .tracked(tuple)?
            .filter(|entry| entry.seen == seen)
            .map(drop)
            .ok_or_else(untranslated)
    }
}

fn require_local(address: SocketAddr) -> io::Result<()> {
    let elsewhere = |_| io::Error::other(format!("{} is not on this host", address.ip()));
    UdpSocket::bind(with_port(address, 0)).map(drop).map_err(elsewhere)
}

fn untranslated() -> io::Error {
    io::Error::other("this host's netfilter rules keep the gateway from translating its address")
}

/// Where to reach `server` for a client that has connected to `gateway`.
///
/// A connection has one family, and Linux answers no other host from a loopback address. In those
/// cases a server that listens on every address is reached by the one that the client chose.
fn destination(server: SocketAddr, gateway: SocketAddr, on: &Sockets) -> io::Result<SocketAddr> {
    let (ours, theirs) = (gateway.ip(), server.ip());
    if ours.is_ipv4() == theirs.is_ipv4() && (ours.is_loopback() || !theirs.is_loopback()) {
        return Ok(server);
    }
    let is_particular = |ip: &&IpAddr| !ip.is_unspecified() && [theirs, ours].contains(ip);
    if let Some(only) = on.listening.iter().find(is_particular) {
        return Err(io::Error::other(format!(
            "the server listens on {only} and not on every address, \
             so --server has to be one of its addresses that the client could use"
        )));
    }
    if on.listening.is_empty() {
        return Err(rustix::io::Errno::CONNREFUSED.into());
    }
    Ok(with_port(gateway, server.port()))
}

/// Keeps the scope of a link-local address.
fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}
