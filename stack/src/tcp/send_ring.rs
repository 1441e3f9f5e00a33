//! The bytes that the peer has yet to acknowledge, and where segments may be cut in them.
//!
//! A position counts bytes from the start of the stream, and never wraps.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use crate::memory::ring::{Fifo, Pages};
use crate::stream::{MAX_RECORD, RECORD_TAIL};

/// Records are taken only this far ahead of the port, so that they leave while still in the cache.
const LEAD: usize = 96 * 1024;
/// While little is in flight the ring wraps here, and so stays in the cache too.
const SHORT_LAP: usize = 256 * 1024;

pub(super) struct SendRing {
    /// The ring, then slack into which a record may run, to be moved to the front on commit.
    bytes: Pages,
    capacity: usize,
    /// Where the ring wraps: at its capacity, or at no more than half of that.
    lap: usize,
    /// The index in `bytes` of position `start`.
    head: usize,
    start: u64,
    end: u64,
    record_ends: Fifo<u64>,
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
}

fn short_lap(capacity: usize) -> usize {
    SHORT_LAP.min(capacity / 2)
}

impl SendRing {
    pub(super) fn new(capacity: usize) -> io::Result<Self> {
        let bytes = Pages::new(capacity + MAX_RECORD)?;
        let record_ends = Fifo::new(capacity / 32)?;
        Ok(Self {
            bytes,
            capacity,
            lap: short_lap(capacity),
            head: 0,
            start: 0,
            end: 0,
            record_ends,
            last_acknowledged: None,
            wanted: 0,
            fresh: 0,
            paused: false,
            cut_records: Cell::new(0),
        })
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    fn room(&self) -> usize {
        if self.record_ends.is_full() {
            0
        } else {
            self.capacity - (self.end - self.start) as usize
        }
    }

    #[inline]
    fn index(&self, position: u64) -> usize {
        let index = self.head + (position - self.start) as usize;
        if index >= self.lap { index - self.lap } else { index }
    }

    /// Lengthens the lap if it has no room for `len` more bytes.
    #[inline]
    fn make_way(&mut self, len: usize) {
        if self.len() + len > self.lap {
            let wrapped = (self.head + self.len()).saturating_sub(self.lap);
            self.bytes.copy_within(..wrapped, self.lap);
            self.lap = self.capacity;
        }
    }

    #[inline]
    pub(super) fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if len.max(1) > self.room() {
            self.wanted = len.max(1);
            return None;
        }
        if self.fresh >= LEAD {
            self.paused = true;
            return None;
        }
        self.make_way(len);
        let at = self.index(self.end);
        Some(&mut self.bytes[at..at + len])
    }

    #[inline]
    pub(super) fn commit(&mut self, len: usize) {
        assert!(
            len <= self.room() && self.len() + len <= self.lap,
            "more was committed than reserved"
        );
        let end = self.index(self.end) + len;
        if end > self.lap {
            self.bytes.copy_within(self.lap..end, 0);
        }
        self.end += len as u64;
        self.fresh += len;
        self.record_ends.push(self.end);
    }

    /// Notes that the flow has sent all that it can. True if a record waits for that.
    #[inline]
    pub(super) fn renew(&mut self) -> bool {
        self.fresh = 0;
        std::mem::take(&mut self.paused)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> usize {
        let len = bytes.len().min(self.room());
        if len < bytes.len() {
            self.wanted = 1;
        }
        self.make_way(len);
        let at = self.index(self.end);
        let (first, second) = bytes[..len].split_at(len.min(self.lap - at));
        self.bytes[at..at + first.len()].copy_from_slice(first);
        self.bytes[..second.len()].copy_from_slice(second);
        self.end += len as u64;
        len
    }

    /// Whether the owner has more to send than the ring took.
    pub(super) fn is_backlogged(&self) -> bool {
        self.wanted > 0 || self.paused
    }

    /// Forgets the bytes before `position`. True if that makes the room that was refused.
    pub(super) fn acknowledge(&mut self, position: u64) -> bool {
        let position = position.min(self.end);
        if position > self.start {
            self.last_acknowledged = Some(self.bytes[self.index(position - 1)]);
        }
        // Rewinding keeps a small exchange in a few lines of cache.
        self.head = if position == self.end { 0 } else { self.index(position) };
        self.start = position;
        if self.head + self.len() < short_lap(self.capacity) {
            self.lap = short_lap(self.capacity);
        }
        let records = self.record_ends.partition_point(|&end| end <= position);
        self.record_ends.discard(records);
        self.cut_records.set(self.cut_records.get().saturating_sub(records));
        let satisfied = self.wanted > 0 && self.wanted <= self.room();
        if satisfied {
            self.wanted = 0;
        }
        satisfied
    }

    #[inline]
    pub(super) fn slices(&self, range: Range<u64>) -> [&[u8]; 2] {
        let (at, len) = (self.index(range.start), (range.end - range.start) as usize);
        let first = len.min(self.lap - at);
        [&self.bytes[at..at + first], &self.bytes[..len - first]]
    }

    /// Where a segment from `start` of at most `limit` bytes ends: with a record if it can, and
    /// never inside a record's tail. That is `start` itself if the limit is too small.
    #[inline(always)]
    pub(super) fn cut(&self, start: u64, limit: usize) -> u64 {
        let furthest = start + limit as u64;
        if furthest >= self.end {
            return self.end;
        }
        let whole =
            self.record_ends.partition_point_near(self.cut_records.get(), |&end| end <= furthest);
        self.cut_records.set(whole);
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

    pub(super) fn give_back(&mut self) {
        if self.start == self.end {
            self.bytes.give_back();
            self.record_ends.give_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bytes_survive_the_lap_growing_and_shrinking(
            capacity in prop::sample::select(vec![128 << 10, 300 << 10, 1 << 20]),
            steps in prop::collection::vec((0..5, 1..=MAX_RECORD), 1..120),
        ) {
            let pattern: Vec<u8> = (0..2 << 20).map(|at| (at % 251) as u8).collect();
            let from = |position: u64, len| &pattern[position as usize % 251..][..len];
            let mut ring = SendRing::new(capacity).unwrap();
            for (action, len) in steps {
                let bytes = from(ring.end, len);
                ring.renew();
                match action {
                    0 => _ = ring.write(bytes),
                    1 => _ = ring.acknowledge(ring.start + 5 * len as u64),
                    _ => if let Some(room) = ring.reserve(len) {
                        room.copy_from_slice(bytes);
                        ring.commit(len);
                    },
                }
                prop_assert!(ring.slices(ring.start..ring.end).concat() == from(ring.start, ring.len()));
            }
        }
    }
}
