//! What a port provides, for our TCP to carry on a connection of the kernel's.

use std::io;
use std::net::SocketAddr;

/// A handshake, as it passed a port.
#[derive(Clone, Debug)]
pub struct Handshake {
    /// The whole frame with the peer's SYN.
    pub peer_syn: Vec<u8>,
    /// The whole frame with the kernel's SYN.
    pub our_syn: Vec<u8>,
    /// Whether another segment of the kernel's has left since.
    pub our_syn_was_followed: bool,
    /// Whether the host gave it a mark or a priority, which no frame shows.
    pub our_syn_was_marked: bool,
}

/// Watches the kernel's TCP on one port.
pub trait TcpMonitor: Send {
    /// A connection's handshake, once, if it passed the port in both directions.
    fn handshake(&mut self, local: SocketAddr, remote: SocketAddr) -> Option<Handshake>;

    /// What now lies on or below the interface that may treat our frames apart from a socket's.
    fn obstacle(&mut self) -> io::Result<Option<String>>;

    /// Stops what the kernel sends for a connection, until the result is dropped.
    fn filter_egress(
        &mut self,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> io::Result<Box<dyn EgressFilter>>;
}

/// A connection for which the kernel can send nothing but a reset.
pub trait EgressFilter: Send + Sync {
    /// The sequence and acknowledgement numbers that its reset gets. With `None` that is stopped too.
    fn set_reset(&self, numbers: Option<(u32, u32)>);
}
