//! How other threads wake the event thread, and wait for it at exit. It takes no lock.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, getpid};

use crate::abi::call::Result;
use crate::timing::EXIT_LOCK_TIMEOUT;

pub struct Wakeup {
    eventfd: OwnedFd,
    is_exit_requested: AtomicBool,
    exit_begun: OwnedFd,
    exit_done: OwnedFd,
    /// A child of `vfork` shares our memory, but not our connections.
    process: Pid,
}

fn signal(eventfd: &OwnedFd) {
    // It fails only after 2^64 signals.
    let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
}

fn wait(eventfd: &OwnedFd, timeout: Option<Timespec>) -> bool {
    retry_on_intr(|| poll(&mut [PollFd::new(eventfd, PollFlags::IN)], timeout.as_ref())) == Ok(1)
}

impl Wakeup {
    pub(super) fn new() -> Result<Self> {
        let open = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (eventfd, exit_begun, exit_done) = (open()?, open()?, open()?);
        let is_exit_requested = AtomicBool::new(false);
        Ok(Self { eventfd, is_exit_requested, exit_begun, exit_done, process: getpid() })
    }

    pub fn wake(&self) {
        signal(&self.eventfd);
    }

    /// Returns once the event thread has closed all connections, or cannot get its locks.
    pub fn request_exit(&self) {
        if self.process == getpid() {
            self.is_exit_requested.store(true, Ordering::SeqCst);
            self.wake();
            if wait(&self.exit_begun, EXIT_LOCK_TIMEOUT.try_into().ok()) {
                wait(&self.exit_done, None);
            }
        }
    }

    /// Clears the descriptor. True if the process is exiting.
    pub(super) fn clear(&self) -> bool {
        let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
        self.is_exit_requested.load(Ordering::SeqCst)
    }

    pub(super) fn note_exit_begun(&self) {
        signal(&self.exit_begun);
    }

    pub(super) fn note_exit_done(&self) {
        signal(&self.exit_done);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
