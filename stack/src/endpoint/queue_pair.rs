//! Queue pairs: one reliable connection each.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use super::{
    CompletionQueue, Endpoint, Handshake, ProtectionDomain, SharedReceiveQueue, check_depth,
};
use crate::engine::{Engine, PairPlan};
use crate::limits::MAX_QUEUE_DEPTH;
use crate::net::Origin;
use crate::queues::Receive;
use crate::{
    Buffers, ConnectionInfo, Error, ErrorKind, PostError, Result, ScatterList, State, Work,
};

const NOT_CONNECTING: Error =
    Error::fixed(ErrorKind::InvalidInput, "the queue pair is not connecting");

/// The queues of a new [`QueuePair`]. A reference to a completion queue converts to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueuePairOptions {
    send_completions: CompletionQueue,
    receive_completions: CompletionQueue,
    send_depth: usize,
    receive_depth: usize,
    shared_receives: Option<SharedReceiveQueue>,
}

impl QueuePairOptions {
    /// Both queues are 256 deep, and complete on `completions`.
    pub fn new(completions: &CompletionQueue) -> Self {
        Self {
            send_completions: completions.clone(),
            receive_completions: completions.clone(),
            send_depth: 256,
            receive_depth: 256,
            shared_receives: None,
        }
    }

    /// Completes receives on a queue of their own.
    pub fn receive_completions(self, completions: &CompletionQueue) -> Self {
        Self { receive_completions: completions.clone(), ..self }
    }

    /// How much work may be posted and not yet complete.
    pub fn send_depth(self, send_depth: usize) -> Self {
        Self { send_depth, ..self }
    }

    /// How many receives may be posted and not yet used.
    pub fn receive_depth(self, receive_depth: usize) -> Self {
        Self { receive_depth, ..self }
    }

    /// Takes receives from a shared queue of the same domain.
    pub fn shared_receives(self, queue: &SharedReceiveQueue) -> Self {
        Self { shared_receives: Some(queue.clone()), ..self }
    }
}

impl From<&CompletionQueue> for QueuePairOptions {
    fn from(completions: &CompletionQueue) -> Self {
        Self::new(completions)
    }
}

/// A send queue and a receive queue, joined to one peer.
///
/// Work may be posted before it connects. Dropping it closes the connection after the work that
/// has completed, and drops the rest with its buffers.
pub struct QueuePair {
    pub(super) endpoint: Endpoint,
    pub(super) key: usize,
    id: u64,
    /// Keeps the queues alive that the engine names by key.
    _queues: QueuePairOptions,
}

impl ProtectionDomain {
    /// A new queue pair, from its [`CompletionQueue`](crate::CompletionQueue) or from
    /// [`QueuePairOptions`].
    ///
    /// # Errors
    ///
    /// [`LimitReached`](crate::ErrorKind::LimitReached) if a depth is above [`MAX_QUEUE_DEPTH`],
    /// and [`InvalidInput`](crate::ErrorKind::InvalidInput) if a queue belongs to another endpoint
    /// or domain.
    pub fn queue_pair(&self, options: impl Into<QueuePairOptions>) -> Result<QueuePair> {
        QueuePair::new(self, options.into())
    }
}

impl QueuePair {
    pub(super) fn new(domain: &ProtectionDomain, options: QueuePairOptions) -> Result<Self> {
        let endpoint = domain.endpoint.clone();
        check_depth("send queue", options.send_depth, MAX_QUEUE_DEPTH)?;
        check_depth("receive queue", options.receive_depth, MAX_QUEUE_DEPTH)?;
        for completions in [&options.send_completions, &options.receive_completions] {
            endpoint.require_same(&completions.0.endpoint, "completion queue")?;
        }
        if let Some(SharedReceiveQueue(shared)) = &options.shared_receives {
            endpoint.require_same(&shared.domain.endpoint, "shared receive queue")?;
            if shared.domain.id != domain.id {
                return Err(Error::invalid(
                    "the shared receive queue belongs to another protection domain",
                ));
            }
        }
        let (key, id) = endpoint.lock().create_pair(&PairPlan {
            domain: domain.id,
            send_completions: options.send_completions.0.key,
            receive_completions: options.receive_completions.0.key,
            send_depth: options.send_depth,
            receive_depth: options.receive_depth,
            shared_receives: options.shared_receives.as_ref().map(|shared| shared.0.key),
        });
        Ok(Self { endpoint, key, id, _queues: options })
    }

