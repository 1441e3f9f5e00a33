//! Plain TCP through the same engine and transports.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use super::Endpoint;
use super::listener::Listening;
use crate::engine::{Engine, LinkId};
use crate::queues::Topic;
use crate::{ConnectionInfo, Result, TransportChoice};

/// The tickets of the tasks that wait for a stream.
#[cfg(feature = "tokio")]
pub(super) const READER: u64 = 0;
#[cfg(feature = "tokio")]
pub(super) const WRITER: u64 = 1;

pub(super) const SHUT_DOWN: &str = "the stream was shut down";

/// Takes plain TCP connections on one port.
pub struct StreamListener(pub(super) Listening);

impl StreamListener {
    /// The number that its events carry.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The address, with the port that it really got.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The transport on which peers on other hosts are served.
    pub fn transport(&self) -> &TransportChoice {
        &self.0.transport
    }

    /// The oldest new connection, sleeping for up to `timeout` until there is one.
    pub fn accept(&self, timeout: Duration) -> Option<Stream> {
        self.0.wait(timeout).map(|(link, info)| Stream::new(&self.0.endpoint, link, info))
    }
}

/// A plain TCP connection, whose peer may be any TCP.
///
/// It reads and writes through a shared reference too, so two threads can use one direction each.
/// [`Write::flush`] waits until the peer has acknowledged the bytes. Dropping it closes it, and
/// gives unsent bytes the endpoint's timeout to go.
///
/// Each of these blocks, for as long as [`Stream::set_timeout`] allows. It fails with
/// [`io::ErrorKind::ConnectionReset`] or [`io::ErrorKind::TimedOut`], for example, when the
/// connection does, and the error then holds an [`Error`](crate::Error).
///
/// With the feature `tokio` it is `AsyncRead` and `AsyncWrite` too, and the timeout does not apply to those.
/// To flush and then shut down, call `AsyncWriteExt::shutdown(&mut stream)` by that full name.
pub struct Stream {
    pub(super) endpoint: Endpoint,
    pub(super) link: LinkId,
    info: ConnectionInfo,
    timeout: Duration,
    pub(super) shut_down: AtomicBool,
}

impl Stream {
    pub(super) fn new(endpoint: &Endpoint, link: LinkId, info: ConnectionInfo) -> Self {
        Self {
            endpoint: endpoint.clone(),
            link,
            info,
            timeout: Duration::MAX,
            shut_down: false.into(),
        }
    }

    pub(super) fn connect(endpoint: &Endpoint, address: SocketAddr) -> Result<Self> {
        let mut stream = Self::start_connect(endpoint, address)?;
        endpoint.shared().wait(Duration::MAX, |engine| stream.answer(engine)).transpose()?;
        Ok(stream)
    }

    pub(super) fn start_connect(endpoint: &Endpoint, address: SocketAddr) -> Result<Self> {
        let (link, info) = endpoint.lock().connect_plain(address)?;
        Ok(Self::new(endpoint, link, info))
    }

    /// How connecting has ended, once it has.
    pub(super) fn answer(&mut self, engine: &mut Engine) -> Option<Result<()>> {
        let answer = engine.plain_answer(self.link)?;
        Some(answer.map(|info| self.info = info))
    }

    /// This end's address.
    pub fn local(&self) -> SocketAddr {
        self.info.local
    }

    /// The peer's address.
    pub fn remote(&self) -> SocketAddr {
        self.info.remote
    }

    /// The transport in use, and why.
    pub fn transport(&self) -> &TransportChoice {
        &self.info.transport
    }

    /// How long a read, write or flush sleeps before it fails with [`io::ErrorKind::WouldBlock`].
    /// With zero it only polls. Default: for ever.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Closes the sending direction after the bytes that were written. Reading goes on, and writes
    /// fail with [`io::ErrorKind::BrokenPipe`], a blocked one too.
    pub fn shutdown(&self) {
        self.shut_down.store(true, Ordering::Relaxed);
        self.endpoint.lock().shutdown_plain(self.link);
    }

    fn attempt<T>(&self, mut call: impl FnMut(&mut Engine) -> Poll<Result<T>>) -> io::Result<T> {
        let take = |engine: &mut Engine| match call(engine) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        // Even the shortest wait makes a system call, which a spinning caller would pay each time.
        let outcome = match self.timeout {
            Duration::ZERO => self.endpoint.shared().poll(take),
            timeout => self.endpoint.shared().wait(timeout, take),
        };
        Ok(outcome.ok_or(io::ErrorKind::WouldBlock)??)
    }
}

impl Read for &Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.attempt(|engine| engine.read_plain(self.link, out))
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.attempt(|engine| {
            if self.shut_down.load(Ordering::Relaxed) {
                return Poll::Ready(Ok(None));
            }
            engine.write_plain(self.link, bytes).map_ok(Some)
        });
        written?.ok_or_else(|| io::Error::new(io::ErrorKind::BrokenPipe, SHUT_DOWN))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|engine| engine.flush_plain(self.link))
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&*self).read(out)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut engine = self.endpoint.lock();
        engine.resources.waiters.wake(Topic::Object(self.link.serial));
        engine.close_plain(self.link);
    }
}
