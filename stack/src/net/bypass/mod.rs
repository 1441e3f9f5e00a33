//! Our own TCP on a port.

mod attachment;
mod dpdk;
pub(super) mod ports;

pub(super) use attachment::{Attachment, Bypass};
pub use dpdk::Dpdk;
