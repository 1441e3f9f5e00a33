//! Plain TCP connections. A link of this role lives until its handle closes it.

use crate::net::Origin;
use std::net::SocketAddr;
use std::task::Poll;

use super::objects::Role;
use super::{Engine, LinkId};
use crate::iwarp::rdmap::Linger;
use crate::iwarp::wire::startup::Side;
use crate::net::Service;
use crate::stream::{ByteStream, StreamStatus};
use crate::{ConnectionInfo, Result};

impl Engine {
    pub(crate) fn connect_plain(&mut self, remote: SocketAddr) -> Result<(LinkId, ConnectionInfo)> {
        self.check_connection_limit()?;
        let (now, token) = (self.now(), self.next_token());
        let channel =
            self.network.connect(now, (remote, Origin::default()), Service::Plain, token)?;
        let link = self.add_link(channel, Side::Initiator, Role::Plain);
        self.network.transmit(now);
        Ok((link, self.plain_info(link)))
    }

    pub(crate) fn plain_info(&mut self, link: LinkId) -> ConnectionInfo {
        self.links[link.key].describe(&mut self.network)
    }

    pub(crate) fn plain_status(&mut self, link: LinkId) -> StreamStatus {
        self.network.stream(&self.links[link.key].channel).status()
    }

    /// Ready with 0 at the end of the stream.
    pub(crate) fn read_plain(&mut self, link: LinkId, out: &mut [u8]) -> Poll<Result<usize>> {
        let mut stream = self.network.stream(&self.links[link.key].channel);
        let mut done = 0;
        while done < out.len() {
            let bytes = stream.received();
            let len = bytes.len().min(out.len() - done);
            if len == 0 {
                break;
            }
            out[done..done + len].copy_from_slice(&bytes[..len]);
            stream.consume(len);
            done += len;
        }
        if done == 0 && !out.is_empty() && !stream.peer_closed() {
            return self.blocked(link);
        }
        // The window may have opened.
        self.network.transmit(self.now());
        Poll::Ready(Ok(done))
    }

    pub(crate) fn write_plain(&mut self, link: LinkId, bytes: &[u8]) -> Poll<Result<usize>> {
        let written = self.network.stream(&self.links[link.key].channel).write(bytes);
        if written == 0 && !bytes.is_empty() {
            return self.blocked(link);
        }
        self.transmit_posted();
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
        self.network.transmit(self.now());
    }

    pub(crate) fn close_plain(&mut self, link: LinkId) {
        let now = self.now();
        self.linger(now, link.key, Linger::new(None));
        self.network.transmit(now);
    }

    /// The stream's error, if waiting is of no use.
    fn blocked<T>(&mut self, link: LinkId) -> Poll<Result<T>> {
        match self.plain_status(link) {
            StreamStatus::Failed(error) => {
                Poll::Ready(Err(error.explain(self.links[link.key].channel.remote, true)))
            }
            _ => Poll::Pending,
        }
    }
}
