//! The bytes that the peer has yet to acknowledge, and where segments may be cut in them.
//!
//! A position counts bytes from the start of the stream, and never wraps.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::memory::pool::{LONG_BLOCK, Pool};
use crate::memory::{Lender, Unmapped};
use crate::stream::{LentRecords, RECORD_TAIL};

/// Records are taken only this far ahead of the port, so that they leave while still in the cache.
const LEAD: usize = 96 * 1024;
/// The queue is full once its records are this short on average.
const SHORT_RECORD: usize = 32;

/// A stretch of the stream.
struct Block {
    start: u64,
    end: u64,
    content: Content,
}

enum Content {
    Bytes(Box<[u8]>),
    Lent(LentRecords),
}

impl Block {
    #[inline]
    fn room(&mut self) -> &mut [u8] {
        match &mut self.content {
            Content::Bytes(bytes) => &mut bytes[(self.end - self.start) as usize..],
            Content::Lent(_) => &mut [],
        }
    }

    #[inline]
    fn lent(&self) -> Option<&LentRecords> {
        if let Content::Lent(records) = &self.content { Some(records) } else { None }
    }
}

#[derive(Default)]
pub(super) struct SendQueue {
    blocks: VecDeque<Block>,
    capacity: usize,
    start: u64,
    end: u64,
    record_ends: VecDeque<u64>,
    /// The byte before `start`, for a probe to repeat.
    pub last_acknowledged: Option<u8>,
    /// The room that was last refused, or 0.
    wanted: usize,
    /// The bytes of records since the flow last sent all that it could, and whether one was refused
    /// for that.
    fresh: usize,
    paused: bool,
    /// How many records end at or before the last cut, from where the next is sought.
    cut_records: Cell<usize>,
    /// The block that was last looked for. The next look is mostly for it, or for the one after.
    last_block: Cell<usize>,
}

