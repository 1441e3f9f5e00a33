//! Giving freed memory back to the system.
#![allow(unsafe_code)]

/// glibc keeps all that is freed below the top of its heap until it is asked.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
