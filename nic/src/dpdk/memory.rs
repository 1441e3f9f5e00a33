//! The file behind DPDK's memory, which a zero-copy memif client gives to its server.
//!
//! DPDK 22.11's driver closes that descriptor on connecting, while the EAL goes on listing its
//! number. A second connection would give away, and close, whatever file had the number by then.
#![allow(unsafe_code)]

use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::fstat;
use rustix::io::fcntl_dupfd_cloexec;

use super::shim;

pub(super) struct MemoryFile {
    /// The descriptor that the EAL lists.
    number: RawFd,
    spare: OwnedFd,
}

impl MemoryFile {
    /// # Safety
    /// DPDK must be running, and have started no port yet.
    pub unsafe fn find() -> Option<Self> {
        // SAFETY: DPDK is running.
        let number = shim::check(unsafe { shim::pw_memory_file() }).ok()?;
        // SAFETY: no driver has closed it yet.
        let spare = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok()?;
        Some(Self { number, spare })
    }

    /// Puts the file back at its number. False if another has taken that.
    pub fn restore(&self) -> bool {
        if let Ok(copy) = fcntl_dupfd_cloexec(&self.spare, self.number)
            && copy.as_raw_fd() == self.number
        {
            // It is the EAL's again.
            mem::forget(copy);
            return true;
        }
        // SAFETY: `stat` holds only numbers, and to ask about any descriptor is harmless.
        let listed = unsafe {
            let mut listed = mem::zeroed();
            (libc::fstat(self.number, &mut listed) == 0).then_some(listed)
        };
        listed
            .zip(fstat(&self.spare).ok())
            .is_some_and(|(listed, own)| (listed.st_dev, listed.st_ino) == (own.st_dev, own.st_ino))
    }
}
