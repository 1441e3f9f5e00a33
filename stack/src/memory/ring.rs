//! Memory for the TCP rings: it costs nothing until it is touched, and can be given back.
//!
//! Every mapping is private and anonymous with the same flags, so the kernel merges neighbours and
//! many flows do not run into `vm.max_map_count`. A forked child gets a copy, never a share.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::ptr::{self, NonNull};
use std::{io, slice};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Zeroed bytes, aligned to a page.
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping has one owner, like the contents of a `Box<[u8]>`.
unsafe impl Send for Pages {}

impl Pages {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is mapped over.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, flags) }?;
        // One touched byte must not cost 2 MiB. A kernel without huge pages refuses, harmlessly.
        // SAFETY: the range is the new mapping, and the advice changes none of its bytes.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxNoHugepage) };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, len })
    }

    /// Returns the pages to the kernel. Their contents are lost.
    pub(crate) fn give_back(&mut self) {
        // It fails only for locked memory, which then stays as it is.
        // SAFETY: the range is our own mapping, and this is no more than a write of zeros to it.
        let _ = unsafe { mm::madvise(self.start.as_ptr().cast(), self.len, Advice::LinuxDontNeed) };
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is `len` initialised bytes, and lives as long as `self`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other view.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and no view of it outlives `self`.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// A bounded queue that never allocates, and starts again at its first page whenever it is empty.
pub(crate) struct Fifo<T> {
    pages: Pages,
    mask: usize,
    head: usize,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Copy> Fifo<T> {
    /// A queue for at least `capacity` items.
    pub(crate) fn new(capacity: usize) -> io::Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        let capacity = capacity.next_power_of_two();
        let bytes = capacity.checked_mul(size_of::<T>()).ok_or(io::ErrorKind::OutOfMemory)?;
        let pages = Pages::new(bytes)?;
        Ok(Self { pages, mask: capacity - 1, head: 0, len: 0, items: PhantomData })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len > self.mask
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        (index < self.len).then(|| &self[index])
    }

    /// Panics if the queue is full.
    pub(crate) fn push(&mut self, item: T) {
        assert!(!self.is_full());
        // SAFETY: `slot` is aligned and inside the mapping, which `&mut self` keeps to us.
        unsafe { self.slot(self.len).write(item) };
        self.len += 1;
    }

    /// Removes the oldest `count` items. Panics if there are fewer.
    pub(crate) fn discard(&mut self, count: usize) {
        assert!(count <= self.len);
        self.len -= count;
        self.head = if self.len == 0 { 0 } else { (self.head + count) & self.mask };
    }

    /// The number of leading items that pass `test`, in a queue where none passes after one fails.
    #[inline]
    pub(crate) fn partition_point(&self, test: impl Fn(&T) -> bool) -> usize {
        self.bisect(0, self.len, test)
    }

    /// The same, but quicker if the answer is a little above `guess`.
    #[inline]
    pub(crate) fn partition_point_near(&self, guess: usize, test: impl Fn(&T) -> bool) -> usize {
        let (mut low, mut step) = (guess.min(self.len), 1);
        if low > 0 && !test(&self[low - 1]) {
            return self.bisect(0, low, test);
        }
        while low + step <= self.len && test(&self[low + step - 1]) {
            (low, step) = (low + step, 2 * step);
        }
        self.bisect(low, self.len.min(low + step - 1), test)
    }

    #[inline]
    fn bisect(&self, mut low: usize, mut high: usize, test: impl Fn(&T) -> bool) -> usize {
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if test(&self[middle]) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// Returns the pages to the kernel if the queue is empty.
    pub(crate) fn give_back(&mut self) {
        if self.len == 0 {
            self.pages.give_back();
        }
    }

    #[inline]
    fn slot(&self, index: usize) -> *mut T {
        self.pages.start.as_ptr().cast::<T>().wrapping_add((self.head + index) & self.mask)
    }
}

impl<T: Copy> Index<usize> for Fifo<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        assert!(index < self.len);
        // SAFETY: `push` wrote each of the first `len` slots.
        unsafe { &*self.slot(index) }
    }
}

impl<T: Copy> IndexMut<usize> for Fifo<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        assert!(index < self.len);
        // SAFETY: as in `index`, and `&mut self` excludes every other view.
        unsafe { &mut *self.slot(index) }
    }
}

/// Names a type that keeps its buffers in borrowed bytes, whatever the lifetime.
pub(crate) trait Borrower {
    type Of<'bytes>;
}

/// Pages, together with the value that borrows them.
pub(crate) struct Lent<B: Borrower> {
    // Declared first, so that it is dropped first.
    borrower: B::Of<'static>,
    pages: Pages,
}

impl<B: Borrower> Lent<B> {
    pub(crate) fn new(
        pages: Pages,
        build: impl for<'bytes> FnOnce(&'bytes mut [u8]) -> B::Of<'bytes>,
    ) -> Self {
        // SAFETY: the mapping never moves and outlives the borrower. `build` and the callers of
        // `with` work for any lifetime, so they cannot carry the bytes off as `'static`.
        let bytes = unsafe { slice::from_raw_parts_mut(pages.start.as_ptr(), pages.len) };
        Self { borrower: build(bytes), pages }
    }

    #[inline]
    pub(crate) fn with<'this, R>(
        &'this mut self,
        action: impl for<'bytes> FnOnce(&'this mut B::Of<'bytes>, &'this &'bytes ()) -> R,
    ) -> R {
        // The second argument tells the compiler that the bytes outlive this borrow.
        action(&mut self.borrower, &&())
    }

    /// Returns the pages to the kernel. The borrower must have nothing in them that it needs.
    pub(crate) fn give_back(&mut self) {
        self.pages.give_back();
    }
}
