//! The bytes that have arrived and are unread.
//!
//! Those that come in order stay in the frames that the port has lent. Only what is behind a gap,
//! or still unread when the frames go back, is copied to a buffer.

use std::ops::Range;

use placewire_nic::Port;
use smoltcp::storage::{Assembler, RingBuffer};

use super::header::{Block, ahead};

const LEAST_BUFFER: usize = 4096;
const NONE: usize = usize::MAX;

/// The payloads in the port's batch. Those of one flow are chained, however the flows interleave.
#[derive(Default)]
pub(super) struct Batch {
    pieces: Vec<Piece>,
    /// The flows that may have a chain.
    pub readers: Vec<usize>,
}

struct Piece {
    frame: usize,
    range: Range<usize>,
    has_sound_crc: bool,
    next: usize,
}

impl Batch {
    /// Call it once no flow has a chain left.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.pieces.clear();
    }
}

/// A segment's bytes.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub bytes: &'a [u8],
    /// The frame and the offset in it, if they are in the port's batch.
    pub lent: Option<(usize, usize)>,
    pub has_sound_crc: bool,
    pub port: &'a dyn Port,
}

struct Buffered {
    /// Holds the bytes in order. Those behind a gap lie in its free part.
    ring: RingBuffer<'static, u8>,
    gaps: Assembler,
}

impl Buffered {
    /// Stores bytes that start `offset` after those in order. Returns how many more are in order.
    fn store(&mut self, offset: usize, bytes: &[u8]) -> usize {
        let (len, capacity) = (self.ring.len(), self.ring.capacity());
        if len + offset + bytes.len() > capacity {
            let mut larger =
                vec![0; (len + offset + bytes.len()).next_power_of_two().max(LEAST_BUFFER)];
            self.ring.enqueue_unallocated(capacity - len);
            let _ = self.ring.dequeue_slice(&mut larger[..capacity]);
            self.ring = RingBuffer::new(larger);
            self.ring.enqueue_unallocated(len);
        }
        // With too many gaps the segment is dropped.
        let Ok(in_order) = self.gaps.add_then_remove_front(offset, bytes.len()) else { return 0 };
        let _ = self.ring.write_unallocated(offset, bytes);
        self.ring.enqueue_unallocated(in_order);
        in_order
    }
}

pub(super) struct Receiver {
    capacity: usize,
    /// RCV.NXT.
    expected: u32,
    unread: usize,
    has_gap: bool,
    has_fin: bool,
    /// What it holds in order comes before the chain.
    buffered: Option<Box<Buffered>>,
    first: usize,
    last: usize,
}

