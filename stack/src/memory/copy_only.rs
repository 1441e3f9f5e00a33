//! Bytes that can be copied and not looked at, since another process may change them meanwhile.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

#[derive(Clone, Copy)]
pub(crate) struct CopyOnly<'a> {
    start: *const u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl CopyOnly<'_> {
    /// # Safety
    ///
    /// The `len` bytes at `start` must stay readable for the lifetime, and be no buffer's.
    #[inline]
    pub(super) unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// Panics as slicing does.
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "range outside the bytes");
        Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self }
    }

    /// Fills `out` from the first bytes.
    #[inline]
    pub(crate) fn copy_to(self, out: &mut [u8]) {
        let source = self.part(0..out.len());
        // SAFETY: the range was checked, and `out` is borrowed exclusively, so they are apart.
        unsafe { ptr::copy_nonoverlapping(source.start, out.as_mut_ptr(), out.len()) }
    }

    pub(crate) fn to_vec(self) -> Vec<u8> {
        let mut copy = vec![0; self.len];
        self.copy_to(&mut copy);
        copy
    }
}

impl<'a> From<&'a [u8]> for CopyOnly<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), memory: PhantomData }
    }
}
