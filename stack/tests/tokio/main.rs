//! The futures, on loopback and with no privilege.

mod cancelling;
mod connection;
mod files;
mod memory;
mod rig;
mod stream;
mod waits;
