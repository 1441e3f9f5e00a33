//! The calls that could leave a fault in one of our copies uncaught.

use std::ffi::c_int;

use libc::{sighandler_t, sigset_t};

use crate::mappings::faults::{note_new_handler, note_new_mask};

fn replaced(signal: c_int, mut old: sighandler_t) -> sighandler_t {
    note_new_handler(signal, &mut old, &mut 0);
    old
}

fn masked(new: *const sigset_t, result: c_int) -> c_int {
    if !new.is_null() {
        note_new_mask();
    }
    result
}

interpose! {
    fn sigaction[next](signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        let result = next(signal, new, old);
        // SAFETY: it is null, or the program's place for an action.
        match unsafe { old.as_mut() }.filter(|_| result == 0) {
            Some(old) => note_new_handler(signal, &mut old.sa_sigaction, &mut old.sa_flags),
            None => note_new_handler(signal, &mut 0, &mut 0),
        }
        result
    }

    fn signal[next](number: c_int, handler: sighandler_t) -> sighandler_t {
        replaced(number, next(number, handler))
    }

    /// What `signal` becomes in strict ISO C.
    fn __sysv_signal[next](number: c_int, handler: sighandler_t) -> sighandler_t {
        replaced(number, next(number, handler))
    }

    fn sigprocmask[next](how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        masked(new, next(how, new, old))
    }

    fn pthread_sigmask[next](how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        masked(new, next(how, new, old))
    }
}
