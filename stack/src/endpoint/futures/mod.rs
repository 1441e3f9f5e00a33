//! The library as futures, for tokio.

mod connection;
mod dial;
mod driver;
mod memory;
mod operation;
mod receiving;
mod server;
mod stream;
mod waits;

pub use connection::Connection;
pub use memory::Memory;
pub use server::Server;
