//! Receives frames on every queue, and lends them where they lie.
#![allow(unsafe_code)]

use placewire_sys::fork::Private;
use rustix::net::{self, RecvFlags};
use xsk_rs::{FillQueue, FrameDesc};

use super::settings::Config;
use super::socket::Socket;
use crate::port::lent::{Batch, CACHE_LINE, MAX_FRAMES, prefetch};
use crate::{Checksum, Frame};

pub(super) struct Queue {
    fill: FillQueue,
    pub socket: Private<Socket>,
    /// Has room for all the queue's chunks. The first `lent` are those that the kernel has not.
    chunks: Vec<FrameDesc>,
    lent: usize,
    /// Chunks come back in the order in which they were given.
    likely_next: usize,
    config: Config,
}

impl Queue {
    /// Gives the kernel `chunks`, which must be the socket's own and be used for nothing else.
    pub fn new(
        config: Config,
        socket: Private<Socket>,
        fill: FillQueue,
        chunks: Vec<FrameDesc>,
    ) -> Self {
        let mut queue = Self { fill, socket, lent: chunks.len(), chunks, likely_next: 0, config };
        queue.release();
        queue
    }

    /// Adds the frames that start in the next `most` chunks to `batch`. Nothing may be lent.
    #[inline]
    fn receive(&mut self, most: usize, batch: &mut Batch, checksum: Checksum) {
        let Socket { rx, umem, .. } = &mut *self.socket;
        // SAFETY: the descriptors are only written.
        let mut consume = |chunks: &mut [FrameDesc]| unsafe { rx.get_mut().consume(chunks) };
        self.lent = consume(&mut self.chunks[..most]);
        if self.lent == 0 {
            return self.poll_driver();
        }
        // The kernel publishes whole frames, so the rest of the last one is in the ring.
        while self.chunks[self.lent - 1].has_more_frames()
            && consume(&mut self.chunks[self.lent..][..1]) == 1
        {
            self.lent += 1;
        }
        for chunk in &self.chunks[..self.lent] {
            // SAFETY: a received chunk is ours until `release`.
            let bytes = unsafe { umem.data(chunk) }.contents();
            // Another core wrote the frames, so each line is a miss. Asked for together they
            // overlap, where parsing the headers would meet them one by one.
            prefetch(bytes.as_ptr().addr(), bytes.len());
            self.likely_next = bytes.as_ptr().addr() + self.config.chunk;
            // SAFETY: the receiver clears the batch before it calls `release`.
            unsafe { batch.push(bytes, !chunk.has_more_frames(), checksum) };
        }
    }

    #[inline]
    fn release(&mut self) {
        if self.lent > 0 {
            // SAFETY: the chunks are of this UMEM, and no slice of them is left.
            let given = unsafe { self.fill.produce(&self.chunks[..self.lent]) };
            debug_assert_eq!(given, self.lent, "the fill ring has room for every chunk");
            self.lent = 0;
        }
    }

    /// If a frame has come it asks for it at once, by a guess at its place, so that the misses of
    /// its bytes overlap with the caller's preparations.
    #[inline]
    fn is_silent(&self) -> bool {
        if self.socket.rx.borrow_mut().nb_avail(1) == 0 {
            return self.lent == 0 && !self.config.busy_poll;
        }
        prefetch(self.likely_next, 3 * CACHE_LINE);
        false
    }

    #[inline]
    fn poll_driver(&self) {
        if self.config.busy_poll {
            // It fails only while the link is down, when there is nothing to receive.
            let _ = net::recv(&*self.socket, &mut [0u8; 0], RecvFlags::DONTWAIT);
        }
    }
}

/// A forked child must call none of its methods.
pub(super) struct Receiver {
    pub queues: Vec<Queue>,
    batch: Batch,
    /// The queue that was served last. They take turns, so that a busy one starves no other.
    turn: usize,
}

impl Receiver {
    pub fn new(first: Queue) -> Self {
        Self { queues: vec![first], batch: Batch::new(), turn: 0 }
    }

    #[inline]
    pub fn receive(&mut self, checksum: Checksum) -> usize {
        self.release();
        // Counted in chunks, so that even the largest leave the batch within its bytes.
        let mut room = MAX_FRAMES;
        for _ in 0..self.queues.len() {
            self.turn = if self.turn + 1 < self.queues.len() { self.turn + 1 } else { 0 };
            let queue = &mut self.queues[self.turn];
            queue.receive(room, &mut self.batch, checksum);
            room = room.saturating_sub(queue.lent);
            if room == 0 {
                break;
            }
        }
        self.batch.len()
    }

    #[inline]
    pub fn frame(&self, index: usize) -> Frame<'_> {
        self.batch.frame(index)
    }

    #[inline]
    pub fn release(&mut self) {
        self.batch.clear();
        self.queues.iter_mut().for_each(Queue::release);
    }

    #[inline]
    pub fn is_silent(&self) -> bool {
        self.queues.iter().all(Queue::is_silent)
    }
}
