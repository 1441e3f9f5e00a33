//! Shared memory as the lower layer, for a peer in the same network namespace.

mod connections;
#[cfg(any(test, feature = "internals"))]
pub(crate) mod fuzz;
mod layer;
mod rendezvous;

pub(super) use self::connections::Shm;
pub(crate) use self::layer::ShmLayer;
pub(super) use self::rendezvous::{Offers, has_listener};
