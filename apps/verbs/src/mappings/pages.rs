//! Which pages of one region the program has unmapped.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::param::page_size;

/// The rest of the region stays usable, as it does on an adapter. Only `new` allocates.
pub struct Pages {
    addresses: Range<usize>,
    /// A bit for each page.
    lost: Vec<AtomicU64>,
    has_lost: AtomicBool,
}

impl Pages {
    pub fn new(addresses: Range<usize>) -> Self {
        let words = (addresses.len() / page_size()).div_ceil(64);
        let lost = (0..words).map(|_| AtomicU64::new(0)).collect();
        Self { addresses, lost, has_lost: AtomicBool::new(false) }
    }

    pub fn overlap(&self, range: &Range<usize>) -> bool {
        range.start.max(self.addresses.start) < range.end.min(self.addresses.end)
    }

    pub fn lose(&self, range: &Range<usize>) {
        for page in self.numbers(range) {
            self.lost[page / 64].fetch_or(1 << (page % 64), Relaxed);
            self.has_lost.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn is_any_lost(&self, range: &Range<usize>) -> bool {
        self.has_lost.load(Relaxed)
            && self
                .numbers(range)
                .any(|page| self.lost[page / 64].load(Relaxed) >> (page % 64) & 1 != 0)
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
