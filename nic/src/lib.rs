//! Ethernet ports, and the host's routes and neighbours. Knows nothing of iWARP.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

pub mod host;
mod port;
mod routes;
pub mod sim;
mod time;
#[cfg(feature = "xdp")]
pub mod xdp;

pub use port::{Mac, Port, PortCounters};
pub use routes::{NextHop, Routes, Unreachable};
pub use time::Time;
