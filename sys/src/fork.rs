//! Keeps the descriptors of ports and connections from child processes, so that they end with their owner.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{FdFlags, fcntl_setfd};

struct CloseOnFork {
    descriptors: BTreeSet<RawFd>,
    /// Takes their place in a child, so that their numbers are not given to other files.
    placeholder: Option<OwnedFd>,
}

static CLOSE_ON_FORK: Mutex<CloseOnFork> =
    Mutex::new(CloseOnFork { descriptors: BTreeSet::new(), placeholder: None });
static GENERATION: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static FORKING: RefCell<Option<MutexGuard<'static, CloseOnFork>>> = const { RefCell::new(None) };
}

/// How many forks lie between this process and the first that opened a port.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

fn lock() -> MutexGuard<'static, CloseOnFork> {
    CLOSE_ON_FORK.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|forking| forking.replace(Some(lock())));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    let Ok(Some(mut guard)) = FORKING.try_with(RefCell::take) else { return };
    let CloseOnFork { descriptors, placeholder: Some(placeholder) } = &mut *guard else { return };
    // The set is leaked, since a child may not call the allocator yet.
    for &descriptor in ManuallyDrop::new(std::mem::take(descriptors)).iter() {
        // SAFETY: a listed descriptor is open, and its owner does not use it in a child.
        unsafe { libc::dup3(placeholder.as_raw_fd(), descriptor, libc::O_CLOEXEC) };
    }
}

/// The owner of a descriptor that no child inherits.
pub struct Private<T: AsFd>(ManuallyDrop<T>);

impl<T: AsFd> Private<T> {
    /// Holds back any `fork` until what `open` returns is safe from it.
    pub fn open<E: From<io::Error>>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        Self::open_with(|| Ok((open()?, ()))).map(|(owner, ())| owner)
    }

    /// The same, for an `open` that returns more than the descriptor's owner.
    pub fn open_with<U, E: From<io::Error>>(
        open: impl FnOnce() -> Result<(T, U), E>,
    ) -> Result<(Self, U), E> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the child's handler calls only what is allowed after a fork.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let mut listed = lock();
        if listed.placeholder.is_none() {
            listed.placeholder = Some(eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?);
        }
        let (owner, rest) = open()?;
        fcntl_setfd(&owner, FdFlags::CLOEXEC).map_err(io::Error::from)?;
        listed.descriptors.insert(owner.as_fd().as_raw_fd());
        Ok((Self(ManuallyDrop::new(owner)), rest))
    }
}

impl<T: AsFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsFd> Drop for Private<T> {
    fn drop(&mut self) {
        let (own, mut listed) = (self.0.as_fd().as_raw_fd(), lock());
        listed.descriptors.remove(&own);
        // SAFETY: it is not used again. It closes here, while the lock still holds back `fork`.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
