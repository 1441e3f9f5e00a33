//! C's conventions: how a call fails, how an object is held, and how events are read.

pub mod call;
pub mod events;
pub mod object;
pub mod public;
pub mod session;
