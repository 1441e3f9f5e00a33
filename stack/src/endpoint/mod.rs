//! The public handles. Each holds its endpoint, and reaches the engine through one lock.

mod background;
mod builder;
mod domain;
#[cfg(feature = "tokio")]
mod futures;
mod handshake;
mod lease;
mod listener;
mod owner;
mod ping_pong;
mod plain;
mod queue_pair;
mod queues;
mod region;
mod service;
mod shared;
mod verbs;

use std::net::SocketAddr;

pub use self::builder::EndpointBuilder;
pub use self::domain::{ProtectionDomain, SharedReceiveQueue};
#[cfg(feature = "tokio")]
pub use self::futures::{Connection, Memory, Server};
pub use self::handshake::Handshake;
use self::listener::Listening;
pub use self::listener::{ConnectionRequest, Listener};
pub use self::owner::Endpoint;
use self::owner::check_depth;
pub use self::plain::{Stream, StreamListener};
pub use self::queue_pair::{QueuePair, QueuePairOptions};
pub use self::queues::{CompletionQueue, EventQueue};
pub use self::region::{MemoryRegion, MemoryWindow, PostedWindow};
use crate::net::{Families, Service};
use crate::{Counters, Result};

impl Endpoint {
    /// Opens an endpoint with the default settings. Nothing is attached to an interface until
    /// something connects or listens.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::System`](crate::ErrorKind::System) if the process is out of descriptors or threads.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// The settings of a new endpoint.
    pub fn builder() -> EndpointBuilder {
        EndpointBuilder::default()
    }

    /// A new group of regions and queue pairs that may use each other.
    pub fn protection_domain(&self) -> ProtectionDomain {
        ProtectionDomain { endpoint: self.clone(), id: self.lock().new_id() }
    }

    /// A queue for `depth` completions. It never overflows: work that was accepted always gets
    /// its completion, and while `depth` or more wait, posting fails with [`ErrorKind::QueueFull`](crate::ErrorKind::QueueFull).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if `depth` is 0, [`ErrorKind::LimitReached`](crate::ErrorKind::LimitReached) if it is above
    /// [`MAX_COMPLETIONS`](crate::limits::MAX_COMPLETIONS), and [`ErrorKind::System`](crate::ErrorKind::System) if the
    /// process is out of descriptors.
    pub fn completion_queue(&self, depth: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(self, depth)
    }

    /// The queue of the endpoint's [`Event`](crate::Event)s, which are kept while it exists. Of
    /// earlier ones it hears only of the listeners that still have something to take.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if the endpoint has one already, and [`ErrorKind::System`](crate::ErrorKind::System) if
    /// the process is out of descriptors.
    pub fn event_queue(&self) -> Result<EventQueue> {
        EventQueue::new(self)
    }

    /// Listens for RDMA connections. Port 0 picks a free one, and `[::]` takes IPv4 too.
    ///
    /// The first call that attaches to an interface blocks while the driver sets it up.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InUse`](crate::ErrorKind::InUse): the port is taken.
    /// - [`ErrorKind::AddressNotAvailable`](crate::ErrorKind::AddressNotAvailable): the address is not this host's.
    /// - [`ErrorKind::PermissionDenied`](crate::ErrorKind::PermissionDenied): the port needs privilege.
    /// - [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput): a link-local address names no interface.
    /// - Those of [a transport that was asked for by name](EndpointBuilder::transport).
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        Listening::new(self, (address, Families::Both), Service::Rdma).map(Listener)
    }

    /// Listens for plain TCP connections.
    ///
    /// # Errors
    ///
    /// As for [`Endpoint::listen`], and [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) on the SCTP transport.
    pub fn listen_stream(&self, address: SocketAddr) -> Result<StreamListener> {
        Listening::new(self, (address, Families::Both), Service::Plain).map(StreamListener)
    }

    /// Opens a plain TCP connection, through the same transports as RDMA. It blocks for up to the
    /// timeout.
    ///
    /// # Errors
    ///
    /// Those of [`QueuePair::start_connect`] that concern the address, the limit and the
    /// transport. Then [`ErrorKind::Refused`](crate::ErrorKind::Refused), [`ErrorKind::Unreachable`](crate::ErrorKind::Unreachable) or
    /// [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut). [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) on the SCTP transport.
    pub fn connect_stream(&self, address: SocketAddr) -> Result<Stream> {
        Stream::connect(self, address)
    }

    /// Drives the connections for one round, as a poll of an empty queue does. True if there was
    /// anything to do.
    pub fn progress(&self) -> bool {
        self.lock().poll_engine()
    }

    /// Blocks, for up to the timeout, until peers have the bytes of queue pairs that were
    /// disconnected, aborted or dropped, and of dropped streams. It then gives those peers half a
    /// second to close too. It neither waits for open connections nor tells of a failure.
    ///
    /// Dropping the last handle does the same. `exit` does not, so call this before it.
    pub fn drain(&self) {
        self.drain_engines();
    }

    /// What the engine holds and has counted.
    pub fn counters(&self) -> Counters {
        self.lock().counters()
    }
}

/// Handles show only their type and their number, so that printing one takes no lock.
macro_rules! debug_as {
    ($($handle:ty $(: $method:ident)?),*) => {$(
        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($handle))$(.field(stringify!($method), &self.$method()))?.finish_non_exhaustive()
            }
        }
    )*};
}

debug_as!(
    Endpoint, ProtectionDomain, CompletionQueue, EventQueue, SharedReceiveQueue: id, QueuePair: id,
    MemoryRegion: span, MemoryWindow: span, Listener: address, ConnectionRequest: info,
    StreamListener: address, Stream: remote
);
