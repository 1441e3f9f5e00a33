//! The host's interfaces, routes and neighbours, read over netlink.
//!
//! Everything here describes the network namespace of the calling thread, which `/sys/class/net`
//! does not.

#[cfg(feature = "dpdk")]
pub(crate) mod configure;
mod ethtool;
mod follow;
mod interface;
mod ipsec;
mod neighbour;
mod netlink;
mod next_hop;
mod probe;
#[cfg(feature = "xdp")]
mod qdisc;
mod route;
mod sockets;
mod watch;

#[cfg(feature = "dpdk")]
pub(crate) use ethtool::ifreq;
pub use follow::HostRoutes;
pub use interface::{Interface, Mac, interface, interfaces};
pub use ipsec::IpsecPolicies;
pub use next_hop::{NextHop, Routes, Unreachable};
pub use probe::NextHopProbe;
#[cfg(feature = "xdp")]
pub(crate) use qdisc::TrafficControl;
pub use route::{Route, route};
pub use sockets::{TcpSocket, TcpSockets};
pub use watch::watch_addresses;
pub(crate) use watch::{CurrentMac, watch};
