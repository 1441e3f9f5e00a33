//! The same calls, made by number.

use std::ffi::{c_int, c_long};

use super::descriptors::*;
use super::memory::*;

interpose! {
    fn syscall[next](number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        let call = || next(number, a, b, c, d, e, f);
        match number {
            libc::SYS_munmap => before_munmap(a, b),
            libc::SYS_mmap => return around_mmap(a, b, d as c_int, || call() as isize) as c_long,
            libc::SYS_madvise => before_madvise(a, b, c as c_int),
            libc::SYS_shmat => before_shmat(a as c_int, b, c as c_int),
            libc::SYS_shmdt => before_shmdt(a),
            libc::SYS_mremap => {
                return around_mremap((a, b), (e, c), d as c_int, || call() as isize) as c_long;
            }
            libc::SYS_ioctl => return around_ioctl(a as c_int, b as _, c, || call() as c_int).into(),
            libc::SYS_close => return unless_ours(a as c_int, || call() as c_int).into(),
            libc::SYS_close_range => {
                let close = |first, last| next(number, first as _, last as _, c, d, e, f) as c_int;
                return around_ours(a as u32, b as u32, close).into();
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_dup2 => return unless_onto_ours(b as c_int, || call() as c_int).into(),
            libc::SYS_dup3 => return unless_onto_ours(b as c_int, || call() as c_int).into(),
            _ => {}
        }
        call()
    }
}
