//! The host's interfaces, routes and neighbours, read over netlink.
//!
//! Everything here describes the network namespace of the calling thread, which `/sys/class/net`
//! does not.

#[cfg(feature = "dpdk")]
pub(crate) mod configure;
#[cfg(feature = "xdp")]
mod egress;
mod ethtool;
mod follow;
mod interface;
mod ipsec;
mod neighbour;
mod netlink;
mod next_hop;
mod probe;
#[cfg(feature = "xdp")]
mod restore;
mod route;
mod sockets;
mod watch;

pub use ethtool::Features;
#[cfg(feature = "dpdk")]
pub(crate) use ethtool::ifreq;
pub use follow::HostRoutes;
pub use interface::{Interface, Mac, interface, interfaces};
pub use ipsec::IpsecPolicies;
pub use next_hop::{NextHop, Routes, Unreachable};
pub use probe::NextHopProbe;
pub use route::{Route, route};
pub use sockets::{TcpSocket, TcpSockets};
pub use watch::watch_addresses;
pub(crate) use watch::{CurrentMac, watch};
#[cfg(feature = "xdp")]
pub(crate) use {
    egress::{Egress, obstacle_in},
    restore::LostFeatures,
};
