//! Queues of events behind a descriptor, which C may poll, block on or make non-blocking.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::ReadWriteFlags;

use super::call::{Result, lock};

/// The events of one object that the program has taken and not acknowledged. Destroying the
/// object waits for them, since another thread may still be handling one.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<u32>,
    /// Waking costs a system call even if nobody waits, and programs acknowledge each message.
    is_awaited: AtomicBool,
    fell: Condvar,
}

pub type Owner = Arc<Unacknowledged>;

impl Unacknowledged {
    pub fn acknowledge(&self, events: u32) {
        let mut count = lock(&self.count);
        *count = count.saturating_sub(events);
        if self.is_awaited.load(Ordering::Relaxed) {
            self.fell.notify_all();
        }
    }

    pub fn would_block(&self) -> bool {
        *lock(&self.count) > 0
    }

    pub fn wait(&self) {
        // The lock orders this with the load above.
        self.is_awaited.store(true, Ordering::Relaxed);
        let none = self.fell.wait_while(lock(&self.count), |count| *count > 0);
        drop(none.unwrap_or_else(PoisonError::into_inner));
    }
}

/// The descriptor counts at least as many tokens as there are events. A reader takes a token
/// with [`take_token`], then pops, and starts over if it finds nothing.
pub struct Queue<T> {
    tokens: OwnedFd,
    events: Mutex<VecDeque<(Owner, T)>>,
}

impl<T> Queue<T> {
    pub fn new() -> Result<Self> {
        let tokens = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self { tokens, events: Mutex::default() })
    }

    pub fn descriptor(&self) -> RawFd {
        self.tokens.as_raw_fd()
    }

    /// Whether [`take_token`] would sleep. It makes no system call while an event waits.
    pub fn would_block(&self) -> bool {
        let is_empty = lock(&self.events).is_empty();
        is_empty && fcntl_getfl(&self.tokens).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
    }

    pub fn push(&self, owner: &Owner, event: T) {
        let mut events = lock(&self.events);
        events.push_back((Arc::clone(owner), event));
        // It fails only after 2^64 events.
        let _ = rustix::io::write(&self.tokens, &1u64.to_ne_bytes());
    }

    pub fn pop(&self) -> Option<(Owner, T)> {
        let mut events = lock(&self.events);
        let (owner, event) = events.pop_front()?;
        *lock(&owner.count) += 1;
        Some((owner, event))
    }

    /// Takes back the events of `owner` that the program has not seen.
    pub fn withdraw(&self, owner: &Owner) -> Vec<T> {
        let mut events = lock(&self.events);
        let (withdrawn, kept): (VecDeque<_>, _) =
            events.drain(..).partition(|event| Arc::ptr_eq(&event.0, owner));
        *events = kept;
        for _ in &withdrawn {
            // A reader may hold the token already.
            let mut token = [0; 8];
            let into = &mut [IoSliceMut::new(&mut token)];
            let _ = rustix::io::preadv2(&self.tokens, into, u64::MAX, ReadWriteFlags::NOWAIT);
        }
        withdrawn.into_iter().map(|event| event.1).collect()
    }
}

// Programs cancel threads that wait for events, and glibc then unwinds out of these.
unsafe extern "C-unwind" {
    fn read(descriptor: c_int, into: *mut c_void, len: usize) -> isize;
    pub safe fn pause() -> c_int;
}

/// Blocks as a read of the kernel's descriptor would. False, with errno set, for EAGAIN or EINTR.
/// It is a cancellation point, so its callers must own nothing that needs dropping.
pub fn take_token(descriptor: RawFd) -> bool {
    let mut token = 0u64;
    // SAFETY: `token` has room for the 8 bytes.
    unsafe { read(descriptor, (&raw mut token).cast(), 8) == 8 }
}

/// A pointer that goes to C in an event. Its object withdraws the event before it dies.
pub struct Pointer<T>(pub *mut T);

// SAFETY: it is only passed on, never followed.
unsafe impl<T> Send for Pointer<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Pointer<T> {}
