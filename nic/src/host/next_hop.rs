//! Where a frame goes next.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use placewire_sys::Time;

use super::interface::Mac;

/// Why an address cannot be reached through an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    /// No route leads there through this interface.
    #[error("no route leads to it")]
    NoRoute,
    /// The peer or the gateway does not answer ARP or neighbour discovery.
    #[error("nothing on the link answers for it")]
    NoNeighbour,
    /// The link is down, and may come back.
    #[error("the link is down")]
    LinkDown,
    /// The interface was deleted.
    #[error("the interface is gone")]
    LinkGone,
    /// The interface has lost the local address.
    #[error("the local address is gone")]
    AddressGone,
}

/// The answer to [`Routes::next_hop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextHop {
    /// Frames can go.
    Ready {
        /// The address of the peer or the gateway.
        mac: Mac,
        /// The largest IP packet on this route.
        mtu: usize,
    },
    /// The neighbour is being resolved. [`Routes::follow`] tells when to ask again.
    Resolving,
    /// Frames cannot go for now.
    Unreachable(Unreachable),
}

/// The routes and neighbours behind one port. No call waits for the network.
pub trait Routes: Send {
    /// Where frames from `local` to `remote` go. It starts resolving a missing neighbour and
    /// refreshes a stale one, so ask again every second or so while the path is in use. Answers
    /// are cached in bounded memory; a miss makes system calls.
    fn next_hop(&mut self, now: Time, local: IpAddr, remote: IpAddr) -> NextHop;

    /// Takes in the host's changes. True if an earlier answer may no longer hold.
    fn follow(&mut self) -> bool;

    /// A descriptor that is readable while [`Routes::follow`] has something to take in.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}
