//! The calls that name a file, and the one that lists the host's addresses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::{fabric, sysfs};

type Path = *const c_char;
type Pointer = *mut c_void;

/// Makes `call` with the file that the program is to see at `path`.
#[inline]
fn at<T>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: the program has to pass a string, or null where the call allows that.
    match (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }) {
        Some(path) if sysfs::is_ours(path) => sysfs::redirect(path, call),
        Some(path) if fabric::is_useless(path) => call(c"/dev/null".as_ptr()),
        _ => call(path),
    }
}

/// Each is given by the arguments before its path and those after it. A mode that was not passed is
/// ignored by the function that gets it.
macro_rules! with_a_path {
    ($($($name:ident),+: $before:tt $after:tt -> $result:ty;)*) => {$($(
        with_a_path!($name $before $after $result);
    )+)*};
    ($name:ident ($($before:ident: $first:ty),*) ($($after:ident: $last:ty),*) $result:ty) => {
        interpose! {
            fn $name[next]($($before: $first,)* path: Path $(, $after: $last)*) -> $result {
                at(path, |path| next($($before,)* path $(, $after)*))
            }
        }
    };
}

with_a_path! {
    open, open64: () (flags: c_int, mode: c_uint) -> c_int;
    openat, openat64: (directory: c_int) (flags: c_int, mode: c_uint) -> c_int;
    __open_2, __open64_2, access, euidaccess, eaccess: () (flags: c_int) -> c_int;
    __openat_2, __openat64_2: (directory: c_int) (flags: c_int) -> c_int;
    fopen, fopen64: () (second: Pointer) -> Pointer;
    __realpath_chk: () (out: Pointer, room: usize) -> Pointer;
    opendir, canonicalize_file_name: () () -> Pointer;
    chdir: () () -> c_int;
    stat, stat64, lstat, lstat64: () (out: Pointer) -> c_int;
    fstatat, fstatat64: (directory: c_int) (out: Pointer, flags: c_int) -> c_int;
    statx: (directory: c_int) (flags: c_int, mask: c_uint, out: Pointer) -> c_int;
    faccessat: (directory: c_int) (mode: c_int, flags: c_int) -> c_int;
    readlink: () (out: Pointer, room: usize) -> isize;
    getxattr, lgetxattr: () (name: Pointer, out: Pointer, room: usize) -> isize;
    scandir, scandir64: () (out: Pointer, filter: Pointer, order: Pointer) -> c_int;
    glob, glob64: () (flags: c_int, on_error: Pointer, out: Pointer) -> c_int;
}

/// What `stat` and `lstat` were before glibc 2.33, which conda's programs still call. `dlsym` no longer
/// finds the C library's.
macro_rules! old_stat {
    ($($name:ident: $flags:expr),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_version: c_int, path: Path, out: Pointer) -> c_int {
            // SAFETY: the program vouches for its room, and on 64 bits the structure is the kernel's.
            at(path, |path| unsafe { libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path, out, $flags) }) as c_int
        }
    )*};
}

const NO_FOLLOW: c_int = libc::AT_SYMLINK_NOFOLLOW;

old_stat!(__xstat: 0, __xstat64: 0, __lxstat: NO_FOLLOW, __lxstat64: NO_FOLLOW);

interpose! {
    /// Before glibc 2.36, `dlsym` finds the old version, which refuses to allocate.
    fn realpath[next](path: Path, out: Pointer) -> Pointer {
        unsafe extern "C-unwind" {
            fn canonicalize_file_name(path: Path) -> Pointer;
        }
        // SAFETY: the program vouches for its path.
        if out.is_null() { unsafe { canonicalize_file_name(path) } } else { at(path, |path| next(path, out)) }
    }

    fn getifaddrs[next](out: *mut *mut libc::ifaddrs) -> c_int {
        let result = next(out);
        if result == 0 {
            // SAFETY: it has left a list there.
            unsafe { fabric::show_lone_loopback(*out) };
        }
        result
    }
}
