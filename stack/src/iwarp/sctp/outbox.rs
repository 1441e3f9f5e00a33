//! The chunks of all sessions of an association that SCTP has yet to take, oldest first.

use crate::iwarp::wire::chunk::NUMBER_LEN;
use crate::iwarp::wire::{put, u16_at, u32_at};
use crate::memory::records::Records;

/// The stream and the payload protocol.
const LABEL_LEN: usize = 6;

/// The user data of one unordered DATA chunk (RFC 5043 §10).
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    pub(crate) stream: u16,
    pub(crate) protocol: u32,
    pub(crate) bytes: &'a [u8],
}

/// A chunk's mark is its place among all that the association has queued, from 1.
#[derive(Default)]
pub(super) struct Outbox {
    pub(super) chunks: Records,
    /// The marks up to which chunks have been queued, taken by SCTP, and acknowledged by the peer.
    pub(super) queued: u64,
    pub(super) taken: u64,
    pub(super) acknowledged: u64,
    /// The mark whose acknowledgement someone waits for.
    pub(super) awaited: u64,
}

impl Outbox {
    /// Queues a chunk with a body of `len` bytes that `fill` writes. Returns its mark.
    pub(super) fn push<E>(
        &mut self,
        (stream, protocol, number): (u16, u32, u16),
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.chunks.push_with(LABEL_LEN + NUMBER_LEN + len, |record| {
            put(record, 0, stream.to_be_bytes());
            put(record, 2, protocol.to_be_bytes());
            put(record, LABEL_LEN, number.to_be_bytes());
            fill(&mut record[LABEL_LEN + NUMBER_LEN..])
        })?;
        self.queued += 1;
        Ok(self.queued)
    }

    pub(super) fn front(&self) -> Option<Chunk<'_>> {
        let (label, bytes) = self.chunks.front()?.split_at(LABEL_LEN);
        Some(Chunk { stream: u16_at(label, 0), protocol: u32_at(label, 2), bytes })
    }

    pub(super) fn pop(&mut self) {
        self.chunks.pop();
        self.taken += 1;
    }

    /// Drops the chunks of an association that has ended.
    pub(super) fn clear(&mut self) {
        self.chunks = Records::default();
    }

    /// Whether the peer has this chunk. If not, the answer will be asked for.
    pub(super) fn confirm(&mut self, mark: u64) -> bool {
        self.awaited = self.awaited.max(mark);
        mark <= self.acknowledged
    }
}
