//! The calls that name a file.

use std::ffi::{CStr, c_char};

use crate::open_mpi;

interpose! {
    fn fopen[next](path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
        // SAFETY: the program has to pass a string.
        let is_useless = !path.is_null() && open_mpi::is_useless(unsafe { CStr::from_ptr(path) });
        next(if is_useless { c"/dev/null".as_ptr() } else { path }, mode)
    }
}
