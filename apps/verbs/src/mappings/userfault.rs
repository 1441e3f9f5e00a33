//! userfaultfd(2), used only to hear of unmappings. No page is ever protected, so no fault comes.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem, thread};

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WRITEPROTECT};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl};

/// What became of some pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Unmapped,
    /// By `madvise`. A private mapping gets new pages, and a shared one the same again.
    Discarded,
}

/// A thread that changes a registered mapping sleeps until [`Userfault::next`] has told of it.
pub struct Userfault(OwnedFd);

fn span(pages: &Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

impl Userfault {
    /// It needs Linux 5.11, and no privilege.
    pub fn open() -> io::Result<Self> {
        let events =
            UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE;
        let needed = events | UFFD_FEATURE_PAGEFAULT_FLAG_WP;
        // From Linux 6.7 on, this feature admits mappings of any file.
        Self::with(needed | UFFD_FEATURE_WP_ASYNC).or_else(|_| Self::with(needed))
    }

    fn with(features: u32) -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | UFFD_USER_MODE_ONLY as i32;
        // SAFETY: the call takes no pointer, and what it opens is ours.
        let opened = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => Self(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) }),
        };
        let mut api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: the request takes this structure.
        unsafe { ioctl(&opened, Updater::<{ UFFDIO_API as Opcode }, _>::new(&mut api)) }?;
        Ok(opened)
    }

    /// Fails with EBUSY if another userfaultfd has any of the pages.
    pub fn register(&self, pages: &Range<usize>) -> Result<(), Errno> {
        let mode = UFFDIO_REGISTER_MODE_WP.into();
        let mut terms = uffdio_register { range: span(pages), mode, ioctls: 0 };
        // SAFETY: the request takes this structure.
        unsafe { ioctl(self, Updater::<{ UFFDIO_REGISTER as Opcode }, _>::new(&mut terms)) }
    }

    pub fn unregister(&self, pages: &Range<usize>) -> Result<(), Errno> {
        // Older kernels would end the registrations of another userfaultfd too.
        self.register(pages)?;
        // SAFETY: the request takes this structure.
        unsafe { ioctl(self, Updater::<{ UFFDIO_UNREGISTER as Opcode }, _>::new(&mut span(pages))) }
    }

    /// Returns once every change that was made before the call has been read. Until then the
    /// kernel answers EAGAIN, before it finds the range empty.
    pub fn wait_until_read(&self) {
        type Protect<'a> = Updater<'a, { UFFDIO_WRITEPROTECT as Opcode }, uffdio_writeprotect>;
        let mut nothing = uffdio_writeprotect { range: span(&(0..0)), mode: 0 };
        // SAFETY: the request takes this structure.
        while unsafe { ioctl(self, Protect::new(&mut nothing)) } == Err(Errno::AGAIN) {
            thread::yield_now();
        }
    }

    /// The oldest change, without waiting.
    pub fn next(&self) -> Option<(Change, Range<usize>)> {
        let mut bytes = [0; size_of::<uffd_msg>()];
        rustix::io::read(self, &mut bytes).ok()?;
        // SAFETY: a message holds only numbers, and its event says which of them count.
        unsafe {
            let uffd_msg { event, arg, .. } = mem::transmute::<[u8; _], uffd_msg>(bytes);
            let (change, start, end) = match event.into() {
                UFFD_EVENT_REMAP => {
                    (Change::Unmapped, arg.remap.from, arg.remap.from + arg.remap.len)
                }
                UFFD_EVENT_UNMAP => (Change::Unmapped, arg.remove.start, arg.remove.end),
                UFFD_EVENT_REMOVE => (Change::Discarded, arg.remove.start, arg.remove.end),
                _ => return None,
            };
            Some((change, start as usize..end as usize))
        }
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
