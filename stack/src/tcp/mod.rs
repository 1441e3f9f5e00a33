//! Our TCP: the connections over one [`Port`](placewire_nic::Port).
//!
//! It does no I/O but through the port and the routes, and reads no clock. One poll is
//! [`Tcp::receive`], the events, then [`Tcp::transmit`]. docs/tcp.md describes the design.

pub(crate) mod ack_delay;
mod acks;
mod addresses;
pub(crate) mod capture;
mod checksum;
mod congestion;
mod context;
mod control;
mod cookie;
mod demux;
mod ecn;
mod emit;
mod flow;
mod frame;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
mod handshake;
mod header;
mod host;
mod keep_alive;
mod listen;
mod mtu_search;
mod pacer;
mod path;
mod receiver;
mod rtt;
mod scoreboard;
mod send_queue;
mod sender;
mod settings;
mod stream;
mod table;
mod takeover;
#[cfg(test)]
mod tests;
mod timers;
mod timestamps;
mod timing;

pub(crate) use flow::KernelSocket;
pub(crate) use host::Tcp;
pub(crate) use settings::Settings;
pub(crate) use stream::Stream;
pub(crate) use table::{Event, FlowId};
pub(crate) use takeover::{EarlyInput, sets_up_ecn};
