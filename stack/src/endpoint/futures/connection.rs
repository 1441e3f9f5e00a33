//! A connection whose operations are futures.

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Memory;
use super::dial::{default_endpoint, try_each};
use super::operation::Operation;
use super::receiving::Receiving;
use crate::endpoint::{CompletionQueue, ProtectionDomain, QueuePair, QueuePairOptions};
use crate::queues::Mailbox;
use crate::{
    Buffer, Buffers, Completion, ConnectionInfo, Endpoint, Error, ErrorKind, Grant, MappedFile,
    MemoryRegion, PostError, Result, ScatterList, Span, Work,
};

/// The most operations that may be under way, those whose futures were dropped included.
const MOST_OPERATIONS: usize = 65_536;
/// After so many bytes, [`Connection::feed`] waits for them. A message counts for at least the second.
const FEED_WINDOW: usize = 1 << 20;
const FEED_LEAST: usize = 1 << 10;

/// A reliable connection that carries messages, and opens memory to its peer.
///
/// ```
/// use placewire::{Access, Connection, Server, Span};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = Server::bind("127.0.0.1:0").await?;
/// let (near, far) = tokio::try_join!(Connection::connect(server.address()), server.accept())?;
///
/// let region = far.register(b"hello".to_vec(), Access::REMOTE_READ)?;
/// far.send(region.span().to_bytes()).await?;
///
/// let span = Span::from_bytes(&near.receive().await?.ok_or("closed")?)?;
/// assert_eq!(&near.read(span).await?[..], b"hello");
/// # Ok(())
/// # }
/// ```
///
/// Any number of tasks may share it, in an `Arc`. Operations start when they are first polled, go out in
/// that order, and complete in that order.
///
/// # Cancelling
///
/// Any future may be dropped at any time, and no other is affected. An operation that has started runs to
/// its end, and its memory is then kept for [`Connection::reclaim`]. A dropped `receive` takes no message.
///
/// # Errors
///
/// An operation that is refused, as by [`QueuePair::post`], leaves the connection unharmed. Any other
/// failure means that the connection has ended, and tells why. A [`PostError`] holds the memory.
///
/// Dropping the connection closes it, after the operations that have completed.
#[derive(Debug)]
pub struct Connection {
    pub(super) pair: QueuePair,
    domain: ProtectionDomain,
    mailbox: usize,
    max_message: usize,
    /// What was fed since that last waited.
    fed: AtomicUsize,
}

impl Endpoint {
    /// Like [`Connection::connect`], with this endpoint's settings.
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn connect(&self, address: impl Display) -> Result<Connection> {
        try_each(address.to_string(), |address| async move {
            let connection = Connection::idle(self.protection_domain())?;
            connection.pair.connect_async(address, ()).await.map(|_| connection)
        })
        .await
    }
}

impl Connection {
    /// Connects to a [`Server`](crate::Server), or any iWARP listener, and waits until that accepts.
    ///
    /// The address is a `SocketAddr`, or text as for [`resolve`](crate::resolve), with a port. All the
    /// addresses of a host name are tried, in turn.
    ///
    /// It uses an endpoint that the whole process shares, with the default settings and
    /// [`wait_for_stopped_peers`](crate::EndpointBuilder::wait_for_stopped_peers).
    ///
    /// # Errors
    ///
    /// Those of [`resolve`](crate::resolve) and of [`QueuePair::connect`].
    pub async fn connect(address: impl Display) -> Result<Self> {
        default_endpoint()?.connect(address).await
    }

    pub(super) fn idle(domain: ProtectionDomain) -> Result<Self> {
        let completions = CompletionQueue::without_descriptor(&domain.endpoint)?;
        let options = QueuePairOptions::new(&completions).send_depth(1).receive_depth(0);
        let (pair, mailbox) = (domain.queue_pair(options)?, completions.0.key);
        let mut engine = domain.endpoint.lock();
        let max_message = engine.settings.max_message;
        engine.resources.mailboxes.insert(mailbox, Mailbox::new(max_message));
        engine.connection(pair.key).use_mailbox(MOST_OPERATIONS);
        drop(engine);
        Ok(Self { pair, domain, mailbox, max_message, fed: 0.into() })
    }

