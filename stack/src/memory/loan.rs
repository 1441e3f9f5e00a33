//! A program's memory, lent to our TCP until the peer has acknowledged it.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::sums::copy_with_sums;
use super::{Guard, Unmapped};

/// What a buffer shares with its loans.
pub(crate) struct Lender {
    /// Moves on as the buffer leaves the engine, which ends all loans so far.
    generation: AtomicU64,
    guard: Option<Arc<dyn Guard>>,
}

impl Lender {
    pub(super) fn new(guard: Option<Arc<dyn Guard>>) -> Arc<Self> {
        Arc::new(Self { generation: AtomicU64::new(0), guard })
    }

    #[inline]
    pub(super) fn end_loans(&self) {
        self.generation.store(self.generation.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

pub(crate) struct Loan {
    start: *const u8,
    len: usize,
    lender: Arc<Lender>,
    generation: u64,
}

// SAFETY: the memory is valid on any thread, and is only read.
unsafe impl Send for Loan {}

impl Loan {
    /// # Safety
    ///
    /// The bytes must stay valid, and in no mutable slice, until [`Lender::end_loans`]. That and all
    /// uses of the loan have to be under one lock.
    #[inline]
    pub(super) unsafe fn new(lender: &Arc<Lender>, start: *const u8, len: usize) -> Self {
        Self {
            start,
            len,
            lender: Arc::clone(lender),
            generation: lender.generation.load(Ordering::Relaxed),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_from(&self, lender: &Arc<Lender>) -> bool {
        Arc::ptr_eq(&self.lender, lender)
    }

    /// Fills `out` with `header` and the bytes from `offset` on. Returns its CRC32c, and the sum of
    /// its words.
    #[inline(always)]
    pub(crate) fn copy_out(
        &self,
        header: &[u8],
        offset: usize,
        out: &mut [u8],
    ) -> Result<(u32, u64), Unmapped> {
        let (source, len, mut sums) =
            (self.start.wrapping_add(offset), out.len() - header.len(), (0, 0));
        assert!(offset + len <= self.len, "range outside the loan");
        // SAFETY: the range was checked, and this runs only while the loan lasts.
        let mut copy = || sums = unsafe { copy_with_sums(header, source, out) };
        match &self.lender.guard {
            _ if self.lender.generation.load(Ordering::Relaxed) != self.generation => {
                return Err(Unmapped);
            }
            Some(guard) => guard.access(source, len, &mut copy).then_some(()).ok_or(Unmapped)?,
            None => copy(),
        }
        Ok(sums)
    }
}
