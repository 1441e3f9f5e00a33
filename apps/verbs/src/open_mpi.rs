//! What is done for Open MPI over libfabric.

use std::cell::Cell;
use std::env;
use std::ffi::{CStr, c_char, c_int, c_void};

const FI_DIRECTED_RECV: u64 = 1 << 59;

/// The start of `struct fi_info`.
#[repr(C)]
struct Hints {
    next: *mut Hints,
    capabilities: u64,
}

type GetInfo =
    unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *mut Hints, *mut c_void) -> c_int;

/// `placewire run` chooses this mode. In any other, matching by sender may be needed.
fn tags_name_the_sender() -> bool {
    env::var_os("OMPI_COMM_WORLD_RANK").is_some()
        && env::var_os("OMPI_MCA_mtl_ofi_tag_mode")
            .is_some_and(|mode| mode == "ofi_tag_1" || mode == "ofi_tag_2")
}

/// Open MPI loads libfabric privately, where `RTLD_NEXT` does not look.
fn real() -> Option<GetInfo> {
    // SAFETY: the names are strings, and the symbol of this version has this type.
    unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = (!library.is_null())
            .then(|| libc::dlvsym(library, c"fi_getinfo".as_ptr(), c"FABRIC_1.3".as_ptr()))?;
        std::mem::transmute::<*mut c_void, Option<GetInfo>>(symbol)
    }
}

thread_local! {
    static IS_STARTING_LIBFABRIC: Cell<bool> = const { Cell::new(false) };
}

/// As it starts, libfabric searches all of the kernel's symbols twice, for ways to register a GPU's
/// memory with an adapter. That takes a fifth of a second, and says nothing of our device.
pub fn is_useless(path: &CStr) -> bool {
    path == c"/proc/kallsyms" && IS_STARTING_LIBFABRIC.get()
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
                && CStr::from_ptr(found.dli_fname).to_bytes().ends_with(b"/mca_mtl_ofi.so")
        }
    })
}

/// Open MPI 4.1 hangs on any iWARP device. libfabric has no remote completion data there, so Open
/// MPI puts the sender's rank into each tag, and names no sender in its receives. Yet it asks for
/// receives that match by sender, and some then never match. This takes that wish out of its call.
pub unsafe extern "C" fn fi_getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *mut c_void,
    found: *mut c_void,
) -> c_int {
    let (Some(real), hints) = (real(), hints.cast::<Hints>()) else { return -libc::ENOSYS };
    // SAFETY: Open MPI's hints are its own, on the heap. The rest is passed on as it came.
    unsafe {
        if !hints.is_null() && tags_name_the_sender() {
            (*hints).capabilities &= !FI_DIRECTED_RECV;
        }
        IS_STARTING_LIBFABRIC.set(true);
        let outcome = real(version, node, service, flags, hints, found);
        IS_STARTING_LIBFABRIC.set(false);
        outcome
    }
}