    /// Sends a message, and gives its memory back once it is as safe as it would be in a socket, and so
    /// no longer depends on this process. Where the kernel is bypassed, that takes a round trip.
    ///
    /// # Errors
    ///
    /// See [`Connection`].
    #[inline]
    pub async fn send<M: Memory>(&self, message: M) -> Result<M, PostError> {
        self.with(message, Work::send).await
    }

    /// Sends a message without waiting for it, unless about a megabyte is on its way. For a stream of
    /// messages this is much faster than [`Connection::send`]. They are safe only once a later `send` or
    /// [`Connection::close`] has succeeded.
    ///
    /// # Errors
    ///
    /// See [`Connection`].
    #[expect(clippy::missing_panics_doc, reason = "its first poll is its last")]
    pub async fn feed(&self, message: impl Memory) -> Result<(), PostError> {
        let (memory, _) = message.lend();
        let len = memory.len().clamp(FEED_LEAST, FEED_WINDOW);
        let operation = self.operation(Work::send(memory));
        if self.fed.fetch_add(len, Ordering::Relaxed) + len >= FEED_WINDOW {
            operation.await?;
            self.fed.store(0, Ordering::Relaxed);
            return Ok(());
        }
        let mut operation = Some(operation);
        poll_fn(|context| operation.take().expect("it is polled once").detach(context)).await
    }

    /// The peer's next message, whole, or `None` once the peer has closed and none is left. Of several
    /// tasks that wait, one gets it. Immediate data comes as a message of 8 bytes, big-endian.
    ///
    /// While a megabyte of messages waits, the peer is held back, with all that it posts after them.
    ///
    /// # Errors
    ///
    /// Why the connection failed, once the messages from before that have been taken.
    #[inline]
    pub async fn receive(&self) -> Result<Option<Buffer>> {
        Receiving::new(&self.pair, self.mailbox, None).await
    }

    /// Like [`Connection::receive`], into a `Vec<u8>`, `BytesMut`, `Bytes` or [`Buffer`], whose contents it
    /// replaces. That grows if its capacity is too small.
    ///
    /// A message that arrives during the wait is placed straight into it, and an earlier one is copied.
    /// Tasks that receive at once may get each other's buffers. A buffer that no message came for is kept
    /// for [`Connection::reclaim`].
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn receive_into<B: Into<Buffer> + From<Buffer>>(
        &self,
        buffer: B,
    ) -> Result<Option<B>> {
        Ok(Receiving::new(&self.pair, self.mailbox, Some(buffer.into().into_empty()))
            .await?
            .map(B::from))
    }

