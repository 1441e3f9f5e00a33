//! Acknowledgements on the kernel's TCP: learning of the peer's, and not delaying our own.
//!
//! Bytes are not safe once the kernel has them. If their process dies and the peer sends anything,
//! the kernel resets the connection and forgets them. So work completes on the peer's ACK here too.

use std::os::fd::AsFd;
use std::time::Duration;

use placewire_sys::Time;
use placewire_sys::socket::{allow_ack_reports, unacknowledged};

use super::kernel::{KernelStream, Socket};
use crate::tcp::ack_delay::AckDelay;

/// The kernel drops its report of an ACK while the receive buffer is full. So the streams that wait
/// are also looked at after pauses that double between these lengths.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// What each stream adds to the pause, since each costs a system call.
const PAUSE_PER_STREAM: Duration = Duration::from_micros(10);

/// One socket's share. Positions count the bytes that it has been given.
#[derive(Default)]
pub(super) struct Acks {
    /// If not, as with multipath TCP, what the kernel has counts as acknowledged.
    pub(super) are_reported: bool,
    written: u64,
    acknowledged: u64,
    awaited: u64,
    /// Something has happened since the kernel was last asked.
    may_have_moved: bool,
    /// The owner has yet to be told to look.
    has_news: bool,
    has_read: bool,
    has_written: bool,
    delay: AckDelay,
    /// Bytes were read that no reply has acknowledged since.
    is_owed: bool,
    is_watched: bool,
}

impl Acks {
    pub(super) fn new(socket: &Socket, wants_reports: bool) -> Self {
        let are_reported = wants_reports && allow_ack_reports(socket.as_fd()).is_ok();
        Self { are_reported, ..Self::default() }
    }

    /// `unwritten` bytes are still to go to the kernel.
    #[inline]
    pub(super) fn request(&mut self, unwritten: usize) -> u64 {
        self.may_have_moved |= unwritten == 0;
        self.awaited = self.written + unwritten as u64;
        self.awaited
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.acknowledged < self.awaited
    }

    /// Whether the next write has to ask for a report.
    #[inline]
    pub(super) fn wants_report(&self) -> bool {
        self.are_reported && self.written < self.awaited
    }

    #[inline]
    pub(super) fn note_write(&mut self, len: usize) {
        self.written += len as u64;
        (self.has_written, self.has_read, self.is_owed) = (true, false, false);
        if !self.are_reported {
            self.has_news |= self.is_waiting();
            self.acknowledged = self.written;
        }
    }

    #[inline]
    pub(super) fn note_read(&mut self, len: usize) {
        self.has_read |= len > 0;
        self.may_have_moved = true;
    }

    pub(super) fn note_edge(&mut self) {
        self.may_have_moved = true;
    }

    #[inline]
    pub(super) fn acknowledged(&mut self, socket: &Socket, sent_fin: bool) -> u64 {
        if self.are_reported
            && self.is_waiting()
            && std::mem::take(&mut self.may_have_moved)
            && let Ok(count) = unacknowledged(socket.as_fd())
        {
            // A FIN counts as a byte.
            let count = (count as u64).saturating_sub(sent_fin.into());
            self.acknowledged = self.written.saturating_sub(count);
        }
        self.acknowledged
    }
}

/// Empties the socket's error queue. True if there was a report in it.
pub(super) fn take_reports(socket: &Socket) -> bool {
    let reports = std::iter::repeat_with(|| socket.recv_with_flags(&mut [], libc::MSG_ERRQUEUE));
    reports.take_while(Result::is_ok).count() > 0
}

/// The timers of all streams' [`Acks`]. A list may hold a key that is gone, or has been reused.
pub(super) struct AckTimers {
    owing: Vec<usize>,
    owed_at: Time,
    waiting: Vec<usize>,
    look_at: Time,
    pause: Duration,
}

impl AckTimers {
    pub(super) fn new() -> Self {
        let (owing, waiting) = (Vec::with_capacity(64), Vec::with_capacity(64));
        Self { owing, owed_at: Time::NEVER, waiting, look_at: Time::NEVER, pause: SHORTEST_PAUSE }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.owed_at.min(self.look_at)
    }

    /// Follows up on a stream that was used and then flushed. True if its owner has news.
    #[inline]
    pub(super) fn review(&mut self, now: Time, key: usize, stream: &mut KernelStream) -> bool {
        let acks = &mut stream.acks;
        if std::mem::take(&mut acks.has_written) {
            acks.delay.on_output(now);
        }
        if std::mem::take(&mut acks.has_read) {
            let due = acks.delay.on_input(now);
            if due <= now {
                acknowledge(stream);
            } else if !std::mem::replace(&mut acks.is_owed, true) {
                self.owing.push(key);
                self.owed_at = self.owed_at.min(due);
            }
        } else if !acks.is_owed && self.owing.pop_if(|last| *last == key).is_some() {
            self.owed_at = if self.owing.is_empty() { Time::NEVER } else { self.owed_at };
        }
        let acks = &mut stream.acks;
        if acks.is_waiting() && !std::mem::replace(&mut acks.is_watched, true) {
            self.waiting.push(key);
            self.pause = SHORTEST_PAUSE;
            self.look_at = self.look_at.min(self.next_look(now));
        }
        std::mem::take(&mut acks.has_news)
    }

    fn next_look(&self, now: Time) -> Time {
        match self.waiting.len() as u32 {
            0 => Time::NEVER,
            count => now + self.pause + PAUSE_PER_STREAM * count,
        }
    }

    /// Does what is due, and tells `wake` the token of each stream whose owner is to look.
    #[cold]
    pub(super) fn on_timer(
        &mut self,
        now: Time,
        streams: &mut slab::Slab<KernelStream>,
        mut wake: impl FnMut(u64),
    ) {
        if self.owed_at <= now {
            self.owed_at = Time::NEVER;
            for key in self.owing.drain(..) {
                streams.get_mut(key).filter(|it| it.acks.is_owed).into_iter().for_each(acknowledge);
            }
        }
        if self.look_at <= now {
            self.waiting.retain(|&key| {
                let Some(stream) = streams.get_mut(key) else { return false };
                stream.acks.is_watched &= stream.acks.is_waiting();
                if stream.acks.is_watched {
                    stream.acks.note_edge();
                    wake(stream.token);
                }
                stream.acks.is_watched
            });
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
            self.look_at = self.next_look(now);
        }
    }
}

/// Sends the ACK that the kernel may be holding back for a reply.
fn acknowledge(stream: &mut KernelStream) {
    stream.acks.is_owed = false;
    // It fails only where ACKs are not ours to time.
    let _ = stream.socket.set_tcp_quickack(true);
}
