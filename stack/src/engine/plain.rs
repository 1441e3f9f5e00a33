//! Plain TCP connections. A link of this role lives until its handle closes it.

use std::net::SocketAddr;
use std::task::{Poll, ready};

use placewire_sys::Time;

use super::objects::Role;
use super::{Engine, LinkId};
use crate::iwarp::rdmap::Linger;
use crate::iwarp::wire::startup::Side;
use crate::net::{Origin, Service};
use crate::queues::Topic;
use crate::stream::{ByteStream, StreamError, StreamStatus};
use crate::{ConnectionInfo, Result};

impl Engine {
    pub(crate) fn connect_plain(&mut self, remote: SocketAddr) -> Result<(LinkId, ConnectionInfo)> {
        self.check_connection_limit()?;
        let (now, token) = (self.now(), self.next_token());
        let channel =
            self.network.connect(now, (remote, Origin::default()), Service::Plain, token)?;
        let link = self.add_link(channel, Side::Initiator, Role::Plain);
        self.start_expiry(now, link.key);
        self.network.transmit(now);
        Ok((link, self.plain_info(link)))
    }

    /// How connecting has ended, once it has.
    pub(crate) fn plain_answer(&mut self, link: LinkId) -> Option<Result<ConnectionInfo>> {
        let error = match self.plain_status(link) {
            StreamStatus::Connecting if self.now() < self.links[link.key].expires => return None,
            StreamStatus::Connecting => StreamError::TimedOut,
            StreamStatus::Failed(error) => error,
            StreamStatus::Open => {
                self.set_timer(link.key, Time::NEVER);
                return Some(Ok(self.plain_info(link)));
            }
        };
        Some(Err(error.explain(self.links[link.key].channel.remote, false)))
    }

    fn plain_info(&mut self, link: LinkId) -> ConnectionInfo {
        self.links[link.key].describe(&mut self.network)
    }

    fn plain_status(&mut self, link: LinkId) -> StreamStatus {
        self.network.stream(&self.links[link.key].channel).status()
    }

    /// Ready with 0 at the end of the stream.
    pub(crate) fn read_plain(&mut self, link: LinkId, out: &mut [u8]) -> Poll<Result<usize>> {
        let (room, mut done) = (out.len(), 0);
        ready!(self.take_plain(link, room, |bytes| {
            out[done..][..bytes.len()].copy_from_slice(bytes);
            done += bytes.len();
        }))?;
        // The window may have opened.
        self.network.transmit(self.now());
        Poll::Ready(Ok(done))
    }

    /// Gives `put` up to `room` bytes in all. It sends nothing.
    #[inline]
    pub(crate) fn take_plain(
        &mut self,
        link: LinkId,
        room: usize,
        mut put: impl FnMut(&[u8]),
    ) -> Poll<Result<()>> {
        let mut stream = self.network.stream(&self.links[link.key].channel);
        let mut done = 0;
        while done < room {
            let bytes = stream.received();
            let len = bytes.len().min(room - done);
            if len == 0 {
                break;
            }
            put(&bytes[..len]);
            stream.consume(len);
            done += len;
        }
        if done == 0 && room > 0 && !stream.peer_closed() {
            return self.blocked(link);
        }
        Poll::Ready(Ok(()))
    }

    pub(crate) fn write_plain(&mut self, link: LinkId, bytes: &[u8]) -> Poll<Result<usize>> {
        let written = ready!(self.queue_plain(link, bytes))?;
        self.transmit_posted();
        Poll::Ready(Ok(written))
    }

    /// It sends nothing.
    #[inline]
    pub(crate) fn queue_plain(&mut self, link: LinkId, bytes: &[u8]) -> Poll<Result<usize>> {
        let written = self.network.stream(&self.links[link.key].channel).write(bytes);
        if written == 0 && !bytes.is_empty() {
            return self.blocked(link);
        }
        // A thread that sleeps on the descriptor keeps the background thread away, so it has to send this.
        self.has_changed = true;
        Poll::Ready(Ok(written))
    }

    pub(crate) fn flush_plain(&mut self, link: LinkId) -> Poll<Result<()>> {
        self.network.transmit(self.now());
        let stream = self.network.stream(&self.links[link.key].channel);
        if stream.is_drained() && stream.status() == StreamStatus::Open {
            return Poll::Ready(Ok(()));
        }
        self.check_drain_soon();
        self.blocked(link)
    }

    pub(crate) fn shutdown_plain(&mut self, link: LinkId) {
        self.network.stream(&self.links[link.key].channel).shutdown();
        self.has_changed = true;
        self.resources.waiters.wake(Topic::Object(link.serial));
        self.network.transmit(self.now());
    }

    pub(crate) fn close_plain(&mut self, link: LinkId) {
        let now = self.now();
        self.linger(now, link.key, Linger::new(None));
        self.network.transmit(now);
    }

    /// The stream's error, if waiting is of no use.
    pub(super) fn blocked<T>(&mut self, link: LinkId) -> Poll<Result<T>> {
        match self.plain_status(link) {
            StreamStatus::Failed(error) => {
                Poll::Ready(Err(error.explain(self.links[link.key].channel.remote, true)))
            }
            _ => Poll::Pending,
        }
    }
}
