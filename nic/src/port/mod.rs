//! What all ports have in common.

mod batch;
mod capture;
#[cfg(any(feature = "xdp", feature = "dpdk"))]
pub(crate) mod lent;
pub mod takeover;

pub use batch::{Checksum, Frame, Mac, Offloads, Port, PortCounters};
pub use capture::{Capture, Recorder};

#[cfg(any(feature = "xdp", feature = "dpdk"))]
pub(crate) const ETHERNET_HEADER: usize = 14;
