//! What all ports have in common.

mod batch;
mod capture;
mod ends;
pub(crate) mod error;
pub(crate) mod lent;
mod steering;
pub mod takeover;

pub use batch::{Checksum, Frame, LargeFrame, Offloads, Port, PortCounters};
pub use capture::{Capture, Recorder};
pub(crate) use ends::{ETHERNET_HEADER, ends};
pub use error::PortError;
pub(crate) use steering::Steering;
