//! State that a forked child must not share with its parent, since it has threads and locks.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

/// How many forks lie between this process and the first that used the library.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Whether the process is on its way out. Its other threads then see no more completions.
#[inline]
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

pub fn note_exit() {
    EXITING.store(true, Ordering::SeqCst);
}

/// For a child's `pthread_atfork` handler.
pub fn note_fork() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    EXITING.store(false, Ordering::Relaxed);
}

/// A value that is made at its first use, and is never dropped.
pub struct PerProcess<T>(AtomicPtr<OnceLock<T>>);

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The value if it has been made. It takes no lock.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: a slot is never freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }?.get()
    }

    pub fn slot(&self) -> &'static OnceLock<T> {
        if self.0.load(Ordering::Acquire).is_null() {
            let (none, fresh) = (ptr::null_mut(), Box::into_raw(Box::default()));
            let _ = self.0.compare_exchange(none, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
        // SAFETY: it is not null any more, and a slot is never freed.
        unsafe { &*self.0.load(Ordering::Acquire) }
    }

    /// For a child's `pthread_atfork` handler.
    pub fn forget(&self) {
        self.0.store(ptr::null_mut(), Ordering::Release);
    }
}
