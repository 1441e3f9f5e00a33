//! What is done for libfabric while it looks for devices.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use crate::open_mpi;

const FI_DIRECTED_RECV: u64 = 1 << 59;

/// The start of `struct fi_info`.
#[repr(C)]
struct Hints {
    next: *mut Hints,
    capabilities: u64,
}

/// The API's version, the node, the service, the flags, the hints, and where the answer goes.
type Arguments = (u32, usize, usize, u64, usize, usize);
type GetInfo = unsafe extern "C" fn(u32, usize, usize, u64, usize, usize) -> c_int;

/// Open MPI loads libfabric privately, where `RTLD_NEXT` does not look. `version` ends in a 0.
fn real(version: &str) -> Option<GetInfo> {
    // SAFETY: the names are strings, and each version of the symbol has this type.
    unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let find = || libc::dlvsym(library, c"fi_getinfo".as_ptr(), version.as_ptr().cast());
        std::mem::transmute::<*mut c_void, Option<GetInfo>>((!library.is_null()).then(find)?)
    }
}

thread_local! {
    static IS_LOOKING: Cell<bool> = const { Cell::new(false) };
}

/// As it starts, libfabric searches all of the kernel's symbols twice, for ways to register a GPU's
/// memory with an adapter. That takes a fifth of a second, and says nothing of our device.
pub fn is_useless(path: &CStr) -> bool {
    path == c"/proc/kallsyms" && IS_LOOKING.get()
}

/// libfabric passes loopback over, so a host that has no other address would have no device.
///
/// # Safety
///
/// `first` must be null, or a list from `getifaddrs`.
pub unsafe fn show_lone_loopback(first: *mut libc::ifaddrs) {
    let (loopback, up) = (libc::IFF_LOOPBACK as u32, libc::IFF_UP as u32);
    // SAFETY: the caller vouches for the list, and no two of these iterators live at once.
    unsafe {
        let entries = || std::iter::successors(first.as_mut(), |entry| entry.ifa_next.as_mut());
        let is_ip = |address: &libc::sockaddr| {
            matches!(address.sa_family.into(), libc::AF_INET | libc::AF_INET6)
        };
        let would_do = |entry: &mut libc::ifaddrs| {
            entry.ifa_flags & (loopback | up) == up && entry.ifa_addr.as_ref().is_some_and(is_ip)
        };
        if IS_LOOKING.get() && !entries().any(would_do) {
            entries().for_each(|entry| entry.ifa_flags &= !loopback);
        }
    }
}

/// Open MPI hangs on any iWARP device. libfabric has no remote completion data there, so Open MPI puts
/// the sender's rank into each tag, and names no sender in its receives. Yet it asks for receives that
/// match by sender, and some then never match. This takes that wish out of its call.
///
/// # Safety
///
/// The arguments must be fit for this version of `fi_getinfo`.
pub unsafe fn fi_getinfo(version: &str, (a, b, c, d, hints, f): Arguments) -> c_int {
    let Some(real) = real(version) else { return -libc::ENOSYS };
    // SAFETY: Open MPI's hints are its own, on the heap. The rest is passed on as it came.
    unsafe {
        if let Some(hints) =
            (hints as *mut Hints).as_mut().filter(|_| open_mpi::tags_name_the_sender())
        {
            hints.capabilities &= !FI_DIRECTED_RECV;
        }
        let was_looking = IS_LOOKING.replace(true);
        let outcome = real(a, b, c, d, hints, f);
        IS_LOOKING.set(was_looking);
        outcome
    }
}
