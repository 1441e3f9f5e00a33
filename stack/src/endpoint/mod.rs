//! The public handles. Each holds its endpoint, and reaches the engine through one lock.

#[cfg(feature = "tokio")]
mod asynchronous;
mod background;
mod builder;
mod domain;
mod handshake;
mod listener;
mod plain;
mod queue_pair;
mod queues;
mod region;
mod shared;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use self::builder::EndpointBuilder;
pub use self::domain::{ProtectionDomain, SharedReceiveQueue};
pub use self::handshake::Handshake;
pub use self::listener::{ConnectionRequest, Listener};
pub use self::plain::{Stream, StreamListener};
pub use self::queue_pair::{QueuePair, QueuePairOptions};
pub use self::queues::{CompletionQueue, EventQueue};
pub use self::region::{MemoryRegion, MemoryWindow, PostedWindow};
use self::shared::{Guard, Shared};
use crate::engine::Engine;
use crate::{Counters, Error, ErrorKind, Result};

/// How long the last drop waits for peers to close too, once they have all our bytes, so that
/// they meet no reset.
const LAST_GOODBYE: Duration = Duration::from_millis(500);

/// One RDMA engine with its transports: what a device is to verbs.
///
/// Every handle is `Send` and `Sync`, and keeps its endpoint open. Polling or waiting on any of
/// them drives all of the endpoint's connections. Dropping the last one waits, up to the timeout,
/// until the peers have what was sent, so that its connections end in good order.
///
/// Sockets are made in the network namespace of whichever thread makes or drives the call, so keep
/// all threads that use an endpoint in the namespace in which it was opened.
#[derive(Clone)]
pub struct Endpoint(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    background: Option<JoinHandle<()>>,
}

impl Endpoint {
    /// Has the background thread drive the endpoint from now on, since the caller is about to
    /// block. It is for `placewire-verbs`, and no part of the promised API.
    #[doc(hidden)]
    pub fn hand_over(&self) {
        self.shared().handover.summon();
    }

    /// Opens an endpoint with the default settings. Nothing is attached to an interface until
    /// something connects or listens.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::System`] if the process is out of descriptors or threads.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// The settings of a new endpoint.
    pub fn builder() -> EndpointBuilder {
        EndpointBuilder::default()
    }

    /// A new group of regions and queue pairs that may use each other.
    pub fn protection_domain(&self) -> ProtectionDomain {
        ProtectionDomain::new(self)
    }

    /// A queue for `depth` completions. It never overflows: work that was accepted always gets
    /// its completion, and while `depth` or more wait, posting fails with [`ErrorKind::QueueFull`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if `depth` is 0, [`ErrorKind::LimitReached`] if it is above
    /// [`MAX_COMPLETIONS`](crate::limits::MAX_COMPLETIONS), and [`ErrorKind::System`] if the
    /// process is out of descriptors.
    pub fn completion_queue(&self, depth: usize) -> Result<CompletionQueue> {
        CompletionQueue::new(self, depth)
    }

    /// The queue of the endpoint's [`Event`](crate::Event)s, which are kept while it exists. Of
    /// earlier ones it hears only of the listeners that still have something to take.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the endpoint has one already, and [`ErrorKind::System`] if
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
    /// - [`ErrorKind::InUse`]: the port is taken.
    /// - [`ErrorKind::AddressNotAvailable`]: the address is not this host's.
    /// - [`ErrorKind::PermissionDenied`]: the port needs privilege.
    /// - [`ErrorKind::InvalidInput`]: a link-local address names no interface.
    /// - Those of [a transport that was asked for by name](EndpointBuilder::transport).
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        Listener::new(self, address)
    }

    /// Listens for plain TCP connections.
    ///
    /// # Errors
    ///
    /// As for [`Endpoint::listen`], and [`ErrorKind::Unsupported`] on the SCTP transport.
    pub fn listen_stream(&self, address: SocketAddr) -> Result<StreamListener> {
        StreamListener::new(self, address)
    }

    /// Opens a plain TCP connection, through the same transports as RDMA. It blocks for up to the
    /// timeout.
    ///
    /// # Errors
    ///
    /// Those of [`QueuePair::start_connect`] that concern the address, the limit and the
    /// transport. Then [`ErrorKind::Refused`], [`ErrorKind::Unreachable`] or
    /// [`ErrorKind::TimedOut`]. [`ErrorKind::Unsupported`] on the SCTP transport.
    pub fn connect_stream(&self, address: SocketAddr) -> Result<Stream> {
        Stream::connect(self, address)
    }

    /// Drives the connections for one round, as a poll of an empty queue does. True if there was
    /// anything to do.
    pub fn progress(&self) -> bool {
        self.shared().handover.note_poll();
        self.lock().poll()
    }

    /// Blocks, for up to the timeout, until peers have the bytes of queue pairs that were
    /// disconnected, aborted or dropped, and of dropped streams. It then gives those peers half a
    /// second to close too. It neither waits for open connections nor tells of a failure.
    ///
    /// Dropping the last handle does the same. `exit` does not, so call this before it.
    pub fn drain(&self) {
        drain(self.shared());
    }

    /// What the endpoint holds and has counted.
    pub fn counters(&self) -> Counters {
        self.lock().counters()
    }

    pub(crate) fn start(engine: Engine) -> Result<Self> {
        let wants_thread = engine.settings.background;
        let shared = Arc::new(Shared::new(engine)?);
        let spawn = || {
            let shared = Arc::clone(&shared);
            placewire_sys::thread::spawn("placewire", move || background::run(&shared))
        };
        let background = wants_thread.then(spawn).transpose();
        let background =
            background.map_err(|error| Error::system("start the background thread", error))?;
        Ok(Self(Arc::new(Owner { shared, background })))
    }

    #[cfg(feature = "internals")]
    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        work(&mut self.lock())
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.0.shared
    }

    #[inline]
    fn lock(&self) -> Guard<'_> {
        self.shared().lock()
    }

    fn require_same(&self, other: &Self, what: &str) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &other.0) {
            return Err(Error::invalid(format!("the {what} belongs to another endpoint")));
        }
        Ok(())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.handover.stop();
        // A waker that runs on the background thread may drop the last handle.
        let is_other = |it: &JoinHandle<()>| it.thread().id() != thread::current().id();
        if let Some(thread) = self.background.take().filter(is_other) {
            // Its panic, if it had one, has been printed, and a second would abort.
            let _ = thread.join();
        }
        drain(&self.shared);
    }
}

fn drain(shared: &Shared) {
    let (timeout, real_time) = {
        let engine = shared.lock();
        (engine.settings.timeouts.peer, engine.is_real_time())
    };
    if real_time {
        shared.wait(timeout, |engine| (!engine.has_undelivered()).then_some(()));
        shared.wait(LAST_GOODBYE, |engine| (!engine.has_closing_links()).then_some(()));
    }
}

fn check_depth(what: &str, depth: usize, limit: usize) -> Result<()> {
    if depth > limit {
        let text = format!("a {what} of depth {depth} is above the limit of {limit}");
        return Err(Error::new(ErrorKind::LimitReached, text));
    }
    Ok(())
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