    /// A number that no other queue pair of the endpoint has had. Completions and events carry it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Connects to a listener, and blocks until it answers or the timeout passes.
    ///
    /// # Errors
    ///
    /// Those of [`QueuePair::start_connect`], and then those of [`QueuePair::wait_connected`].
    pub fn connect(
        &self,
        address: SocketAddr,
        handshake: impl Into<Handshake>,
    ) -> Result<ConnectionInfo> {
        self.start_connect(address, handshake)?;
        self.wait_connected()
    }

    /// Sleeps until [`QueuePair::start_connect`] has succeeded or failed. Each try has the
    /// timeout. A connection that has ended since it was made still counts as a success.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the queue pair is idle, or was disconnected before it
    /// connected. After any other error it is closed, and its work is flushed:
    ///
    /// - [`ErrorKind::Refused`], [`ErrorKind::Unreachable`], [`ErrorKind::TimedOut`]: no listener
    ///   answered.
    /// - [`ErrorKind::Rejected`]: the listener's program said no.
    /// - [`ErrorKind::Protocol`]: the peer is not iWARP.
    /// - [`ErrorKind::TerminateSent`]: its terms cannot be met.
    /// - [`ErrorKind::ConnectionLost`]: the queue pair was aborted.
    pub fn wait_connected(&self) -> Result<ConnectionInfo> {
        let answer = self.endpoint.shared().wait(Duration::MAX, |engine| self.answer(engine));
        answer.unwrap_or(Err(NOT_CONNECTING))
    }

    /// How connecting has ended, once it has.
    pub(super) fn answer(&self, engine: &mut Engine) -> Option<Result<ConnectionInfo>> {
        let connection = engine.connection(self.key);
        let failure = connection.error().cloned().unwrap_or(NOT_CONNECTING);
        (connection.state() != State::Connecting).then(|| {
            // It did connect if it has read depths, even if it has ended since.
            engine.pair_info(self.key).filter(|info| info.read_depths.is_some()).ok_or(failure)
        })
    }

    /// Starts to connect. [`QueuePair::state`] and the events tell the outcome. It blocks only
    /// while it attaches to an interface for the first time.
    ///
    /// # Errors
    ///
    /// The queue pair is unchanged.
    ///
    /// - [`ErrorKind::InvalidInput`]: it is not idle, or the address is unspecified, multicast,
    ///   link-local with no interface, or has port 0.
    /// - [`ErrorKind::LimitReached`]: the handshake passes a limit, or the endpoint has its limit
    ///   of connections.
    /// - [`ErrorKind::Unreachable`]: no route leads to the address.
    /// - [`ErrorKind::InUse`], [`ErrorKind::AddressNotAvailable`]: the source cannot be had.
    /// - [`ErrorKind::System`]: the process is out of descriptors.
    /// - Those of [a transport that was asked for by name](crate::EndpointBuilder::transport).
    pub fn start_connect(
        &self,
        address: SocketAddr,
        handshake: impl Into<Handshake>,
    ) -> Result<()> {
        let handshake = handshake.into();
        let mut engine = self.endpoint.lock();
        let Handshake { source, retry_refused, retries_rejections, last_call, .. } = handshake;
        let origin = Origin { address: source, traffic_class: handshake.traffic_class };
        let offer = handshake.into_offer(&engine.settings);
        engine.connect(self.key, address, origin, offer)?;
        if retries_rejections {
            engine.connection(self.key).retry_rejections();
        }
        let until = engine.now() + retry_refused;
        engine.connection(self.key).retry_refused(until);
        engine.connection(self.key).set_last_call(last_call);
        Ok(())
    }

