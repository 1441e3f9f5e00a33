//! The plain values in which connections and endpoints tell of themselves.

mod connection;
mod transport;

pub use connection::{ConnectionInfo, Counters, PathInfo, ReadDepths, ReadyToReceive, State};
pub use transport::{Transport, TransportChoice};
