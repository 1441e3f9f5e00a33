//! A second mapping of shared pages.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A quarter of the mappings that Linux allows a process. The program needs the rest.
const MOST: usize = 16_384;
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// It keeps the pages, as pinning does, whatever becomes of the program's own mapping.
pub struct Alias {
    start: usize,
    len: usize,
}

impl Alias {
    /// `pages` must lie in one shared mapping. The kernel refuses huge pages and devices.
    pub fn new(pages: &Range<usize>) -> Option<Self> {
        let len = (COUNT.load(Ordering::Relaxed) < MOST).then_some(pages.len())?;
        // SAFETY: with an old size of 0 it only adds a mapping. As a bare system call, it stays
        // unseen by the hooks of registration caches.
        let start = unsafe {
            libc::syscall(libc::SYS_mremap, pages.start, 0usize, len, libc::MREMAP_MAYMOVE)
        };
        let alias = Self { start: usize::try_from(start).ok()?, len };
        // SAFETY: the mapping is ours, and a child has no use for it.
        unsafe { libc::madvise(alias.start as *mut c_void, len, libc::MADV_DONTFORK) };
        COUNT.fetch_add(1, Ordering::Relaxed);
        Some(alias)
    }

    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: the mapping is ours, and the buffer over it is gone.
        unsafe { libc::syscall(libc::SYS_munmap, self.start, self.len) };
    }
}
