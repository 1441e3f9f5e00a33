//! What all ports have in common.

mod batch;
mod capture;
pub mod takeover;

pub use batch::{Checksum, Frame, Mac, Offloads, Port, PortCounters};
pub use capture::{Capture, Recorder};
