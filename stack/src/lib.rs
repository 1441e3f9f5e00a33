//! RDMA on any Ethernet port, with no RDMA adapter and no kernel module.
//!
//! placewire speaks standard iWARP over its own TCP, or over the kernel's. With the default feature
//! `tokio`, start from `Server::bind` and `Connection::connect`, whose operations are futures.
//!
//! Below those are the objects of the verbs, which need no runtime. They start from [`Endpoint`]:
//!
//! ```
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! # What all calls share
//!
//! - **Errors.** A failure has an [`ErrorKind`] to match on, and a sentence for people, whose
//!   words may change. A failure of posted work comes in its [`Completion`].
//! - **Blocking.** Only a call that says so waits for a peer. Any call may wait briefly for its
//!   endpoint's lock. A signal does not end a wait.
//! - **Timeouts.** A wait returns `None` when its time is up. With [`Duration::ZERO`] it only
//!   polls, and with [`Duration::MAX`] it never returns `None`. "The timeout" is that of
//!   [`EndpointBuilder::timeout`].
//! - **Panics.** Only a call that says so panics, and never because of what a peer sent.
//! - **Threads.** Every type is `Send` and `Sync`. A forked child must neither use nor drop the
//!   handles that it inherits.
//!
//! [`Duration::ZERO`]: std::time::Duration::ZERO
//! [`Duration::MAX`]: std::time::Duration::MAX

#![warn(missing_debug_implementations, unnameable_types)]
#![warn(clippy::exhaustive_enums, clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod endpoint;
mod engine;
mod error;
mod info;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
#[allow(missing_debug_implementations)]
pub mod internals;
mod iwarp;
pub mod limits;
mod memory;
mod net;
mod queues;
mod stream;
mod tcp;
#[doc(hidden)]
pub mod verbs;

pub use endpoint::{
    CompletionQueue, ConnectionRequest, Endpoint, EndpointBuilder, EventQueue, Handshake, Listener,
    MemoryRegion, MemoryWindow, ProtectionDomain, QueuePair, QueuePairOptions, SharedReceiveQueue,
    Stream, StreamListener,
};
#[cfg(feature = "tokio")]
pub use endpoint::{Connection, Memory, Server};
pub use error::{Error, ErrorKind, Result, Terminate};
pub use info::{
    ConnectionInfo, Counters, PathInfo, ReadDepths, ReadyToReceive, State, Transport,
    TransportChoice,
};
pub use memory::{Access, Buffer, Buffers, Grant, MappedFile, ScatterList, Span};
pub use net::{Dpdk, InterfaceReport, Subnet, resolve, resolve_all, survey, try_addresses};
pub use queues::{Completion, Event, Notify, Operation, PostError, Work};

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
