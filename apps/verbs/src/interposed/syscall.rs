//! The same calls, made by number.

use std::ffi::{c_int, c_long};

use super::memory::*;

interpose! {
    fn syscall[next](number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        let call = || next(number, a, b, c, d, e, f);
        match number {
            libc::SYS_munmap => before_munmap(a, b),
            libc::SYS_mmap => before_mmap(a, b, d as c_int),
            libc::SYS_madvise => before_madvise(a, b, c as c_int),
            libc::SYS_shmat => before_shmat(a as c_int, b, c as c_int),
            libc::SYS_shmdt => before_shmdt(a),
            libc::SYS_mremap => {
                return around_mremap((a, b), (e, c), d as c_int, || call() as isize) as c_long;
            }
            libc::SYS_ioctl => return around_ioctl(a as c_int, b as _, c, || call() as c_int).into(),
            _ => {}
        }
        call()
    }
}
