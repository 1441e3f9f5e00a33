//! A simulated network in virtual time. The same seed and the same calls give the same run.
//!
//! Hosts hang off one switch. A frame crosses its sender's uplink and then its receiver's downlink,
//! so a downlink is a bottleneck that all senders share. Each host has a kernel of sorts, which
//! resets TCP that is not steered to its port.

mod host;
mod link;
mod network;
mod node;
mod packet;
mod state;
#[cfg(test)]
mod tests;

pub use self::host::{SimPort, SimRoutes};
pub use self::link::Link;
pub use self::network::Network;
pub use self::node::{Host, Interface, Tap};
