//! The one call of rsockets that programs use without any rsocket.

use std::ffi::c_int;

use crate::abi::call::or_errno;
use crate::runtime;

unsafe extern "C-unwind" {
    fn poll(descriptors: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
}

/// There are no rsockets, so all descriptors are the kernel's.
pub unsafe extern "C-unwind" fn rpoll(
    descriptors: *mut libc::pollfd,
    count: libc::nfds_t,
    timeout: c_int,
) -> c_int {
    // SAFETY: the two calls make the same demands.
    let wait = |timeout| unsafe { poll(descriptors, count, timeout) };
    let ready = wait(0);
    if ready != 0 || timeout == 0 {
        return ready;
    }
    or_errno("rpoll", || {
        runtime::hand_over_if(|| true);
        Ok(())
    });
    wait(timeout)
}
