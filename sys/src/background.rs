//! Threads that do a port's waiting, so that its own calls need not enter the kernel.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::{io, mem};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::fork;
use crate::thread::spawn;

/// Tells a [`Background`] thread when to end.
#[derive(Clone)]
pub struct Stop(Arc<OwnedFd>);

impl Stop {
    /// Waits until `source` is readable or the time is up. False if the thread is to end.
    pub fn wait_for(&self, source: BorrowedFd<'_>, limit: Option<&Timespec>) -> bool {
        let mut waits = [PollFd::new(&self.0, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
        poll(&mut waits, limit).is_err() || waits[0].revents().is_empty()
    }
}

/// A thread that is stopped and joined when this is dropped.
pub struct Background {
    stop: Stop,
    thread: Option<JoinHandle<()>>,
    generation: u32,
}

impl Background {
    /// Runs `work`, which has to return once its [`Stop`] says so.
    pub fn start(name: &str, work: impl FnOnce(Stop) + Send + 'static) -> io::Result<Self> {
        let stop = Stop(Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let stopped = stop.clone();
        let thread = spawn(name, move || work(stopped))?;
        Ok(Self { stop, thread: Some(thread), generation: fork::generation() })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.generation != fork::generation() {
            // A forked child has no such thread, and the signal to stop would reach the parent's.
            mem::forget(thread);
        } else if rustix::io::write(&self.stop.0, &1u64.to_ne_bytes()).is_ok() {
            let _ = thread.join();
        }
    }
}