impl Receiver {
    pub(super) fn new(capacity: usize, expected: u32) -> Self {
        let (has_gap, has_fin) = (false, false);
        Self {
            capacity,
            expected,
            unread: 0,
            has_gap,
            has_fin,
            buffered: None,
            first: NONE,
            last: NONE,
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn expected(&self) -> u32 {
        self.expected
    }

    /// RCV.WND.
    pub(super) fn window(&self) -> usize {
        self.capacity - self.unread
    }

    pub(super) fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub(super) fn has_fin(&self) -> bool {
        self.has_fin
    }

    pub(super) fn has_chain(&self) -> bool {
        self.first != NONE
    }

    /// Takes the part of a payload that is new and in the window. If that is behind a gap, it
    /// returns the block that holds it (RFC 2018 §4).
    #[inline]
    pub(super) fn receive(
        &mut self,
        seq: u32,
        payload: Payload<'_>,
        batch: &mut Batch,
    ) -> Option<Block> {
        let (offset, len) = (ahead(seq, self.expected), payload.bytes.len());
        match payload.lent {
            Some((frame, at)) if offset == 0 && !self.has_gap && len <= self.window() => {
                let index = batch.pieces.len();
                *if self.has_chain() {
                    &mut batch.pieces[self.last].next
                } else {
                    &mut self.first
                } = index;
                batch.pieces.push(Piece {
                    frame,
                    range: at..at + len,
                    has_sound_crc: payload.has_sound_crc,
                    next: NONE,
                });
                self.last = index;
                self.advance(len);
                None
            }
            _ => self.buffer(offset, payload, batch),
        }
    }

    #[cold]
    fn buffer(&mut self, offset: i64, payload: Payload<'_>, batch: &Batch) -> Option<Block> {
        let (start, end) =
            (offset.max(0), (offset + payload.bytes.len() as i64).min(self.window() as i64));
        if start >= end {
            return None;
        }
        self.leave_batch(batch, payload.port);
        let buffered = self.buffered();
        let bytes = &payload.bytes[(start - offset) as usize..(end - offset) as usize];
        let in_order = buffered.store(start as usize, bytes);
        let block = buffered
            .gaps
            .iter_data()
            .find(|&(from, to)| in_order == 0 && (from..to).contains(&(start as usize)));
        self.has_gap = !buffered.gaps.is_empty();
        self.advance(in_order);
        block.map(|(from, to)| Block::new(self.expected.wrapping_add(from as u32), to - from))
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.expected = self.expected.wrapping_add(len as u32);
        self.unread += len;
    }

    fn buffered(&mut self) -> &mut Buffered {
        let new =
            || Box::new(Buffered { ring: RingBuffer::new(Vec::new()), gaps: Assembler::new() });
        self.buffered.get_or_insert_with(new)
    }

    /// Copies what is unread in the batch.
    #[inline]
    pub(super) fn leave_batch(&mut self, batch: &Batch, port: &dyn Port) {
        while let Some(Piece { frame, range, next, .. }) = batch.pieces.get(self.first) {
            self.buffered().store(0, &port.frame(*frame).bytes[range.clone()]);
            self.first = *next;
        }
    }

    /// Takes a FIN that follows the bytes received so far.
    pub(super) fn receive_fin(&mut self) {
        (self.has_fin, self.expected) = (true, self.expected.wrapping_add(1));
    }

    /// The first of the unread bytes.
    #[inline]
    pub(super) fn received<'a>(&'a self, batch: &Batch, port: &'a dyn Port) -> &'a [u8] {
        match (&self.buffered, batch.pieces.get(self.first)) {
            (Some(it), _) if !it.ring.is_empty() => it.ring.get_allocated(0, usize::MAX),
            (_, Some(piece)) => &port.frame(piece.frame).bytes[piece.range.clone()],
            _ => &[],
        }
    }

    #[inline]
    pub(super) fn has_sound_crc(&self, batch: &Batch) -> bool {
        self.buffered.as_ref().is_none_or(|it| it.ring.is_empty())
            && batch.pieces.get(self.first).is_some_and(|piece| piece.has_sound_crc)
    }

    /// Discards bytes from the start of [`Receiver::received`].
    #[inline]
    pub(super) fn consume(&mut self, len: usize, batch: &mut Batch) {
        self.unread -= len;
        match (&mut self.buffered, batch.pieces.get_mut(self.first)) {
            (Some(it), _) if !it.ring.is_empty() => {
                it.ring.dequeue_allocated(len);
                // Starting again at the front keeps the next bytes in one piece.
                if it.ring.is_empty() && !self.has_gap {
                    it.ring.clear();
                }
            }
            (_, Some(piece)) if len < piece.range.len() => {
                (piece.range.start, piece.has_sound_crc) = (piece.range.start + len, false);
            }
            (_, Some(piece)) => self.first = piece.next,
            _ => {}
        }
    }

    pub(super) fn discard(&mut self) {
        (self.unread, self.first) = (0, NONE);
        if let Some(Buffered { ring, .. }) = self.buffered.as_deref_mut() {
            ring.dequeue_allocated(ring.len());
        }
    }

    pub(super) fn free_if_empty(&mut self) {
        if self.unread == 0 && !self.has_gap {
            self.buffered = None;
        }
    }
}
