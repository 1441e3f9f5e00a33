//! Owned ranges of memory: the only way by which bytes reach the engine.
#![allow(unsafe_code)]

mod conversions;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bytes::{Bytes, BytesMut};

use super::pager::Pager;
use super::sums::RunningCrc;
use super::{CopyOnly, Guard, Lender, Loan, Unmapped};

/// A range of memory with one owner, which reads as a byte slice.
///
/// Posting a buffer moves it to the queue pair, and its completion gives it back. Registering it
/// moves it to the region. So no slice can exist while the network uses the memory.
///
/// A `Vec<u8>`, [`Bytes`] or [`BytesMut`] converts to a buffer, and back, with no copy. `Bytes` that has
/// other owners stays read-only: nothing can be received into it, and a mutable slice makes a copy first.
///
/// A buffer in flight cannot be touched:
///
/// ```compile_fail,E0382
/// # use placewire::*;
/// # fn misuse(queue_pair: &QueuePair) {
/// let mut buffer = Buffer::zeroed(64);
/// queue_pair.post(Work::send(buffer));
/// buffer[0] = 1;
/// # }
/// ```
///
/// Nor can a slice outlast the posting of a receive:
///
/// ```compile_fail,E0505
/// # use placewire::*;
/// # fn misuse(queue_pair: &QueuePair) -> u8 {
/// let buffer = Buffer::zeroed(64);
/// let slice = &buffer[..];
/// queue_pair.post_receive(0, buffer);
/// slice[0]
/// # }
/// ```
pub struct Buffer(Box<Node>);

/// Boxed, with a link, so that any number of buffers come back without an allocation.
struct Node {
    /// `capacity` initialised bytes from here on are this buffer's alone.
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    owner: Owner,
    is_read_only: bool,
    guard: Option<Arc<dyn Guard>>,
    lender: Option<Arc<Lender>>,
    next: Option<Buffer>,
}

/// What keeps the memory alive. The bytes are not reached through it while a node points into it.
#[derive(Default)]
enum Owner {
    #[default]
    Caller,
    Vec(Vec<u8>),
    BytesMut(BytesMut),
    Bytes(Bytes),
    /// Such a buffer never leaves the engine, since no slice of it may exist.
    File(Arc<Pager>),
    /// Several buffers have a part each.
    Split(Arc<Owner>),
}

// SAFETY: a node owns its range as a `Box<[u8]>` does, and writes only through `&mut`.
unsafe impl Send for Node {}
// SAFETY: as for `Send`.
unsafe impl Sync for Node {}

impl Buffer {
    /// A buffer of `len` zeros. Large ones take no physical memory until they are written.
    ///
    /// # Panics
    ///
    /// If `len` is above `isize::MAX`. Out of memory it aborts, as a `Vec` does.
    pub fn zeroed(len: usize) -> Self {
        vec![0; len].into()
    }