impl SendQueue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        if self.record_ends.len() < self.capacity / SHORT_RECORD {
            self.capacity - self.len()
        } else {
            0
        }
    }

    /// At least `len` bytes of room. A long block follows one that has filled up.
    #[inline]
    fn block_room(&mut self, len: usize, pool: &mut Pool) -> &mut [u8] {
        if self.blocks.back_mut().is_none_or(|last| last.room().len() < len) {
            let has_filled = self.blocks.back().is_some_and(|last| last.lent().is_none());
            let content = Content::Bytes(pool.take(if has_filled { LONG_BLOCK } else { len }));
            self.blocks.push_back(Block { start: self.end, end: self.end, content });
        }
        self.blocks.back_mut().map_or(&mut [], Block::room)
    }

    #[inline]
    pub(super) fn reserve(&mut self, len: usize, pool: &mut Pool) -> Option<&mut [u8]> {
        if len.max(1) > self.room() {
            self.wanted = len.max(1);
            return None;
        }
        self.paused = self.fresh >= LEAD;
        if self.paused { None } else { Some(&mut self.block_room(len, pool)[..len]) }
    }

    #[inline]
    pub(super) fn commit(&mut self, len: usize) {
        self.extend(len);
        self.fresh += len;
        self.record_ends.push_back(self.end);
    }

    #[inline]
    fn extend(&mut self, len: usize) {
        let last = self.blocks.back_mut().expect("room was reserved");
        assert!(len <= last.room().len(), "more was committed than reserved");
        self.end += len as u64;
        last.end = self.end;
    }

    #[inline]
    pub(super) fn borrow(&mut self, records: LentRecords) {
        let (start, len) = (self.end, records.record_len() as u64);
        self.record_ends.extend((1..=records.count() as u64).map(|count| start + count * len));
        self.end += records.count() as u64 * len;
        self.blocks.push_back(Block { start, end: self.end, content: Content::Lent(records) });
    }

    pub(super) fn has_loan_from(&self, lender: &Arc<Lender>) -> bool {
        self.blocks.iter().filter_map(Block::lent).any(|records| records.loan.is_from(lender))
    }

    #[inline]
    fn index_of(&self, position: u64) -> usize {
        let holds = |&index: &usize| {
            self.blocks.get(index).is_some_and(|it| (it.start..it.end).contains(&position))
        };
        let last = self.last_block.get();
        let near = [last, last + 1].into_iter().find(holds);
        let index =
            near.unwrap_or_else(|| self.blocks.partition_point(|block| block.end <= position));
        self.last_block.set(index);
        index
    }

    /// The records that are lent at `position`, and how far into them that is.
    #[inline]
    pub(super) fn lent_at(&self, position: u64) -> Option<(&LentRecords, usize)> {
        let block = self.blocks.get(self.index_of(position))?;
        Some((block.lent()?, (position - block.start) as usize))
    }

    /// Puts copies in the place of the loans that `range` touches.
    #[cold]
    pub(super) fn copy_loans(
        &mut self,
        range: Range<u64>,
        pool: &mut Pool,
    ) -> Result<(), Unmapped> {
        let mut index = self.index_of(range.start);
        while let Some(block) = self.blocks.get(index).filter(|block| block.start < range.end) {
            let Some(records) = block.lent() else {
                index += 1;
                continue;
            };
            let (len, mut copies) = (records.record_len(), Vec::new());
            for first in (0..records.count()).step_by(LONG_BLOCK / len) {
                let count = (records.count() - first).min(LONG_BLOCK / len);
                let (start, mut bytes) =
                    (block.start + (first * len) as u64, pool.take(count * len));
                for (at, out) in bytes.chunks_mut(len).take(count).enumerate() {
                    records.write(first + at, out)?;
                }
                copies.push(Block {
                    start,
                    end: start + (count * len) as u64,
                    content: Content::Bytes(bytes),
                });
            }
            self.blocks.remove(index);
            copies.into_iter().rev().for_each(|copy| self.blocks.insert(index, copy));
        }
        Ok(())
    }

    /// How far a run of segments from `start` may go: it is all lent, or lies in two blocks.
    #[inline]
    pub(super) fn run_limit(&self, start: u64) -> u64 {
        let first = self.index_of(start);
        match [first, first + 1].map(|index| self.blocks.get(index)) {
            [Some(first), Some(second)] if first.lent().is_none() && second.lent().is_none() => {
                second.end
            }
            [first, _] => first.map_or(self.end, |first| first.end),
        }
    }

    /// Notes that the flow has sent all that it can. True if a record waits for that.
    #[inline]
    pub(super) fn renew(&mut self) -> bool {
        self.fresh = 0;
        std::mem::take(&mut self.paused)
    }

    pub(super) fn write(&mut self, bytes: &[u8], pool: &mut Pool) -> usize {
        let len = bytes.len().min(self.room());
        if len < bytes.len() {
            self.wanted = 1;
        }
        let mut rest = &bytes[..len];
        while !rest.is_empty() {
            let room = self.block_room(if self.blocks.is_empty() { rest.len() } else { 1 }, pool);
            let count = room.len().min(rest.len());
            room[..count].copy_from_slice(&rest[..count]);
            rest = &rest[count..];
            self.extend(count);
        }
        len
    }

    /// Whether the owner is about to add bytes at `position`, once the flow has had its turn.
    #[inline]
    pub(super) fn goes_on_from(&self, position: u64) -> bool {
        self.paused && position == self.end
    }

    /// Whether the owner has more to send than the queue took.
    pub(super) fn is_backlogged(&self) -> bool {
        self.wanted > 0 || self.paused
    }

    /// Forgets the bytes before `position`. True if that makes the room that was refused.
    pub(super) fn acknowledge(&mut self, position: u64, pool: &mut Pool) -> bool {
        let position = position.min(self.end);
        if position > self.start {
            self.last_acknowledged = self.byte_for_probe(position - 1, pool);
        }
        self.start = position;
        while let Some(block) = self.blocks.pop_front_if(|first| first.end <= position) {
            if let Content::Bytes(bytes) = block.content {
                pool.give_back(bytes);
            }
        }
        let records = self.record_ends.partition_point(|&end| end <= position);
        self.record_ends.drain(..records);
        self.cut_records.set(self.cut_records.get().saturating_sub(records));
        let satisfied = self.wanted > 0 && self.wanted <= self.room();
        if satisfied {
            self.wanted = 0;
        }
        satisfied
    }

    /// One that is lent takes making its record again, so it is had only near the end of the queue,
    /// where a peer may delay its ACK.
    #[inline]
    fn byte_for_probe(&self, position: u64, pool: &mut Pool) -> Option<u8> {
        let Some((records, at)) = self.lent_at(position) else {
            return self.slices(position..position + 1)[0].first().copied();
        };
        let len = records.record_len();
        let mut record = (self.end - position <= 2 * len as u64).then(|| pool.take(len))?;
        let byte = records.write(at / len, &mut record[..len]).ok().map(|_| record[at % len]);
        pool.give_back(record);
        byte
    }

    /// The bytes of a range within [`SendQueue::run_limit`], less those that are lent.
    #[inline]
    pub(super) fn slices(&self, range: Range<u64>) -> [&[u8]; 2] {
        let first = self.index_of(range.start);
        [first, first + 1].map(|index| match self.blocks.get(index) {
            Some(Block { start, end, content: Content::Bytes(bytes) }) => {
                let within = |position: u64| (position.clamp(*start, *end) - start) as usize;
                &bytes[within(range.start)..within(range.end)]
            }
            _ => &[],
        })
    }

    /// How many records end at or before `position`, which is mostly a little after the last.
    #[inline(always)]
    fn records_up_to(&self, position: u64) -> usize {
        let is_before =
            |index: usize| self.record_ends.get(index).is_some_and(|&end| end <= position);
        let count = match self.cut_records.get() {
            last if is_before(last) && !is_before(last + 1) => last + 1,
            last if !is_before(last) && (last == 0 || is_before(last - 1)) => last,
            _ => self.record_ends.partition_point(|&end| end <= position),
        };
        self.cut_records.set(count);
        count
    }

    /// Where the record ends that the byte at `position` is of, or else the queue.
    #[inline(always)]
    pub(super) fn record_end_after(&self, position: u64) -> u64 {
        self.record_ends.get(self.records_up_to(position)).copied().unwrap_or(self.end)
    }

    /// Where a segment from `start` of at most `limit` bytes ends: with a record if it can, and
    /// never inside a record's tail. That is `start` itself if the limit is too small.
    #[inline(always)]
    pub(super) fn cut(&self, start: u64, limit: usize) -> u64 {
        let furthest = start + limit as u64;
        if furthest >= self.end {
            return self.end;
        }
        let whole = self.records_up_to(furthest);
        if whole > 0 && self.record_ends[whole - 1] > start {
            return self.record_ends[whole - 1];
        }
        let tail = |end: &u64| end.saturating_sub(RECORD_TAIL as u64).max(start);
        self.record_ends.get(whole).map_or(furthest, |end| tail(end).min(furthest))
    }

    /// The last place up to `end` that is in no record's tail, whatever whole records lie before it.
    pub(super) fn cut_near(&self, start: u64, end: u64) -> u64 {
        let next = self.record_ends.partition_point(|&record_end| record_end < end);
        let before = next.checked_sub(1).map_or(start, |index| self.record_ends[index].max(start));
        match self.record_ends.get(next) {
            Some(&after) if after > end => {
                end.min(after.saturating_sub(RECORD_TAIL as u64)).max(before)
            }
            _ => end,
        }
    }

    pub(super) fn free_if_empty(&mut self) {
        if self.len() == 0 {
            (self.blocks, self.record_ends) = Default::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stream::MAX_RECORD;

    proptest! {
        #[test]
        fn any_segment_reads_as_it_was_written(
            steps in prop::collection::vec((0..6, 1..=MAX_RECORD, 0..12usize), 1..120),
        ) {
            let pattern: Vec<u8> = (0..2 * MAX_RECORD).map(|at| (at % 251) as u8).collect();
            let from = |position: u64, len| &pattern[position as usize % 251..][..len];
            let (mut queue, pool) = (SendQueue::new(300 << 10), &mut Pool::default());
            for (action, len, shift) in steps {
                let len = usize::max(len >> shift, 1);
                let bytes = from(queue.end, len);
                queue.renew();
                match action {
                    0 => _ = queue.write(bytes, pool),
                    1 => _ = queue.acknowledge(queue.start + 5 * len as u64, pool),
                    2 => _ = queue.reserve(len, pool),
                    _ => if let Some(room) = queue.reserve(len, pool) {
                        room.copy_from_slice(bytes);
                        queue.commit(len);
                    },
                }
                for start in (queue.start..queue.end).step_by(30_011) {
                    let len = MAX_RECORD.min((queue.end - start) as usize);
                    prop_assert!(queue.slices(start..start + len as u64).concat() == from(start, len));
                }
            }
        }
    }
}
