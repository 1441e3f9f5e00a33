//! The calls of librdmacm.

pub mod channel;
pub mod connection;
pub mod id;
pub mod lookup;
pub mod queues;
pub mod route;
pub mod rsocket;
