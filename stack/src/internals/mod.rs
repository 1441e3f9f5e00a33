//! Hooks for this project's simulator, fuzzers and benchmarks. They may change in any release.

mod loopback;
#[cfg(feature = "internals")]
mod simulation;

pub use self::loopback::{Loopback, LoopbackSettings};
#[cfg(feature = "internals")]
pub use self::simulation::{SimulatedHost, deadline, queued, simulated_endpoint, while_locked};
pub use crate::iwarp::sctp::fuzz::feed as fuzz_sctp;
pub use crate::net::shm::fuzz::feed as fuzz_shm;
pub use crate::tcp::fuzz::feed as fuzz_tcp;

/// The CRC field of an FPDU that holds these bytes.
pub fn crc(covered: &[u8]) -> [u8; 4] {
    crate::iwarp::wire::fpdu::crc(covered)
}
