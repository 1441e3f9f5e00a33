//! RDMAP (RFC 5040, RFC 7306): operations, their order and their completion.

mod connection;
mod fault;
mod inbound;
mod linger;
mod negotiation;
mod requester;
mod responder;
mod session;
mod step;
#[cfg(test)]
mod tests;
mod watchdog;

pub(crate) use connection::{Connection, Timeouts};
pub(crate) use linger::Linger;
pub(crate) use negotiation::{Offer, reject};
pub(crate) use requester::Requester;
pub(crate) use session::SEND_SHARE;
pub(crate) use step::Step;
