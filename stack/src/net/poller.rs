//! The one descriptor that is readable whenever the engine has something to do.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use placewire_sys::Time;
use placewire_sys::wake::TimerFd;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

const BATCH: usize = 64;

/// Whose descriptor is ready.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Stream(usize),
    Acceptor(usize),
    Routes(usize),
    Sctp(usize),
    Doorbell(usize),
    /// Of the acceptor with this key.
    PortMapper(usize),
    /// For the channel with this token.
    PortQuery(usize),
    /// Only wakes a sleeper, since ports are polled anyway.
    Port,
    Alarm,
    Stat,
    Ipsec,
}

impl Source {
    fn pack(self) -> u64 {
        let (kind, key) = match self {
            Self::Stream(key) => (0, key),
            Self::Acceptor(key) => (1, key),
            Self::Routes(key) => (2, key),
            Self::Port => (3, 0),
            Self::Alarm => (4, 0),
            Self::Sctp(key) => (5, key),
            Self::Ipsec => (6, 0),
            Self::Stat => (7, 0),
            Self::Doorbell(key) => (8, key),
            Self::PortMapper(key) => (9, key),
            Self::PortQuery(key) => (10, key),
        };
        (key as u64) << 4 | kind
    }

    fn unpack(packed: u64) -> Self {
        let key = (packed >> 4) as usize;
        match packed & 15 {
            0 => Self::Stream(key),
            1 => Self::Acceptor(key),
            2 => Self::Routes(key),
            3 => Self::Port,
            5 => Self::Sctp(key),
            6 => Self::Ipsec,
            7 => Self::Stat,
            8 => Self::Doorbell(key),
            9 => Self::PortMapper(key),
            10 => Self::PortQuery(key),
            _ => Self::Alarm,
        }
    }
}

pub(super) struct Poller {
    epoll: Arc<OwnedFd>,
    events: Vec<(Source, EventFlags)>,
    alarm: TimerFd,
    alarm_at: Time,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: Arc::new(epoll::create(CreateFlags::CLOEXEC)?),
            events: Vec::with_capacity(BATCH),
            alarm: TimerFd::new()?,
            alarm_at: Time::NEVER,
        };
        poller.add(poller.alarm.as_fd(), Source::Alarm)?;
        Ok(poller)
    }

    pub(super) fn descriptor(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.epoll)
    }

    /// Sockets report edges, so that one whose input is held back does not keep a sleeper awake.
    pub(super) fn add(&self, descriptor: BorrowedFd<'_>, source: Source) -> io::Result<()> {
        let flags = match source {
            Source::Stream(_) => {
                EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET
            }
            Source::Acceptor(_) | Source::PortQuery(_) | Source::Sctp(_) | Source::Stat => {
                EventFlags::IN | EventFlags::ET
            }
            _ => EventFlags::IN,
        };
        Ok(epoll::add(&self.epoll, descriptor, EventData::new_u64(source.pack()), flags)?)
    }

    /// Closing is not enough while a forked child has the descriptor too.
    pub(super) fn remove(&self, descriptor: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    /// Fetches one batch of what is ready, for [`Poller::next`]. True if there may be more.
    pub(super) fn fetch(&mut self) -> bool {
        let mut batch = [MaybeUninit::<epoll::Event>::uninit(); BATCH];
        // Without a wait, only a bad descriptor could make it fail.
        if let Ok((ready, _)) = epoll::wait(&self.epoll, &mut batch, Some(&Timespec::default())) {
            // Reversed, since they are taken from the back.
            let ready = ready.iter().rev();
            self.events.extend(ready.map(|event| (Source::unpack(event.data.u64()), event.flags)));
        }
        self.events.len() == BATCH
    }

    pub(super) fn next(&mut self) -> Option<(Source, EventFlags)> {
        let (source, flags) = self.events.pop()?;
        if matches!(source, Source::Alarm) && self.alarm.clear() {
            self.alarm_at = Time::NEVER;
        }
        Some((source, flags))
    }

    /// Makes the descriptor readable by `deadline` at the latest.
    pub(super) fn wake_by(&mut self, now: Time, deadline: Time) {
        if deadline < self.alarm_at {
            self.alarm_at = deadline;
            self.alarm.set(deadline - now);
        }
    }
}
