//! Which parts of the image may have changed since the last flush.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const PART: u64 = 1 << 20;

/// The parts of a larger image share them, which can only cause a needless flush.
const SLOTS: u64 = 1 << 16;

/// Changes are numbered as they end, so a flush covers all up to the number at its start.
#[derive(Debug)]
pub(super) struct Unflushed {
    /// The latest change to each part.
    changed: Box<[AtomicU64]>,
    latest: AtomicU64,
    flushed: AtomicU64,
}

impl Unflushed {
    /// At first that is all of it, since a killed target leaves its writes in the page cache.
    pub(super) fn all() -> Self {
        let changed = (0..SLOTS).map(|_| 1.into()).collect();
        Self { changed, latest: 1.into(), flushed: 0.into() }
    }

    pub(super) fn add(&self, bytes: &Range<u64>) {
        let change = self.latest.fetch_add(1, SeqCst) + 1;
        for slot in self.slots(bytes) {
            slot.fetch_max(change, SeqCst);
        }
    }

    pub(super) fn overlap(&self, bytes: &Range<u64>) -> bool {
        let flushed = self.flushed.load(SeqCst);
        self.slots(bytes).any(|slot| slot.load(SeqCst) > flushed)
    }

    /// Runs `flush`, and if that succeeds forgets the changes that had ended before it began.
    pub(super) fn clear_by<E>(&self, flush: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let covered = self.latest.load(SeqCst);
        flush()?;
        self.flushed.fetch_max(covered, SeqCst);
        Ok(())
    }

    fn slots(&self, bytes: &Range<u64>) -> impl Iterator<Item = &AtomicU64> {
        let parts = bytes.start / PART..bytes.end.div_ceil(PART);
        parts.map(|part| &self.changed[(part % SLOTS) as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flush_that_began_after_a_change_and_succeeded_clears_it() {
        let (unflushed, first, second) = (Unflushed::all(), 0..PART, PART..PART + 512);
        assert_eq!(unflushed.clear_by(|| Err(())), Err(()));
        assert!(unflushed.overlap(&first));
        let amid_a_write = || {
            unflushed.add(&second);
            Ok::<_, ()>(())
        };
        unflushed.clear_by(amid_a_write).unwrap();
        assert!(!unflushed.overlap(&first) && unflushed.overlap(&second));
        assert!(unflushed.overlap(&(PART - 512..PART + 512)));
    }
}
