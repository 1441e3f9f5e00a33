//! The border with C: how a call fails, and what must not cross.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use placewire::ErrorKind;

use crate::log::log_once;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Where a call leaves a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// An errno, with a line for standard error where the number alone would leave people guessing.
#[derive(Clone, Debug)]
pub struct Failure {
    pub errno: c_int,
    note: Option<String>,
}

pub const INVALID: Failure = Failure::plain(libc::EINVAL);

impl Failure {
    pub const fn plain(errno: c_int) -> Self {
        Self { errno, note: None }
    }

    #[cold]
    pub fn noted(errno: c_int, note: impl Into<String>) -> Self {
        Self { errno, note: Some(note.into()) }
    }

    /// For a failure that no call can return.
    pub fn log(self) {
        self.note.into_iter().for_each(log_once);
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::noted(libc::EOPNOTSUPP, format!("{what} is not supported"))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::plain(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(error: rustix::io::Errno) -> Self {
        Self::plain(error.raw_os_error())
    }
}

impl From<placewire::Error> for Failure {
    #[cold]
    fn from(error: placewire::Error) -> Self {
        match error.kind() {
            // Programs meet this in normal running, and try again.
            ErrorKind::QueueFull => Self::plain(libc::ENOMEM),
            kind => Self::noted(errno_of(kind), error.to_string()),
        }
    }
}

impl From<placewire::PostError> for Failure {
    fn from(refusal: placewire::PostError) -> Self {
        placewire::Error::from(refusal).into()
    }
}

pub fn errno_of(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::InvalidInput | ErrorKind::LocalProtection => libc::EINVAL,
        ErrorKind::LimitReached | ErrorKind::QueueFull => libc::ENOMEM,
        ErrorKind::PermissionDenied => libc::EPERM,
        ErrorKind::Unsupported => libc::EOPNOTSUPP,
        ErrorKind::InUse => libc::EADDRINUSE,
        ErrorKind::AddressNotAvailable => libc::EADDRNOTAVAIL,
        ErrorKind::Unreachable => libc::EHOSTUNREACH,
        ErrorKind::Refused | ErrorKind::Rejected => libc::ECONNREFUSED,
        ErrorKind::TimedOut => libc::ETIMEDOUT,
        ErrorKind::Protocol => libc::EPROTO,
        ErrorKind::ConnectionLost => libc::ECONNRESET,
        _ => libc::EIO,
    }
}

/// Fails with EINVAL unless `holds`.
#[inline]
pub fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(INVALID) }
}

pub fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or(INVALID)?.write(value);
    Ok(())
}

/// A panic has been turned into an errno already, and need not fail all later calls too.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

const CANCEL_DISABLE: c_int = 1;

/// Runs the body of the call `name`, and sets errno if it fails. No panic gets out, and
/// `pthread_cancel` cannot unwind through it.
#[inline]
pub fn guard<T>(name: &str, body: impl FnOnce() -> Result<T>) -> std::result::Result<T, c_int> {
    let mut state = 0;
    // SAFETY: `state` is valid for the write.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &raw mut state) };
    let outcome = catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Failure::noted(libc::EIO, "a bug in placewire stopped the call")))
        .map_err(|failure| announce(name, failure));
    // SAFETY: the previous state may be null.
    unsafe { pthread_setcancelstate(state, ptr::null_mut()) };
    outcome
}

#[cold]
fn announce(name: &str, Failure { errno, note }: Failure) -> c_int {
    if let Some(note) = note {
        log_once(format!("{name}: {note}"));
    }
    // SAFETY: the location is this thread's errno.
    unsafe { *libc::__errno_location() = errno };
    errno
}

/// For calls that return 0 or an errno.
#[inline]
pub fn or_errno(name: &str, body: impl FnOnce() -> Result) -> c_int {
    guard(name, body).err().unwrap_or(0)
}

/// For calls that return 0 or -1.
pub fn or_minus_one(name: &str, body: impl FnOnce() -> Result) -> c_int {
    guard(name, body).map_or(-1, |()| 0)
}

/// For calls that return a pointer.
pub fn or_null<T>(name: &str, body: impl FnOnce() -> Result<*mut T>) -> *mut T {
    guard(name, body).unwrap_or(ptr::null_mut())
}
