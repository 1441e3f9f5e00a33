//! The calls of libibverbs.

pub mod asynchronous;
pub mod completions;
pub mod context;
pub mod device;
pub mod memory;
pub mod posting;
pub mod queue_pair;
pub mod shared_receives;
