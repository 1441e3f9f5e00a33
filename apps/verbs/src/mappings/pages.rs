//! Which pages of one region the program has unmapped.

use std::ops::Range;

use rustix::param::page_size;

/// The rest of the region stays usable, as it does on an adapter. Only `new` allocates.
pub struct Pages {
    addresses: Range<usize>,
    /// A bit for each page. Those of a large region take no memory until one is set.
    lost: Vec<u64>,
    has_lost: bool,
}

impl Pages {
    pub fn new(addresses: Range<usize>) -> Self {
        let lost = vec![0; (addresses.len() / page_size()).div_ceil(64)];
        Self { addresses, lost, has_lost: false }
    }

    pub fn overlap(&self, range: &Range<usize>) -> bool {
        range.start.max(self.addresses.start) < range.end.min(self.addresses.end)
    }

    pub fn lose(&mut self, range: &Range<usize>) {
        for page in self.numbers(range) {
            self.lost[page / 64] |= 1 << (page % 64);
            self.has_lost = true;
        }
    }

    #[inline]
    pub fn is_any_lost(&self, range: &Range<usize>) -> bool {
        self.has_lost
            && self.numbers(range).any(|page| self.lost[page / 64] >> (page % 64) & 1 != 0)
    }

    /// Those of our pages that `range` touches, counted from the first.
    fn numbers(&self, range: &Range<usize>) -> Range<usize> {
        if !self.overlap(range) {
            return 0..0;
        }
        let Range { start, end } = self.addresses;
        range.start.saturating_sub(start) / page_size()
            ..(range.end.min(end) - start).div_ceil(page_size())
    }
}
