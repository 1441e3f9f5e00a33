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

/// Has the allocator keep up to `spare` freed bytes, in pieces of up to `longest`. Else a program
/// that frees long buffers at a high rate faults each new one in.
pub fn keep_freed_memory(longest: usize, spare: usize) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the allocator takes these at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, longest as _);
        libc::mallopt(libc::M_TRIM_THRESHOLD, spare as _);
    }
}
