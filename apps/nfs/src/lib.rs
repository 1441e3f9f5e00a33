//! A gateway from RPC-over-RDMA version 1 (RFC 8166, 8167, 8267, 8797) to any NFS server over TCP.
//!
//! Each client gets a TCP connection of its own, and the two end together. The server sees the
//! client's address on it. The gateway stores nothing and answers no call itself, so only the
//! server ever acknowledges a write.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

mod backchannel;
mod call;
mod client;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod header;
mod limits;
mod monitor;
mod private_data;
mod record;
mod relay;
mod reply;
mod results;
mod rpc;
mod server;
mod shared;
mod timing;
mod upstream;
mod xdr;

pub use gateway::{Gateway, mount_command};
pub use monitor::{Monitor, Report, Traffic};
pub use server::Server;
