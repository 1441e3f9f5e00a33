//! Ethernet ports, and the host's routes and neighbours. Knows nothing of iWARP.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

#[cfg(any(feature = "xdp", feature = "dpdk"))]
mod background;
mod capture;
#[cfg(feature = "dpdk")]
pub mod dpdk;
mod fork;
pub mod host;
pub mod inspect;
mod port;
mod routes;
pub mod sctp;
pub mod sim;
pub mod socket;
pub mod takeover;
pub mod tcp_info;
pub mod thread;
mod time;
#[cfg(feature = "xdp")]
pub mod xdp;

pub use capture::{Capture, Recorder};
pub use fork::Private;
pub use port::{Mac, Port, PortCounters};
pub use routes::{NextHop, Routes, Unreachable};
pub use time::Time;
