//! Starting the library's own threads.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Starts a thread with signals blocked, so that it takes none that the program waits for. SIGBUS is left
/// out, since a fault in a mapped file kills a process whose thread blocks it.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all` before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigdelset(all.as_mut_ptr(), libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: the call above, whose arguments are valid, initialised `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// Makes the calling thread, which runs only briefly, take its core from one that spins as soon as it
/// wakes. From Linux 6.12 on, a short time slice does that. A higher priority would too, but slows a
/// busy server on the same core by a quarter.
pub fn wake_promptly(slice: Duration) {
    let size = size_of::<libc::sched_attr>();
    let mut attributes = MaybeUninit::<libc::sched_attr>::zeroed();
    // SAFETY: zeros are valid attributes, and each call keeps to their size.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), size, 0) == 0 {
            attributes.assume_init_mut().sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0);
        }
    }
    let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
}
