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
