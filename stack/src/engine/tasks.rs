//! What the engine does for futures.

use std::task::Poll;

use super::objects::Pair;
use super::{Engine, LinkId};
use crate::Result;
use crate::stream::ByteStream;

impl Engine {
    /// A round between two turns of the tasks. If it wakes any, its output waits for the next, so that
    /// their replies share frames with each other and with the ACKs.
    pub(crate) fn round_for_tasks(&mut self) -> bool {
        self.network.batch_system_calls();
        self.send_queued();
        let now = self.now();
        let busy = self.take_input(now, false, true);
        if busy && !self.resources.waiters.has_tasks_due() {
            self.network.transmit(now);
        }
        self.end_round(now, busy)
    }

    pub(crate) fn send_queued(&mut self) {
        self.network.transmit(self.now());
    }

    /// For when the mailbox has more room than before. True if a message was waiting for that.
    #[inline]
    pub(crate) fn deliver_held(&mut self, pair: usize) -> bool {
        let Pair { connection, link, .. } = &mut self.pairs[pair];
        match *link {
            _ if !connection.is_held() => return false,
            Some(key) => self.schedule(key),
            None => connection.flush_if_closed(&mut self.resources),
        }
        true
    }

    /// Ready once the bytes are as safe as they would be in a socket.
    pub(crate) fn flush_plain_as_a_socket(&mut self, link: LinkId) -> Poll<Result<()>> {
        let mut stream = self.network.stream(&self.links[link.key].channel);
        stream.trust_the_kernel();
        let mark = stream.request_ack();
        if stream.acknowledged() >= mark { Poll::Ready(Ok(())) } else { self.blocked(link) }
    }
}
