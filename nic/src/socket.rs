//! What the kernel tells of one of its TCP sockets.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// How much of what was written, a FIN included, the peer has not acknowledged.
pub fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: this request, which sockets know as SIOCOUTQ, writes one int through the pointer.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count.unsigned_abs() as usize),
        _ => Err(io::Error::last_os_error()),
    }
}