    /// A buffer over memory that the caller owns. Nothing is copied or pinned.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` must be initialised, and stay valid on any thread until the
    /// buffer, and all split from it, are dropped: for reads, and for writes too unless nothing is
    /// received or written into them. Other code may use the memory meanwhile, as it may with an
    /// adapter, but then only through raw pointers, and the buffer must not be used as a slice.
    pub unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self(Box::new(Node {
            start,
            len,
            capacity: len,
            owner: Owner::Caller,
            is_read_only: false,
            guard: None,
            lender: None,
            next: None,
        }))
    }

    /// Has the engine ask `guard` for each access. It is for `placewire-verbs`, and no part of the
    /// promised API.
    #[doc(hidden)]
    pub fn guarded(mut self, guard: Arc<dyn Guard>) -> Self {
        self.0.guard = Some(guard);
        self
    }

    /// The greatest length that [`Buffer::set_len`] takes.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Chooses how many bytes the slice shows and work uses. The others keep their values.
    ///
    /// # Panics
    ///
    /// If `len` is above the capacity.
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.0.capacity, "length {len} is above the capacity {}", self.0.capacity);
        self.0.len = len;
    }

    /// Keeps the first `at` bytes, and returns the rest as a buffer of its own, without copying.
    ///
    /// # Panics
    ///
    /// If `at` is above the length.
    pub fn split_off(&mut self, at: usize) -> Self {
        let node = &mut *self.0;
        assert!(at <= node.len, "cannot split {} bytes at {at}", node.len);
        let whole = match std::mem::take(&mut node.owner) {
            Owner::Split(whole) => whole,
            owner => Arc::new(owner),
        };
        node.owner = Owner::Split(Arc::clone(&whole));
        let rest = Node {
            // SAFETY: `at` is within the range, or one past its end.
            start: unsafe { node.start.add(at) },
            len: node.len - at,
            capacity: node.capacity - at,
            owner: Owner::Split(whole),
            is_read_only: node.is_read_only,
            guard: node.guard.clone(),
            lender: None,
            next: None,
        };
        (node.len, node.capacity) = (at, at);
        Self(Box::new(rest))
    }

    /// The length, found without making a slice.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.len
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn read_only(mut self) -> Self {
        self.0.is_read_only = true;
        self
    }

    #[inline]
    pub(crate) fn is_read_only(&self) -> bool {
        self.0.is_read_only
    }

    #[inline]
    pub(crate) fn is_file(&self) -> bool {
        matches!(self.0.owner, Owner::File(_))
    }

    /// Whether sending the `len` bytes at `offset` would wait for a disk. If so, they are being loaded.
    #[inline]
    pub(crate) fn awaits_pages(&self, offset: usize, len: usize) -> bool {
        let Owner::File(pager) = &self.0.owner else { return false };
        let start = self.checked(offset, len).addr() - pager.mapping.start().addr();
        !pager.prepare(start..start + len)
    }

    pub(crate) fn is_aligned(&self, offset: usize, alignment: usize) -> bool {
        (self.0.start.addr().get() + offset).is_multiple_of(alignment)
    }

    #[inline]
    fn checked(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.0.len && len <= self.0.len - offset, "range outside the buffer");
        self.0.start.as_ptr().wrapping_add(offset)
    }

    /// Copies out. The engine may be given memory that is gone.
    #[inline]
    pub(crate) fn load(&self, offset: usize, out: &mut [u8]) -> Result<(), Unmapped> {
        let source = self.checked(offset, out.len());
        // SAFETY: the range was checked, and `out` is borrowed exclusively, so they are apart.
        self.access(offset, out.len(), || unsafe { copy(source, out.as_mut_ptr(), out.len()) })
    }

    /// [`Buffer::load`] for a segment of a message that ends at `end`.
    #[inline]
    pub(crate) fn load_segment(
        &self,
        (offset, end): (usize, usize),
        out: &mut [u8],
        crc: &mut RunningCrc,
    ) -> Result<(), Unmapped> {
        if !crc.is_on() {
            self.prefetch_after(offset, out.len(), end);
            return self.load(offset, out);
        }
        let source = self.checked(offset, out.len());
        // SAFETY: the range was checked, and `out` is borrowed exclusively, so they are apart.
        self.access(offset, out.len(), || unsafe { crc.copy(source, out) })
    }

    /// Copies `bytes` in. If it fails, some of the bytes may have been stored.
    #[inline]
    pub(crate) fn store(&mut self, offset: usize, bytes: CopyOnly<'_>) -> Result<(), Unmapped> {
        if self.0.is_read_only {
            return Err(Unmapped);
        }
        let target = self.checked(offset, bytes.len());
        // SAFETY: the range was checked, and no slice of it exists while `self` is borrowed.
        self.access(offset, bytes.len(), || unsafe { copy_in_order(bytes, target) })
    }

    /// Only the engine may call it, under its lock, for a buffer that it holds.
    #[inline]
    pub(crate) fn lend(&mut self, offset: usize, len: usize) -> Loan {
        let (start, node) = (self.checked(offset, len), &mut *self.0);
        let lender = node.lender.get_or_insert_with(|| Lender::new(node.guard.clone()));
        // SAFETY: the engine makes no slice of it, and ends the loans before it lets the buffer go.
        unsafe { Loan::new(lender, start, len) }
    }

    /// What its loans are known by, if there are any.
    pub(crate) fn lender(&self) -> Option<Arc<Lender>> {
        self.0.lender.as_ref().filter(|lender| Arc::strong_count(lender) > 1).cloned()
    }

    #[inline]
    pub(crate) fn end_loans(&self) {
        if let Some(lender) = &self.0.lender {
            lender.end_loans();
        }
    }

    #[inline(always)]
    fn access(&self, offset: usize, len: usize, mut copy: impl FnMut()) -> Result<(), Unmapped> {
        let Some(guard) = &self.0.guard else {
            copy();
            return Ok(());
        };
        guard.access(self.checked(offset, len), len, &mut copy).then_some(()).ok_or(Unmapped)
    }

    /// Asks for a later segment than this one, of a message that ends at `end`, since the CPU's own
    /// prefetcher stops at each page.
    #[inline]
    fn prefetch_after(&self, offset: usize, len: usize, end: usize) {
        const DISTANCE: usize = 4096;
        let ahead = offset + len.max(DISTANCE);
        for at in (ahead..end.min(ahead + len.min(DISTANCE))).step_by(64) {
            prefetch(self.0.start.as_ptr().wrapping_add(at));
        }
    }

    /// Asks for the memory that a short message at `offset` would fill.
    #[inline]
    pub(crate) fn prefetch_short(&self, offset: usize) {
        for at in (offset..self.0.len.min(offset + 256)).step_by(64) {
            prefetch(self.0.start.as_ptr().wrapping_add(at));
        }
    }
}

