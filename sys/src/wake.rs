//! Waking a thread that sleeps on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

/// A descriptor that any thread can make readable.
pub struct EventFd(OwnedFd);

impl EventFd {
    /// It is not readable yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable.
    pub fn signal(&self) {
        // It fails only when the count is full, and then it is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes it unreadable again. True if it was readable.
    pub fn clear(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }

    /// Sleeps until it or `other` is readable, a signal comes or the time is up.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, timeout: Duration) {
        let mut both = [self.as_fd(), other.unwrap_or(self.as_fd())]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        if poll(&mut both, Some(&timespec(timeout))).is_ok() && !both[0].revents().is_empty() {
            self.clear();
        }
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Wake for EventFd {
    fn wake(self: Arc<Self>) {
        self.signal();
    }
}

/// A descriptor that becomes readable after a time.
pub struct TimerFd(OwnedFd);

impl TimerFd {
    /// It is not readable yet.
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, flags)?))
    }

    /// Replaces the last setting, even one that has gone off.
    pub fn set(&self, after: Duration) {
        // A zero would switch the timer off.
        let it_value = timespec(after.max(Duration::from_nanos(1)));
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }

    /// True if it had gone off.
    pub fn clear(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn timespec(span: Duration) -> Timespec {
    Timespec {
        tv_sec: span.as_secs().min(i32::MAX as u64) as i64,
        tv_nsec: span.subsec_nanos().into(),
    }
}
