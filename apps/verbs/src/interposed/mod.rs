//! Functions of the C library that we take the place of, to keep the program from pulling memory,
//! descriptors or signal handlers from under us. Each passes its call on.
//!
//! They run in signal handlers, in allocators and before our start, and threads are cancelled in
//! them. So they own nothing while they pass a call on.

/// Exports each function. Its body reaches the C library's by the name in brackets.
macro_rules! interpose {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident[$next:ident]($($argument:ident: $type:ty),*) -> $result:ty $body:block
    )*) => {$(
        $(#[$attribute])*
        mod $name {
            use super::*;

            type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;

            static NEXT: crate::interposed::Next = crate::interposed::Next::new();

            extern "C" fn find() -> *mut std::ffi::c_void {
                NEXT.find(concat!(stringify!($name), "\0"))
            }

            /// `dlsym` is not safe in a signal handler, so it is called at the start.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static FIND: extern "C" fn() -> *mut std::ffi::c_void = find;

            unsafe extern "C-unwind" fn body($($argument: $type),*) -> $result {
                // SAFETY: the C library's function has this type, and the program vouches for the
                // arguments, which the body passes on.
                let $next = |$($argument: $type),*| unsafe {
                    std::mem::transmute::<*mut std::ffi::c_void, Function>(find())($($argument),*)
                };
                $body
            }

            /// Only a jump, so that the compiler cannot join our own calls to the body before the
            /// linker has wrapped them.
            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn entry() {
                std::arch::naked_asm!(jump!(), sym body)
            }
        }
    )*};
}

mod descriptors;
mod files;
mod memory;
mod signals;
mod syscall;

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The definition of a symbol that comes after ours.
struct Next(AtomicPtr<c_void>);

impl Next {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// `name` ends in a 0.
    #[inline]
    fn find(&self, name: &str) -> *mut c_void {
        let mut address = self.0.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) };
            self.0.store(address, Ordering::Relaxed);
        }
        address
    }
}
