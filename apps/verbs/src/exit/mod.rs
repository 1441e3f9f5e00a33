//! The end of the process. Our TCP dies with it, so what has completed must be delivered first.
//!
//! The exiting thread may be in a signal handler, and hold any lock. So it only wakes the
//! event thread, and waits.

mod last_thread;

use std::ffi::c_int;

use crate::abi::call::or_errno;
use crate::{check, report, runtime};

extern "C" fn close_connections() {
    if let Some(runtime) = runtime::started() {
        runtime.wakeup.request_exit();
    }
}

extern "C" fn at_exit() {
    close_connections();
    or_errno("exit", || {
        report::note_launcher();
        check::at_exit();
        Ok(())
    });
}

/// It runs after the program's own `atexit` handlers, and the destructors of libraries that use us.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_start() {
    unsafe extern "C" {
        safe fn at_quick_exit(handler: extern "C" fn()) -> c_int;
    }
    // The first to be registered runs last.
    at_quick_exit(close_connections);
    last_thread::watch_main_thread();
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = at_start;

#[unsafe(export_name = "_Exit")]
extern "C" fn exit_as_in_c99(status: c_int) -> ! {
    _exit(status)
}

/// Takes the place of libc's, since forked workers end this way: fio's and Python's do.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    close_connections();
    loop {
        // SAFETY: it takes no pointer, and ends the process.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}
