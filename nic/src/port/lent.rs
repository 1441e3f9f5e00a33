//! The batch that a port has lent to its caller.
#![allow(unsafe_code)]

use crate::{Checksum, Frame};

pub(crate) const MAX_FRAMES: usize = 64;
/// The caller passes over a batch twice, so it should stay in the cache.
const MAX_BYTES: usize = 256 << 10;

pub(crate) const CACHE_LINE: usize = 64;

/// Asks for the first lines of a frame. The address need not be valid.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch(address: usize, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..len).step_by(CACHE_LINE).take(4) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address + offset)) };
    }
}

pub(crate) struct Batch {
    frames: Vec<(*const [u8], Checksum)>,
    bytes: usize,
    /// The frames that came in several buffers. It never grows, since `frames` points into it.
    joined: Vec<u8>,
    /// Where the frame that is being joined starts.
    start: usize,
}

// SAFETY: the pointers stand for shared slices of bytes.
unsafe impl Send for Batch {}

impl Batch {
    pub fn new() -> Self {
        let (frames, joined) = (Vec::with_capacity(MAX_FRAMES), Vec::with_capacity(2 * MAX_BYTES));
        Self { frames, bytes: 0, joined, start: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    #[cfg(feature = "dpdk")]
    #[inline]
    pub fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES || self.bytes >= MAX_BYTES
    }

    /// Adds the next buffer of a frame.
    ///
    /// # Safety
    /// The buffer must stay as it is for as long as [`Batch::frame`] is asked for that frame.
    #[inline]
    pub unsafe fn push(&mut self, buffer: &[u8], is_last: bool, checksum: Checksum) {
        self.bytes += buffer.len();
        if is_last && self.start == self.joined.len() {
            return self.frames.push((buffer, checksum));
        }
        // What does not fit lies beyond the end of any IP packet.
        let room = self.joined.capacity() - self.joined.len();
        self.joined.extend_from_slice(&buffer[..buffer.len().min(room)]);
        if is_last {
            self.frames.push((&self.joined[self.start..], checksum));
            self.start = self.joined.len();
        }
    }

    /// Takes the last frame out again. Its bytes still count.
    #[cfg(feature = "dpdk")]
    pub fn pop(&mut self) {
        self.frames.pop();
    }

    #[inline]
    pub fn frame(&self, index: usize) -> Frame<'_> {
        let (bytes, checksum) = self.frames[index];
        // SAFETY: the caller of `push` vouches for a buffer, and `joined` is only appended to.
        Frame { bytes: unsafe { &*bytes }, checksum }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.frames.clear();
        self.joined.clear();
        (self.bytes, self.start) = (0, 0);
    }
}
