//! A file in memory, which another process may cut short at any time.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::{io, mem, ptr};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::OFlags;
use rustix::param::page_size;

/// A shared mapping of a whole file. It hands out no slice, since the bytes can change.
#[derive(Debug)]
pub struct FileMapping {
    memory: MmapRaw,
    is_writable: bool,
    /// Linux calls every page resident for a process that may not write the file.
    tells_residency: bool,
    /// An access has faulted, and blank pages stand in for some of the file's.
    is_broken: AtomicBool,
}

thread_local! {
    /// The mapping that this thread is copying from or to.
    static ACCESSED: Cell<*const FileMapping> = const { Cell::new(ptr::null()) };
}

static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

impl FileMapping {
    /// Maps the first `len` bytes, for writing too if the file is open for that.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        EARLIER_HANDLER.get_or_init(catch_faults);
        let is_writable = rustix::fs::fcntl_getfl(file)? & OFlags::RWMODE == OFlags::RDWR;
        let memory = match is_writable {
            true => MmapOptions::new().len(len).map_raw(file)?,
            false => MmapOptions::new().len(len).map_raw_read_only(file)?,
        };
        let far_past_the_end = (len as u64).next_multiple_of(1 << 30) + (1 << 30);
        let absent = MmapOptions::new().offset(far_past_the_end).len(1).map_raw_read_only(file)?;
        let tells_residency = !is_resident(&absent, 0..1);
        Ok(Self { memory, is_writable, tells_residency, is_broken: false.into() })
    }

    /// The first byte, to be touched only within [`FileMapping::access`].
    pub fn start(&self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.memory.len()
    }

    /// Whether its bytes may be written.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Runs `copy`. False if that, or any access before it, met a page that the file no longer has, or
    /// that the disk could not give or find room for.
    pub fn access(&self, copy: &mut dyn FnMut()) -> bool {
        if self.is_broken.load(Ordering::SeqCst) {
            return false;
        }
        ACCESSED.set(self);
        compiler_fence(Ordering::SeqCst);
        copy();
        std::sync::atomic::fence(Ordering::Acquire);
        ACCESSED.set(ptr::null());
        !self.is_broken.load(Ordering::SeqCst)
    }

    /// Whether the range is known to need no disk.
    pub fn is_resident(&self, range: Range<usize>) -> bool {
        self.tells_residency && is_resident(&self.memory, range)
    }

    /// Waits until the range is in memory, or cannot be had. The access then tells of that.
    pub fn load(&self, range: Range<usize>) {
        assert!(range.end <= self.size(), "range outside the mapping");
        let _ = self.memory.advise_range(Advice::WillNeed, range.start, range.len());
        self.access(&mut || {
            let pages = range.clone().step_by(page_size());
            for at in pages.take_while(|_| !self.is_broken.load(Ordering::Relaxed)) {
                // SAFETY: the byte lies within the mapping.
                unsafe { self.start().add(at).read_volatile() };
            }
        });
    }
}

fn is_resident(memory: &MmapRaw, range: Range<usize>) -> bool {
    const PAGES: usize = 128;
    let (page, mut flags) = (page_size(), [0; PAGES]);
    (range.start / page * page..range.end).step_by(PAGES * page).all(|at| {
        let len = (range.end - at).min(PAGES * page);
        let start = memory.as_mut_ptr().wrapping_add(at).cast();
        // SAFETY: it touches no page, and `flags` has room for a byte for each.
        let status = unsafe { libc::mincore(start, len, flags.as_mut_ptr()) };
        status == 0 && flags[..len.div_ceil(page)].iter().all(|flag| flag & 1 == 1)
    })
}

/// Returns what handled SIGBUS until now.
fn catch_faults() -> libc::sigaction {
    // The handler must not be the first to ask.
    page_size();
    // SAFETY: zeros are a valid action, and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let (mut ours, mut earlier): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
        earlier
    }
}

/// Puts a blank page under an access that has faulted, so that the copy runs to its end.
extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid information, and a mapping outlives the access that names it.
    let (address, mapping) = unsafe { ((*info).si_addr().addr(), ACCESSED.get().as_ref()) };
    let holds_it = |it: &&FileMapping| address.wrapping_sub(it.start().addr()) < it.size();
    if let Some(mapping) = mapping.filter(holds_it) {
        mapping.is_broken.store(true, Ordering::SeqCst);
        let page = mapping.start().with_addr(address & !(page_size() - 1)).cast();
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the page is the mapping's, into which no reference exists.
        if unsafe { libc::mmap(page, page_size(), rights, flags, -1, 0) } == page {
            return;
        }
    }
    let Some(earlier) = EARLIER_HANDLER.get() else { return };
    // SAFETY: the earlier handler is called with the signature that its flags declare.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, earlier, ptr::null_mut());
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