/// Stores the last word whole, and after all else: programs spin on it to see a message arrive.
///
/// # Safety
///
/// `target` must have room for `bytes`, and lie apart from them.
#[inline]
unsafe fn copy_in_order(bytes: CopyOnly<'_>, target: *mut u8) {
    // SAFETY: each word fits, and the caller vouches for the rest.
    unsafe {
        match bytes.len() {
            8.. => copy_ending_in::<u64>(bytes, target),
            4.. => copy_ending_in::<u32>(bytes, target),
            2.. => copy_ending_in::<u16>(bytes, target),
            1 => copy_ending_in::<u8>(bytes, target),
            0 => {}
        }
    }
}

/// Copies all but the last `Word` of `bytes`, and then that in one store.
///
/// # Safety
///
/// `Word` must be an integer no longer than `bytes`, and `target` must have room for them.
#[inline(always)]
unsafe fn copy_ending_in<Word: Copy>(bytes: CopyOnly<'_>, target: *mut u8) {
    #[repr(C, packed)]
    struct Unaligned<Word>(Word);

    let (source, before) = (bytes.as_ptr(), bytes.len() - size_of::<Word>());
    // SAFETY: both parts lie within the ranges that the caller vouches for.
    unsafe {
        copy(source, target, before);
        let word = source.add(before).cast::<Unaligned<Word>>().read();
        fence(Ordering::Release);
        target.add(before).cast::<Unaligned<Word>>().write_volatile(word);
    }
}

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
}

/// Copies in steps, above which glibc turns to `rep movsb`. On AMD's Zen that takes half as long
/// again for the unaligned payload of a jumbo frame.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[inline]
unsafe fn copy(source: *const u8, target: *mut u8, len: usize) {
    const STEP: usize = 2048;
    let mut at = 0;
    while at < len {
        // SAFETY: each step lies within the ranges that the caller vouches for.
        unsafe { ptr::copy_nonoverlapping(source.add(at), target.add(at), STEP.min(len - at)) };
        at += STEP;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised and ours, and `len` never passes `capacity`.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        if self.0.is_read_only {
            self.make_own_copy();
        }
        // SAFETY: as for `deref`, it is writable, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer of {} bytes", self.0.len)
    }
}

/// Buffers on their way back, newest first.
#[derive(Debug, Default)]
pub(crate) struct BufferStack(Option<Buffer>);

impl BufferStack {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn push(&mut self, mut buffer: Buffer) {
        buffer.0.next = self.0.take();
        self.0 = Some(buffer);
    }

    #[inline]
    fn pop(&mut self) -> Option<Buffer> {
        let mut top = self.0.take()?;
        self.0 = top.0.next.take();
        Some(top)
    }

    /// Empties the stack, oldest first.
    #[inline]
    pub(crate) fn take(&mut self) -> Buffers {
        let mut reversed = Self::default();
        while let Some(buffer) = self.pop() {
            reversed.push(buffer);
        }
        Buffers(reversed)
    }
}

impl Drop for BufferStack {
    /// A loop, because dropping a long list by recursion would overflow the stack.
    #[inline]
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

/// The buffers that work gives back, in the order in which they were posted.
#[derive(Default)]
pub struct Buffers(BufferStack);

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        self.0.pop()
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers = std::iter::successors(self.0.0.as_ref(), |buffer| buffer.0.next.as_ref());
        f.debug_list().entries(buffers).finish()
    }
}
