//! DDP over SCTP (RFC 5043): the lower layer that carries each connection as a session on one pair
//! of an association's streams. `net::sctp` joins it to the kernel's sockets.

mod association;
mod flight;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
mod inbox;
mod layer;
mod outbox;
mod pause;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use self::association::{Association, STREAMS};
pub(crate) use self::flight::{Flight, cost};
pub(crate) use self::inbox::Budget;
pub(crate) use self::layer::SctpLayer;
pub(crate) use self::pause::Pause;
