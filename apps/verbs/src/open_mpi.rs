//! What is done for Open MPI over libfabric.

use std::env;
use std::ffi::{CStr, c_int};

/// `placewire run` chooses this mode. In any other, matching by sender may be needed.
pub fn tags_name_the_sender() -> bool {
    env::var_os("OMPI_COMM_WORLD_RANK").is_some()
        && env::var_os("OMPI_MCA_mtl_ofi_tag_mode")
            .is_some_and(|mode| mode == "ofi_tag_1" || mode == "ofi_tag_2")
}

/// Whether the call comes from Open MPI's own transport. Its Sends need not wait to be acknowledged,
/// which costs a frame for each: the death of a rank ends the whole job anyway.
pub fn is_calling() -> bool {
    if env::var_os("OMPI_COMM_WORLD_RANK").is_none() {
        return false;
    }
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: it writes no more entries than it is told of.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    frames.iter().take(count as usize).any(|&frame| {
        // SAFETY: zeros are a valid value of it, and `dladdr` leaves a string there if it succeeds.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(frame, &raw mut found) != 0
                && is_its_transport(&CStr::from_ptr(found.dli_fname).to_string_lossy())
        }
    })
}

/// Open MPI 5 has its components in the library itself.
fn is_its_transport(file: &str) -> bool {
    file.ends_with("/mca_mtl_ofi.so") || file.contains("/libmpi.so")
}
