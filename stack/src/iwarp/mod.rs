//! The iWARP protocols. They do no I/O and read no clock.

pub(crate) mod ddp;
pub(crate) mod lower;
pub(crate) mod mpa;
mod quirks;
pub(crate) mod rdmap;
pub(crate) mod sctp;
pub(crate) mod timing;
pub(crate) mod wire;
