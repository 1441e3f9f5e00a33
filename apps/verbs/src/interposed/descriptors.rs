//! The calls with which programs close descriptors that they do not know. Ours stay open.

use std::ffi::c_int;

use crate::descriptors::{is_ours, ours_in};

/// A program that lists its descriptors and closes each takes a failure amiss.
pub fn unless_ours(descriptor: c_int, close: impl FnOnce() -> c_int) -> c_int {
    if is_ours(descriptor) { 0 } else { close() }
}

/// The kernel answers EBUSY too, for a number that another thread is about to use.
pub fn unless_onto_ours(target: c_int, duplicate: impl FnOnce() -> c_int) -> c_int {
    if !is_ours(target) {
        return duplicate();
    }
    // SAFETY: the location is this thread's errno.
    unsafe { *libc::__errno_location() = libc::EBUSY };
    -1
}

/// Calls `close` for each range between ours.
pub fn around_ours(mut first: u32, last: u32, close: impl Fn(u32, u32) -> c_int) -> c_int {
    for ours in ours_in(first..=last) {
        if first < ours && close(first, ours - 1) != 0 {
            return -1;
        }
        if ours == last {
            return 0;
        }
        first = ours + 1;
    }
    close(first, last)
}

interpose! {
    fn close[next](descriptor: c_int) -> c_int {
        unless_ours(descriptor, || next(descriptor))
    }

    fn close_range[next](first: u32, last: u32, flags: c_int) -> c_int {
        around_ours(first, last, |first, last| next(first, last, flags))
    }

    /// It has to work on kernels that lack `close_range`.
    fn closefrom[next](first: c_int) -> () {
        around_ours(first.max(0) as u32, u32::MAX, |first, last| {
            match last {
                u32::MAX => next(first as c_int),
                // SAFETY: the program has asked for these to be closed.
                _ => (first..=last).for_each(|it| _ = unsafe { libc::syscall(libc::SYS_close, it) }),
            }
            0
        });
    }

    fn dup2[next](source: c_int, target: c_int) -> c_int {
        unless_onto_ours(target, || next(source, target))
    }

    fn dup3[next](source: c_int, target: c_int, flags: c_int) -> c_int {
        unless_onto_ours(target, || next(source, target, flags))
    }
}