    /// Reads all of `remote`, which the peer has registered, into a new buffer.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LimitReached`] if it is longer than
    /// [`max_message`](crate::EndpointBuilder::max_message). A span that the peer has not opened for
    /// reading ends the connection.
    pub async fn read(&self, remote: Span) -> Result<Buffer> {
        if remote.len > self.max_message as u64 {
            let (len, limit) = (remote.len, self.max_message);
            let text = format!(
                "a span of {len} bytes is above the limit of {limit}; read it in slices, or use read_into"
            );
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        Ok(self.read_into(Buffer::zeroed(remote.len as usize), remote).await?)
    }

    /// Fills the whole length of `memory` from the start of `remote`.
    ///
    /// # Errors
    ///
    /// See [`Connection`]. It is refused if `memory` is read-only, is longer than `remote`, or is empty
    /// while `remote` is not.
    pub async fn read_into<M: Memory>(&self, memory: M, remote: Span) -> Result<M, PostError> {
        self.with(memory, |local| match local.len() {
            0 if remote.len > 0 => Work::refused(
                "the memory to read into is empty: it needs a length, not only a capacity",
                local,
            ),
            _ => Work::read(local, remote),
        })
        .await
    }

    /// Writes `memory` to the start of `remote`. It completes as [`Connection::send`] does, which may be
    /// before the peer has checked the span. The peer's program is not told, but when it receives a later
    /// message, the bytes are in place.
    ///
    /// # Errors
    ///
    /// See [`Connection`]. It is refused if `memory` is longer than `remote`.
    pub async fn write<M: Memory>(&self, memory: M, remote: Span) -> Result<M, PostError> {
        self.with(memory, |local| Work::write(local, remote)).await
    }

    /// Adds to the 8-byte aligned word at the start of `remote`, and returns its old value.
    ///
    /// # Errors
    ///
    /// See [`Connection`] and [`Work::fetch_add`].
    pub async fn fetch_add(&self, remote: Span, add: u64) -> Result<u64> {
        Ok(self.operation(Work::fetch_add((), remote, add)).await?.value().unwrap_or_default())
    }

    /// Stores `swap` in the word at the start of `remote` if it holds `compare`. Returns its old value.
    ///
    /// # Errors
    ///
    /// As for [`Connection::fetch_add`].
    pub async fn compare_swap(&self, remote: Span, compare: u64, swap: u64) -> Result<u64> {
        let work = Work::compare_swap((), remote, compare, swap);
        Ok(self.operation(work).await?.value().unwrap_or_default())
    }

    /// Runs any [`Work`], such as one of several pieces. It is always signalled, and its id is replaced.
    ///
    /// # Errors
    ///
    /// See [`Connection`].
    pub async fn run(&self, work: Work) -> Result<Completion, PostError> {
        self.operation(work).await
    }

    /// Opens memory to this connection's peer, and to no other, for as long as the region is kept. The
    /// peer needs its [span](MemoryRegion::span).
    ///
    /// # Errors
    ///
    /// Those of [`ProtectionDomain::register`].
    pub fn register(
        &self,
        memory: impl Into<Buffer>,
        grant: impl Into<Grant>,
    ) -> Result<MemoryRegion, PostError> {
        self.domain.register(memory.into(), grant.into().only_for(self.pair.id()))
    }

    /// Like [`Connection::register`], for a file.
    ///
    /// # Errors
    ///
    /// The same.
    pub fn register_file(
        &self,
        file: &MappedFile,
        grant: impl Into<Grant>,
    ) -> Result<MemoryRegion> {
        self.domain.register_file(file, grant.into().only_for(self.pair.id()))
    }

    /// The memory of operations whose futures were dropped, and that have ended since. The latest 1,024
    /// buffers are kept, up to 64 MiB or a single larger one. Older ones are freed.
    pub fn reclaim(&self) -> Buffers {
        self.pair.endpoint.lock().resources.mailbox(self.mailbox).0.reclaim()
    }

    /// Lets the operations that have started finish, closes both directions, and waits up to the timeout
    /// for the peer to close too. Messages that have arrived can still be received. If the future is
    /// dropped after its first poll, closing goes on.
    ///
    /// # Errors
    ///
    /// Why the connection failed, or a message that was fed did not go.
    pub async fn close(&self) -> Result<()> {
        self.pair.disconnect();
        self.closed().await?;
        let mut engine = self.pair.endpoint.lock();
        engine.resources.mailbox(self.mailbox).0.unseen_failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until the connection has ended, from either end.
    ///
    /// # Errors
    ///
    /// Why it failed, if it did not close in good order.
    pub async fn closed(&self) -> Result<()> {
        self.pair.wait_closed_async().await
    }

    /// The addresses, the transport and why it was taken, and what has been moved.
    #[expect(clippy::missing_panics_doc, reason = "it has connected")]
    pub fn info(&self) -> ConnectionInfo {
        self.pair.info().expect("it has connected")
    }

    #[inline]
    fn operation(&self, work: Work) -> Operation<'_> {
        Operation::new(&self.pair, self.mailbox, work)
    }

    #[inline]
    async fn with<M: Memory>(
        &self,
        memory: M,
        work: impl FnOnce(ScatterList) -> Work,
    ) -> Result<M, PostError> {
        let (local, kept) = memory.lend();
        Ok(M::restore(kept, self.operation(work(local)).await?.into_buffers()))
    }
}
