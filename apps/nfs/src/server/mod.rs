//! How the gateway connects to the NFS server, and whom the server takes it for.

mod as_client;
mod as_gateway;
mod nat;
mod sockets;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use placewire::ConnectionInfo;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use self::as_client::AsClient;
use self::nat::Tuple;
use crate::upstream::Upstream;

/// The ports below this one are privileged.
const IPPORT_RESERVED: u16 = 1024;

/// Above those that Linux hands out by default, so that other connections leave them free.
const ORDINARY_PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// How long the server's host may leave a SYN unanswered, while the client waits for its Reply.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// All that decides a client's rights at the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    client: IpAddr,
    /// Whether it has connected from a privileged port.
    privileged: bool,
    /// What it has connected to.
    gateway: SocketAddr,
}

impl Origin {
    pub(crate) fn of(info: &ConnectionInfo) -> Self {
        let privileged = info.remote.port() < IPPORT_RESERVED;
        Self { client: info.remote.ip().to_canonical(), privileged, gateway: canonical(info.local) }
    }
}

/// Whom a connection to the server is for.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// One client.
    Own,
    /// All of one origin. It gets the same source port each time: see [`crate::shared`].
    Shared,
}

impl Role {
    fn ports_to_skip(self) -> usize {
        match self {
            Self::Shared => 0,
            Self::Own => 1,
        }
    }
}

/// A connection that is opening. It turns writable when that has succeeded or failed.
pub(crate) struct Dial {
    socket: Socket,
    /// Its addresses, and the source that the server is to see.
    translation: Option<(Tuple, SocketAddr)>,
}

impl AsFd for Dial {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

enum Rights {
    Clients(AsClient),
    Gateways { privileged_port: bool },
}

/// The NFS server, and the rights that the gateway's clients have there.
pub struct Server {
    pub(crate) address: SocketAddr,
    rights: Rights,
}

impl Server {
    /// The server will see each client's own address, and a privileged port only if the client has
    /// used one. `listen` is the address that the gateway will listen on.
    ///
    /// # Errors
    ///
    /// If the server is on another host or listens only where no client could reach it, or the
    /// kernel will not translate addresses for this process.
    pub fn with_client_rights(address: SocketAddr, listen: SocketAddr) -> io::Result<Self> {
        let address = canonical(address);
        Ok(Self {
            address,
            rights: Rights::Clients(AsClient::arrange(address, canonical(listen))?),
        })
    }

    /// The server will see the gateway's address for every client, and with `privileged_port` a
    /// port below 1024.
    ///
    /// # Errors
    ///
    /// If the process may not bind such a port, or none is free.
    pub fn with_gateway_rights(address: SocketAddr, privileged_port: bool) -> io::Result<Self> {
        if privileged_port {
            as_gateway::socket(address, true, Ipv4Addr::UNSPECIFIED.into(), Role::Own)?;
        }
        Ok(Self { address, rights: Rights::Gateways { privileged_port } })
    }

    pub(crate) fn dial(&mut self, origin: Origin, role: Role) -> io::Result<Dial> {
        match &mut self.rights {
            Rights::Clients(as_client) => as_client.dial(self.address, origin, role),
            &mut Rights::Gateways { privileged_port } => {
                let socket =
                    as_gateway::socket(self.address, privileged_port, origin.client, role)?;
                connect(&socket, self.address)?;
                Ok(Dial { socket, translation: None })
            }
        }
    }

    /// Takes a dial that has turned writable.
    pub(crate) fn establish(&mut self, dial: Dial) -> io::Result<Upstream> {
        if let Some(error) = dial.socket.take_error()? {
            return Err(error);
        }
        if let Rights::Clients(as_client) = &mut self.rights {
            as_client.confirm(&dial)?;
        }
        Upstream::new(dial.socket)
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

fn bound_to(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Sends the SYN, and does not wait for the answer.
fn connect(socket: &Socket, server: SocketAddr) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_tcp_user_timeout(Some(CONNECT_TIMEOUT))?;
    // A WRITE that lingered here after a close, or after kill -9, could land on top of newer ones
    // that the client has since sent over its next connection.
    socket.set_linger(Some(Duration::ZERO))?;
    match socket.connect(&server.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => Ok(()),
    }
}

fn no_free_port(ports: &RangeInclusive<u16>) -> io::Error {
    let cause = format!("all ports from {} to {} are in use", ports.start(), ports.end());
    io::Error::new(io::ErrorKind::AddrInUse, cause)
}
