//! A program whose main thread calls `pthread_exit` ends with its last thread. Our threads never
//! end, so we end it when only they are left.

use std::ffi::c_void;
use std::{fs, io, process, ptr, thread};

use crate::abi::call::or_errno;
use crate::timing::LAST_THREAD_CHECK;

/// `exit` runs no destructor of a thread's key, and `pthread_exit` does.
pub fn watch_main_thread() {
    let mut key = 0;
    // SAFETY: `key` is valid for the write, and the value is never followed.
    unsafe {
        if libc::gettid() == libc::getpid()
            && libc::pthread_key_create(&raw mut key, Some(on_main_thread_exit)) == 0
        {
            libc::pthread_setspecific(key, ptr::dangling());
        }
    }
}

extern "C" fn on_main_thread_exit(_: *mut c_void) {
    or_errno("pthread_exit", || {
        placewire_sys::thread::spawn("placewire-exit", watch)?;
        Ok(())
    });
}

fn watch() {
    while !are_only_ours_left().unwrap_or(false) {
        thread::sleep(LAST_THREAD_CHECK);
    }
    process::exit(0);
}

/// The main thread stays in the count, as a zombie. The program's threads inherit its name.
fn are_only_ours_left() -> io::Result<bool> {
    let (program, mut ours) = (fs::read_to_string("/proc/self/comm")?, 0);
    for task in fs::read_dir("/proc/self/task")? {
        let name = fs::read_to_string(task?.path().join("comm"))?;
        ours += usize::from(name.starts_with("placewire") && name != program);
    }
    let status = fs::read_to_string("/proc/self/status")?;
    Ok(status.contains("\nState:\tZ") && status.contains(&format!("\nThreads:\t{}\n", ours + 1)))
}
