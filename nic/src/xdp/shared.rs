//! What a socket shares with the kernel: the chunks that hold frames, and the rings that name them.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, slice};

use placewire_sys::fork;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::net::sockopt;
use rustix::net::xdp::{XdpRingFlags, XdpRingOffset, XdpUmemReg, XdpUmemRegFlags};

pub(super) const CHUNK: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address);
    }
}

/// A mapping that no child gets: a ring would keep the socket open there, and a chunk that was
/// copied on write would no longer be the kernel's.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
    generation: u32,
}

// SAFETY: it only hands out addresses, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize, file: Option<(BorrowedFd<'_>, u64)>) -> io::Result<Self> {
        let (anywhere, shared) = (ptr::null_mut(), MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel chooses the address, so nothing is mapped over.
        let start = unsafe {
            match file {
                Some((file, at)) => mm::mmap(anywhere, len, READ_WRITE, shared, file, at),
                None => mm::mmap_anonymous(anywhere, len, READ_WRITE, MapFlags::PRIVATE),
            }
        }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Self { start, len, generation: fork::generation() };
        mapping.advise(Advice::LinuxDontFork)?;
        Ok(mapping)
    }

    fn advise(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: the range is this mapping, and no advice given here changes its bytes.
        Ok(unsafe { mm::madvise(self.start.as_ptr().cast(), self.len, advice) }?)
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        self.start.as_ptr().wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            // SAFETY: this process made the mapping, and no view of it outlives `self`.
            let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}

/// The socket's UMEM.
#[derive(Clone)]
pub(super) struct Chunks {
    _mapping: Arc<Mapping>,
    start: usize,
    len: usize,
}

impl Chunks {
    pub fn register(socket: BorrowedFd<'_>, count: usize) -> io::Result<Self> {
        let len = count * CHUNK;
        let mapping = Mapping::new(len + HUGE_PAGE, None)?;
        // Frames arrive in one chunk after another, so on small pages each costs a TLB miss: a
        // fifth of the latency in a virtual machine. A kernel without huge pages refuses, harmlessly.
        let _ = mapping.advise(Advice::LinuxHugepage);
        let start = mapping.start.as_ptr().expose_provenance().next_multiple_of(HUGE_PAGE);
        let umem = XdpUmemReg {
            addr: start as u64,
            len: len as u64,
            chunk_size: CHUNK as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(socket, umem)?;
        Ok(Self { _mapping: Arc::new(mapping), start, len })
    }

    /// Asks for the cache line at the offset `at`, which need not be valid.
    #[inline]
    pub fn prefetch(&self, at: usize) {
        prefetch(ptr::without_provenance(self.start + at));
    }

    /// `len` bytes from the offset `at`. They may span chunks.
    ///
    /// # Safety
    /// Their chunks must be in no ring and in no other live slice, and this no forked child.
    #[inline]
    pub unsafe fn bytes(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at <= self.len && len <= self.len - at);
        // SAFETY: the range lies in the mapping, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.start + at), len) }
    }
}

/// One of a socket's four rings. We either fill it or empty it, and the kernel does the other.
/// A forked child must not use it.
pub(super) struct Ring<T> {
    mapping: Mapping,
    producer: usize,
    consumer: usize,
    flags: Option<usize>,
    slots: usize,
    size: u32,
    /// Our own index, which the kernel may not have been told yet.
    next: u32,
    item: std::marker::PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// # Safety
    /// The socket's ring at `page` must be new, be laid out as `at` says, and have `size` entries
    /// of type `T`.
    pub unsafe fn map(
        socket: BorrowedFd<'_>,
        page: u64,
        at: XdpRingOffset,
        size: u32,
    ) -> io::Result<Self> {
        let slots = at.desc as usize;
        Ok(Self {
            mapping: Mapping::new(slots + size as usize * size_of::<T>(), Some((socket, page)))?,
            producer: at.producer as usize,
            consumer: at.consumer as usize,
            flags: at.flags.map(|flags| flags as usize),
            slots,
            size,
            next: 0,
            item: std::marker::PhantomData,
        })
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the kernel named the offset as that of a word, which it too changes atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.at(offset)) }
    }

    #[inline]
    fn next_slot(&self) -> *mut T {
        self.mapping.at(self.slots + (self.next & (self.size - 1)) as usize * size_of::<T>())
    }

    #[inline]
    fn advance(&mut self) -> *mut T {
        let slot = self.next_slot();
        self.next = self.next.wrapping_add(1);
        slot
    }

    #[inline]
    pub fn prefetch_next(&self) {
        prefetch(self.next_slot().cast());
    }

    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        let wanted = XdpRingFlags::XDP_RING_NEED_WAKEUP.bits();
        self.flags.is_none_or(|flags| self.word(flags).load(Ordering::Relaxed) & wanted != 0)
    }

    /// How many of the entries that we put in the kernel has yet to take.
    #[inline]
    pub fn untaken(&self) -> u32 {
        self.next.wrapping_sub(self.word(self.consumer).load(Ordering::Acquire))
    }

    /// # Safety
    /// The ring must have room, and the chunk not be used until the kernel has given it back.
    #[inline]
    pub unsafe fn push(&mut self, item: T) {
        debug_assert!(self.untaken() < self.size, "the ring has room for every chunk");
        // SAFETY: the slot is in the mapping, and the kernel does not read it until `publish`.
        unsafe { self.advance().write(item) };
    }

    #[inline]
    pub fn publish(&self) {
        self.word(self.producer).store(self.next, Ordering::Release);
    }

    /// How many entries the kernel has put in that we have yet to take.
    #[inline]
    pub fn waiting(&self) -> u32 {
        self.word(self.producer).load(Ordering::Acquire).wrapping_sub(self.next)
    }

    /// Appends up to `most` of the entries that the kernel has put in.
    #[inline]
    pub fn take(&mut self, most: usize, out: &mut Vec<T>) -> usize {
        let count = most.min(self.waiting() as usize);
        if count > 0 {
            // SAFETY: the kernel has written these slots, and leaves them until it is told below.
            out.extend((0..count).map(|_| unsafe { self.advance().read() }));
            self.word(self.consumer).store(self.next, Ordering::Release);
        }
        count
    }
}
