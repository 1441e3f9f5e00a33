//! Opening a TCP connection to the server, without blocking.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::nat::Tuple;
use crate::timing::CONNECT_TIMEOUT;

/// Above those that Linux hands out by default, so that other connections leave them free.
pub(super) const ORDINARY_PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// A connection that is opening. It turns writable when that has succeeded or failed.
pub(crate) struct Connecting {
    pub(super) socket: Socket,
    /// Its addresses, and the source that the server is to see.
    pub(super) translation: Option<(Tuple, SocketAddr)>,
}

impl AsFd for Connecting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn bound_to(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Sends the SYN, and does not wait for the answer.
pub(super) fn connect(socket: &Socket, server: SocketAddr) -> io::Result<()> {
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

pub(super) fn no_free_port(ports: &RangeInclusive<u16>) -> io::Error {
    let cause = format!("all ports from {} to {} are in use", ports.start(), ports.end());
    io::Error::new(io::ErrorKind::AddrInUse, cause)
}
