//! Sees every descriptor that this library opens or closes, in whichever crate.
//!
//! For each `wrap!` here, the build script has the linker send our own calls of that function to
//! `__wrap_NAME`. rustix is built to call the C library, so that its calls come here too.

use std::ffi::{c_int, c_long};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{MOST, claim, release};

/// Ours move up to here, away from the numbers that programs pick for `dup2`, and that their next
/// files get after a close that we did not see.
const LOWEST: c_int = 512;

/// The commands of bpf(2) that return a descriptor: they make a map, a program, type information
/// or a link, or find one by its path or id.
const BPF_OPENERS: [c_int; 9] = [0, 5, 18, 28, 7, 13, 14, 19, 30];

/// Lets the process have as many descriptors as it may ask for. An adapter's connections cost none, so
/// no program expects to run out.
fn raise_limit() -> bool {
    let limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.unwrap_or(u64::MAX).min(MOST as u64);
    limit.current.is_some_and(|current| current < most)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(most), ..limit }).is_ok()
}

/// Takes what a call has returned, and returns the number under which that descriptor is ours.
/// Programs may pass that of a channel to `select`, so it has to be low.
fn adopt(mut opened: c_int, may_be_a_channel: bool) -> c_int {
    if (0..LOWEST).contains(&opened) {
        // SAFETY: nobody has seen either number yet, so one of them may be closed.
        unsafe {
            let copy = || fcntl::real(opened as usize, libc::F_DUPFD_CLOEXEC, LOWEST) as c_int;
            let is_full = || *libc::__errno_location() == libc::EMFILE;
            let first = copy();
            match if first == -1 && is_full() && raise_limit() { copy() } else { first } {
                -1 => {}
                moved if may_be_a_channel && moved as usize >= libc::FD_SETSIZE => {
                    libc::close(moved);
                }
                moved => _ = libc::close(std::mem::replace(&mut opened, moved)),
            }
        }
    }
    claim(opened);
    opened
}

/// # Safety
///
/// If `result` is 0, `pair` must lead to two new descriptors.
unsafe fn adopt_pair(result: c_long, pair: usize) -> c_long {
    if result as c_int == 0 {
        let pair = pair as *mut [c_int; 2];
        // SAFETY: the caller vouches for it.
        unsafe { *pair = (*pair).map(|end| adopt(end, false)) };
    }
    result
}

fn opening(result: c_long) -> c_long {
    adopt(result as c_int, false).into()
}

fn after_fcntl(command: usize, result: c_long) -> c_long {
    let opens = matches!(command as c_int, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC);
    if opens { opening(result) } else { result }
}

fn closing(descriptor: usize, call: impl FnOnce() -> c_long) -> c_long {
    release(descriptor as c_int);
    call()
}

/// The descriptor stays whose it was.
fn replacing(target: usize, call: impl FnOnce() -> c_long) -> c_long {
    let was_ours = release(target as c_int);
    let result = call();
    if was_ours {
        claim(target as c_int);
    }
    result
}

fn opens(number: c_long, first: usize) -> bool {
    use libc::*;
    const OPENERS: [c_long; 11] = [
        SYS_accept4,
        SYS_epoll_create1,
        SYS_eventfd2,
        SYS_io_uring_setup,
        SYS_memfd_create,
        SYS_openat,
        SYS_openat2,
        SYS_pidfd_open,
        SYS_socket,
        SYS_timerfd_create,
        SYS_userfaultfd,
    ];
    OPENERS.contains(&number) || number == SYS_bpf && BPF_OPENERS.contains(&(first as c_int))
}

/// Every argument and result of these functions fits a register, so one signature serves all.
macro_rules! wrap {
    ($name:ident) => {
        wrap!($name, |_, call| opening(call()));
    };
    ($name:ident, |$arguments:pat_param, $call:ident| $body:expr) => {
        mod $name {
            use super::*;

            unsafe extern "C-unwind" {
                #[link_name = concat!("__real_", stringify!($name))]
                pub fn real(first: usize, ...) -> c_long;
            }

            extern "C-unwind" fn wrapper(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
            ) -> c_long {
                let $arguments = [a, b, c, d];
                // SAFETY: these are the caller's arguments, and after them some that are ignored.
                let $call = || unsafe { real(a, b, c, d, e, f, g) };
                $body
            }

            std::arch::global_asm!(
                ".pushsection .text",
                ".balign 8",
                concat!(".globl __wrap_", stringify!($name)),
                concat!(".hidden __wrap_", stringify!($name)),
                concat!("__wrap_", stringify!($name), ":"),
                jump!(),
                ".popsection",
                sym wrapper
            );
        }
    };
}

wrap!(accept);
wrap!(accept4);
wrap!(dup);
wrap!(epoll_create1);
wrap!(eventfd, |_, call| adopt(call() as c_int, true).into());
wrap!(memfd_create);
wrap!(open);
wrap!(open64);
wrap!(openat);
wrap!(openat64);
wrap!(socket);
wrap!(timerfd_create);
wrap!(fcntl, |[_, command, ..], call| after_fcntl(command, call()));
wrap!(fcntl64, |[_, command, ..], call| after_fcntl(command, call()));
wrap!(pipe2, |[pair, ..], call| {
    // SAFETY: the call leaves its descriptors there.
    unsafe { adopt_pair(call(), pair) }
});
wrap!(socketpair, |[.., pair], call| {
    // SAFETY: the call leaves its descriptors there.
    unsafe { adopt_pair(call(), pair) }
});
wrap!(dup2, |[_, target, ..], call| replacing(target, call));
wrap!(dup3, |[_, target, ..], call| replacing(target, call));
wrap!(close, |[descriptor, ..], call| closing(descriptor, call));
wrap!(syscall, |[number, first, second, _], call| match number as c_long {
    libc::SYS_close => closing(first, call),
    #[cfg(target_arch = "x86_64")]
    libc::SYS_dup2 => replacing(second, call),
    libc::SYS_dup3 => replacing(second, call),
    number if opens(number, first) => opening(call()),
    _ => call(),
});
