//! The calls that take pages from a region, and those that compete for its userfaultfd.

use std::ffi::{c_int, c_ulong};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;

use linux_raw_sys::general::uffdio_range;
use linux_raw_sys::ioctl::{UFFDIO_REGISTER, UFFDIO_UNREGISTER};

use crate::mappings::maps::{adjoining, whole_pages};
use crate::mappings::watch::{self, Change, Epoch};

/// The kernel refuses a range that does not start at a page.
fn lose(change: Change, start: usize, len: usize, at: Epoch) {
    if let Some(pages) = whole_pages(start, len).filter(|pages| pages.start == start) {
        watch::lose(change, pages, at);
    }
}

pub fn before_munmap(start: usize, len: usize) {
    lose(Change::Unmapped, start, len, Epoch::now());
}

/// POSIX lets even a call that fails remove what was there. And a new mapping shows that what was
/// registered there has gone, even if nothing told us.
pub fn around_mmap(start: usize, len: usize, flags: c_int, call: impl FnOnce() -> isize) -> isize {
    let before = Epoch::now();
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED {
        before_munmap(start, len);
    }
    let result = call();
    if result != -1 {
        lose(Change::Unmapped, result as usize, len, before);
    }
    result
}

pub fn before_madvise(start: usize, len: usize, advice: c_int) {
    if matches!(advice, libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_FREE) {
        lose(Change::Discarded, start, len, Epoch::now());
    }
}

/// Only the result tells whether the pages have moved.
pub fn around_mremap(
    (start, len): (usize, usize),
    (new_start, new_len): (usize, usize),
    flags: c_int,
    call: impl FnOnce() -> isize,
) -> isize {
    let before = Epoch::now();
    if flags & libc::MREMAP_FIXED != 0 {
        before_munmap(new_start, new_len);
    }
    let result = call();
    if result != -1 {
        let kept = whole_pages(0, new_len).filter(|_| result as usize == start);
        let kept = kept.map_or(0, |pages| pages.end);
        lose(Change::Unmapped, start + kept, len.saturating_sub(kept), before);
    }
    result
}

/// A userfaultfd hears neither of this call nor of `shmdt`.
pub fn before_shmat(segment: c_int, start: usize, flags: c_int) {
    let mut status = MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills `status` in.
    unsafe {
        if flags & libc::SHM_REMAP != 0
            && libc::shmctl(segment, libc::IPC_STAT, status.as_mut_ptr()) == 0
        {
            let slack =
                if flags & libc::SHM_RND == 0 { 0 } else { start % rustix::param::page_size() };
            before_munmap(start - slack, status.assume_init().shm_segsz);
        }
    }
}

pub fn before_shmdt(start: usize) {
    if !watch::is_empty()
        && let Ok(mappings) = adjoining(&(start..usize::MAX))
        && let Some(first) = mappings.first().filter(|it| it.is_shared && it.pages.start == start)
    {
        let segment = mappings.iter().take_while(|it| it.is_shared && it.inode == first.inode);
        segment.for_each(|mapping| before_munmap(mapping.pages.start, mapping.pages.len()));
    }
}

/// A program that watches its memory itself, as registration caches do, goes first.
pub fn around_ioctl(
    descriptor: c_int,
    request: c_ulong,
    argument: usize,
    call: impl Fn() -> c_int,
) -> c_int {
    let pages = || -> Range<usize> {
        // SAFETY: both requests start with a range, which the kernel has just read.
        let uffdio_range { start, len } =
            unsafe { (argument as *const uffdio_range).read_unaligned() };
        start as usize..start.saturating_add(len) as usize
    };
    let is_busy = || io::Error::last_os_error().raw_os_error() == Some(libc::EBUSY);
    match (request as u32, call()) {
        (UFFDIO_REGISTER, -1) if is_busy() => {
            watch::yield_to(descriptor, &pages());
            call()
        }
        (UFFDIO_UNREGISTER, 0) => {
            watch::resume_after(descriptor, &pages());
            0
        }
        (_, result) => result,
    }
}

interpose! {
    fn munmap[next](start: usize, len: usize) -> c_int {
        before_munmap(start, len);
        next(start, len)
    }

    fn mmap[next](start: usize, len: usize, rights: c_int, flags: c_int, file: c_int, offset: i64) -> isize {
        around_mmap(start, len, flags, || next(start, len, rights, flags, file, offset))
    }

    fn mmap64[next](start: usize, len: usize, rights: c_int, flags: c_int, file: c_int, offset: i64) -> isize {
        around_mmap(start, len, flags, || next(start, len, rights, flags, file, offset))
    }

    fn madvise[next](start: usize, len: usize, advice: c_int) -> c_int {
        before_madvise(start, len, advice);
        next(start, len, advice)
    }

    fn mremap[next](start: usize, len: usize, new_len: usize, flags: c_int, new_start: usize) -> isize {
        let call = || next(start, len, new_len, flags, new_start);
        around_mremap((start, len), (new_start, new_len), flags, call)
    }

    fn shmat[next](segment: c_int, start: usize, flags: c_int) -> isize {
        before_shmat(segment, start, flags);
        next(segment, start, flags)
    }

    fn shmdt[next](start: usize) -> c_int {
        before_shmdt(start);
        next(start)
    }

    fn ioctl[next](descriptor: c_int, request: c_ulong, argument: usize) -> c_int {
        around_ioctl(descriptor, request, argument, || next(descriptor, request, argument))
    }
}
