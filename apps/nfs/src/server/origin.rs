//! Whom a connection to the server stands for.

use std::net::{IpAddr, SocketAddr};

use placewire::ConnectionInfo;

/// The ports below this one are privileged.
const IPPORT_RESERVED: u16 = 1024;

/// All that decides a client's rights at the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(super) client: IpAddr,
    /// Whether it has connected from a privileged port.
    pub(super) privileged: bool,
    /// What it has connected to.
    pub(super) gateway: SocketAddr,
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
    pub(super) fn ports_to_skip(self) -> usize {
        match self {
            Self::Shared => 0,
            Self::Own => 1,
        }
    }
}

pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}
