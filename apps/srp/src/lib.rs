//! A SCSI RDMA Protocol target, which serves disks to Linux's `ib_srp`.
//!
//! One thread, [`Target::run`], owns every channel and drives the network. Whatever might wait for
//! the disk goes to other threads and comes back through a queue.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

mod attention;
mod channel;
mod disk;
pub mod initiator;
mod journal;
mod monitor;
mod polling;
mod pool;
mod port;
pub mod scsi;
mod target;
mod task;
mod timing;
pub mod wire;

pub use disk::{Image, Medium};
pub use monitor::{DiskReport, Monitor};
pub use port::TargetPort;
pub use target::Target;

/// The limits that bound what an initiator can make the target hold.
pub mod limits {
    /// The requests that a channel may have unanswered.
    pub const CREDITS: u32 = 128;
    /// The longest request, with its immediate data, in bytes.
    pub const MAX_REQUEST: usize = 16 << 10;
    /// The most data that one command moves, in bytes.
    pub const MAX_TRANSFER: usize = 4 << 20;
    /// The most descriptors in an indirect table. Linux has the same limit.
    pub const MAX_DESCRIPTORS: usize = 2048;
    /// What a channel's running commands may hold of memory, or ask of the disk, in bytes. Others
    /// wait their turn.
    pub const CHANNEL_BUDGET: usize = 8 << 20;
    /// The most disks of one target. Each has threads of its own.
    pub const MAX_DISKS: usize = 64;
    /// How many initiators the target remembers, so as to tell one that returns of a resize.
    pub const REMEMBERED_INITIATORS: usize = 1024;
    /// The most channels.
    pub const MAX_CHANNELS: usize = 256;
    /// The most channels from one address.
    pub const MAX_CHANNELS_PER_HOST: usize = 64;
}

/// The big-endian number that up to 8 bytes spell.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Fills a field of up to 8 bytes with the low end of `value`, big-endian.
fn put(field: &mut [u8], value: u64) {
    field.copy_from_slice(&value.to_be_bytes()[8 - field.len()..]);
}

/// FNV-1a. The names of disks come from it, so it must never change.
fn fnv1a(parts: &[&[u8]]) -> u64 {
    parts.iter().copied().flatten().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