    /// Queues `work`, and starts to send it, without blocking. On a connection that is closing or
    /// closed it is accepted, and flushed. What only the peer can check fails the connection later.
    ///
    /// # Errors
    ///
    /// The connection is unharmed, and the error holds the buffers.
    ///
    /// - [`ErrorKind::QueueFull`]: the send queue or its completion queue is full.
    /// - [`ErrorKind::LimitReached`]: the message has too many bytes or pieces.
    /// - [`ErrorKind::LocalProtection`]: a local span is not registered for this use.
    /// - [`ErrorKind::InvalidInput`]: the work is malformed (see [`Work`]), or is a Read or an
    ///   atomic on a connection whose ORD is 0.
    #[inline]
    pub fn post(&self, work: Work) -> Result<(), PostError> {
        self.endpoint.lock().post(self.key, work)
    }

    /// Posts all of `batch` at once, so that small messages share frames.
    ///
    /// # Errors
    ///
    /// As for [`QueuePair::post`]. The work that was refused stays in `batch`, with all after it.
    pub fn post_all(&self, batch: &mut VecDeque<Work>) -> Result<()> {
        self.endpoint.lock().post_all(self.key, batch)
    }

    /// Offers `memory` for the peer's next Send or immediate data. The completion carries `id`.
    /// A Send that is longer than `memory` terminates the connection.
    ///
    /// # Errors
    ///
    /// The connection is unharmed, and the error holds the buffers.
    ///
    /// - [`ErrorKind::QueueFull`]: the receive queue or its completion queue is full.
    /// - [`ErrorKind::LimitReached`]: the memory has too many bytes or pieces.
    /// - [`ErrorKind::LocalProtection`]: a span is not registered for writing.
    /// - [`ErrorKind::InvalidInput`]: the queue pair has a shared receive queue.
    #[inline]
    pub fn post_receive(&self, id: u64, memory: impl Into<ScatterList>) -> Result<(), PostError> {
        let receive = Receive { id, memory: memory.into() };
        self.endpoint.lock().post_receive(self.key, receive)
    }

    /// The buffers of unsignalled work that has succeeded since the last completion.
    pub fn reclaim(&self) -> Buffers {
        self.endpoint.lock().connection(self.key).reclaim()
    }

    /// Starts an orderly close, and returns at once. Work that was posted still goes out; what is
    /// left when the peer has closed too is flushed. One that has not connected yet closes at once.
    /// Calling it again does no harm.
    pub fn disconnect(&self) {
        self.endpoint.lock().disconnect(self.key);
    }

    /// Closes and flushes all work at once, without waiting for the peer. Unless it had closed
    /// already, [`QueuePair::error`] then tells [`ErrorKind::ConnectionLost`].
    pub fn abort(&self) {
        self.endpoint.lock().abort(self.key);
    }

    /// Sleeps for up to `timeout` until the connection has closed, from either end. `None` if it
    /// has not.
    ///
    /// # Errors
    ///
    /// That of [`QueuePair::error`], unless it closed in good order.
    pub fn wait_closed(&self, timeout: Duration) -> Option<Result<()>> {
        self.endpoint.shared().wait(timeout, |engine| self.ending(engine))
    }

    /// How the connection has ended, once it has.
    pub(super) fn ending(&self, engine: &mut Engine) -> Option<Result<()>> {
        let connection = engine.connection(self.key);
        (connection.state() == State::Closed)
            .then(|| connection.error().cloned().map_or(Ok(()), Err))
    }

    /// Where the queue pair is in its life.
    pub fn state(&self) -> State {
        self.endpoint.lock().connection(self.key).state()
    }

    /// Why the connection failed, if it has. Besides the kinds of [`QueuePair::wait_connected`],
    /// it may be [`ErrorKind::TerminateReceived`], or that of posted work which could not go on.
    pub fn error(&self) -> Option<Error> {
        self.endpoint.lock().connection(self.key).error().cloned()
    }

    /// What was negotiated and has been moved, after the end too. `None` if it never began to
    /// connect.
    pub fn info(&self) -> Option<ConnectionInfo> {
        self.endpoint.lock().pair_info(self.key)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // Bound, so that its buffers are freed after the lock is.
        let _connection = {
            let mut engine = self.endpoint.lock();
            engine.resources.regions.restrict(self.id, None);
            engine.destroy_pair(self.key)
        };
    }
}
