//! A gateway from RPC-over-RDMA version 1 (RFC 8166, 8167, 8267, 8797) to any NFS server over TCP.
//!
//! Each client gets a TCP connection of its own, and the two end together. The gateway stores
//! nothing and answers no call itself, so only the server ever acknowledges a write.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let endpoint = placewire::Endpoint::builder().allow("192.0.2.0/24".parse()?).open()?;
//! let (listen, server) = ("192.0.2.2:20049".parse()?, "127.0.0.1:2049".parse()?);
//! let gateway = placewire_nfs::Gateway::new(&endpoint, listen, server)?;
//! gateway.run(|| false, |notice| eprintln!("{notice}"))?;
//! # Ok(())
//! # }
//! ```

mod backchannel;
mod call;
mod client;
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod header;
mod limits;
mod record;
mod relay;
mod reply;
mod results;
mod rpc;
mod terms;
mod upstream;
mod xdr;

pub use gateway::{Gateway, mount_command};
