//! What all ports have in common.

mod batch;
mod capture;
mod ends;
pub(crate) mod error;
pub(crate) mod lent;
mod shared;
mod steering;
pub mod takeover;

pub use batch::{Checksum, Frame, LargeFrame, Offloads, Port, PortCounters};
pub use capture::{Capture, Recorder};
pub(crate) use ends::{ETHERNET_HEADER, ends};
pub use error::PortError;
pub use shared::{MOST_ENGINES, SharedPort, share};
pub(crate) use steering::Steering;
