//! Blocks of memory that connections hold only while they have bytes in them.
//!
//! The block that came back last is taken first, so it is still in the cache.

/// For a few short messages, so that many connections can each have one in flight.
pub(crate) const SHORT_BLOCK: usize = 2048;
/// Room for two of the longest records.
pub(crate) const LONG_BLOCK: usize = 128 * 1024;
/// How many of each length are kept.
const MOST_SPARE: usize = 128;

#[derive(Default)]
pub(crate) struct Pool {
    short: Vec<Box<[u8]>>,
    long: Vec<Box<[u8]>>,
}

impl Pool {
    /// A block of at least `len` bytes, up to [`LONG_BLOCK`]. It holds what its last user left.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Box<[u8]> {
        let len = if len <= SHORT_BLOCK { SHORT_BLOCK } else { LONG_BLOCK };
        self.spare(len).pop().unwrap_or_else(|| vec![0; len].into())
    }

    /// An empty slice stands for no block.
    #[inline]
    pub(crate) fn give_back(&mut self, block: Box<[u8]>) {
        let spare = self.spare(block.len());
        if !block.is_empty() && spare.len() < MOST_SPARE {
            spare.push(block);
        }
    }

    #[inline]
    fn spare(&mut self, len: usize) -> &mut Vec<Box<[u8]>> {
        if len == SHORT_BLOCK { &mut self.short } else { &mut self.long }
    }
}

/// Bytes that wait to be sent or read, up to [`LONG_BLOCK`] of them.
#[derive(Default)]
pub(crate) struct ByteQueue {
    block: Box<[u8]>,
    start: usize,
    end: usize,
}

impl ByteQueue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    /// How many bytes it has taken since it was last empty.
    #[inline]
    pub(crate) fn end(&self) -> usize {
        self.end
    }

    #[inline]
    pub(crate) fn waiting(&mut self) -> &mut [u8] {
        &mut self.block[self.start..self.end]
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.block[self.start..self.end]
    }

    /// All the room after the bytes, which is at least `len` unless that passes the limit.
    #[inline]
    pub(crate) fn room(&mut self, len: usize, pool: &mut Pool) -> &mut [u8] {
        if self.end + len > self.block.len() && self.block.len() < LONG_BLOCK {
            let mut block = pool.take(self.end + len);
            block[self.start..self.end].copy_from_slice(self.waiting());
            pool.give_back(std::mem::replace(&mut self.block, block));
        }
        &mut self.block[self.end..]
    }

    #[inline]
    pub(crate) fn commit(&mut self, len: usize) {
        self.end += len;
    }

    #[inline]
    pub(crate) fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Gives its block back if it is empty, or trades it for a short one if little is left.
    #[inline]
    pub(crate) fn shrink(&mut self, pool: &mut Pool) {
        let len = self.len();
        if len == 0 {
            pool.give_back(std::mem::take(&mut self.block));
        } else if len <= SHORT_BLOCK && self.block.len() > SHORT_BLOCK {
            let mut block = pool.take(len);
            block[..len].copy_from_slice(self.waiting());
            pool.give_back(std::mem::replace(self, Self { block, start: 0, end: len }).block);
        }
    }
}
