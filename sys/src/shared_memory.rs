//! A file in memory that two processes map, neither of which trusts the other.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};

use crate::fork;

/// A quarter of what Linux allows a process by default. Without a mapping to spare, `malloc` fails.
pub const MOST_MAPPINGS: usize = 16_384;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// A mapping whose pages the other process can change, and cannot take away. No child inherits it.
pub struct SharedMemory {
    start: NonNull<u8>,
    len: usize,
    generation: u32,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// `len` zeros, and the file to give to the other process.
    pub fn create(len: usize) -> io::Result<(Self, OwnedFd)> {
        // Passing the limit would end the process with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            return Err(io::Error::other("`ulimit -f` is too low for its memory"));
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("placewire-shm", flags)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(file.as_fd(), len)?, file))
    }

    /// Fails unless `file` has `len` bytes on which the peer cannot cause SIGBUS, by moving the
    /// end or with huge pages that have run out.
    pub fn map(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        // The seals come first: only a file in memory has any, and the other calls could block.
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
            || fs::fstatfs(file)?.f_type as u64 != libc::TMPFS_MAGIC as u64
            || fs::fstat(file)?.st_size as u64 != len as u64
        {
            return Err(io::Error::other("the memory is not a sealed file of the right size"));
        }
        if MAPPINGS.load(Ordering::Relaxed) >= MOST_MAPPINGS {
            let text = format!("this process has its limit of {MOST_MAPPINGS} such connections");
            return Err(io::Error::other(text));
        }
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the place, so no other memory is replaced.
        let start = unsafe { mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, file, 0) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        MAPPINGS.fetch_add(1, Ordering::Relaxed);
        let memory = Self { start, len, generation: fork::generation() };
        // SAFETY: the range is the new mapping, which a child never uses.
        unsafe { madvise(start.as_ptr().cast(), len, Advice::LinuxDontFork) }?;
        Ok(memory)
    }

    /// The first byte, which starts a page.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Gives the whole pages within `range` back to the system. They then read as zeros.
    pub fn free(&mut self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let (first, end) = (range.start.next_multiple_of(page), range.end.min(self.len));
        let len = end.saturating_sub(first) / page * page;
        let start = self.start.as_ptr().wrapping_add(first);
        // SAFETY: the pages are this mapping's, whose bytes may change at any time anyway. If it
        // fails they only stay.
        let _ = unsafe { madvise(start.cast(), len, Advice::LinuxRemove) };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Ordering::Relaxed);
        // A child may have put other memory there.
        if self.generation == fork::generation() {
            // SAFETY: the range is this mapping, and nothing that points into it outlives `self`.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_cannot_shrink_and_has_the_right_size_is_mapped() {
        let maps = |seals, len| {
            let file = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
            fs::ftruncate(&file, len).and_then(|()| fs::fcntl_add_seals(&file, seals)).unwrap();
            SharedMemory::map(file.as_fd(), 8192).is_ok()
        };
        assert!(maps(SealFlags::SHRINK, 8192));
        assert!(!maps(SealFlags::GROW, 8192) && !maps(SealFlags::SHRINK, 4096));
        assert!(!maps(SealFlags::SHRINK | SealFlags::WRITE, 8192));
        let (_memory, file) = SharedMemory::create(8192).unwrap();
        assert!(fs::ftruncate(&file, 0).is_err());
    }
}
