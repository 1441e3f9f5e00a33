//! The calls of libibverbs.

pub mod address;
pub mod asynchronous;
pub mod completions;
pub mod context;
pub mod device;
mod entries;
pub mod extended_completions;
pub mod extended_queue_pair;
pub mod memory;
pub mod modify;
pub mod posting;
pub mod queue_pair;
pub mod shared_receives;
mod table;
mod watched;
mod work;
