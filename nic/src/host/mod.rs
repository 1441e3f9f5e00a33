//! The host's interfaces, routes and neighbours, read over netlink.
//!
//! Everything here describes the network namespace of the calling thread, which `/sys/class/net`
//! does not.

mod channels;
mod follow;
mod interface;
mod neighbour;
mod netlink;
mod route;
#[cfg(feature = "xdp")]
mod watch;

pub use follow::HostRoutes;
pub use interface::{Interface, interface, interfaces};
pub use route::{Route, route};
#[cfg(feature = "xdp")]
pub(crate) use watch::Watcher;
