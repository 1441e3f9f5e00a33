//! Threads that do a port's waiting, so that its own calls need not enter the kernel.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, mem};

use rustix::event::{PollFd, PollFlags, poll};

use crate::fork;
use crate::thread::spawn;
use crate::wake::{EventFd, timespec};

/// Tells a [`Background`] thread when to end.
#[derive(Clone)]
pub struct Stop(Arc<EventFd>);

impl Stop {
    /// Waits until `source` is readable or the time is up. False if the thread is to end.
    pub fn wait_for(&self, source: BorrowedFd<'_>, limit: Option<Duration>) -> bool {
        let mut waits = [PollFd::new(&self.0, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
        poll(&mut waits, limit.map(timespec).as_ref()).is_err() || waits[0].revents().is_empty()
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
        let stop = Stop(Arc::new(EventFd::new()?));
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
        } else {
            self.stop.0.signal();
            let _ = thread.join();
        }
    }
}
