//! The raw system calls that are not a port's.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

pub mod background;
pub mod file_mapping;
pub mod fork;
mod heap;
pub mod inspect;
pub mod packet;
pub mod sctp;
pub mod shared_memory;
pub mod socket;
pub mod socket_batch;
pub mod tcp_info;
pub mod tcp_repair;
pub mod thread;
mod time;
mod timing;
pub mod unix;
pub mod wake;

pub use fork::Private;
pub use heap::{keep_freed_memory, trim_heap};
pub use time::Time;
