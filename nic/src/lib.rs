//! Ethernet ports, and the host's routes and neighbours. Knows nothing of iWARP.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

#[cfg(feature = "xdp")]
mod bpf;
#[cfg(feature = "dpdk")]
pub mod dpdk;
pub mod host;
pub mod packet;
mod port;
pub mod sim;
mod timing;
#[cfg(feature = "xdp")]
pub mod xdp;

pub use host::{Mac, NextHop, Routes, Unreachable};
pub use port::{
    Capture, Checksum, Frame, LargeFrame, MOST_ENGINES, Offloads, Port, PortCounters, PortError,
    Recorder, SharedPort, share, takeover,
};
