//! Acknowledgements on the kernel's TCP: learning of the peer's, and not delaying our own.
//!
//! Bytes are not safe once the kernel has them. If their process dies and the peer sends anything,
//! the kernel resets the connection and forgets them. So work completes on the peer's ACK here too.

use std::os::fd::AsFd;

use placewire_sys::socket::{allow_ack_reports, unacknowledged};

use super::socket::Socket;
use crate::tcp::ack_delay::AckDelay;

/// One socket's share. Positions count the bytes that it has been given.
#[derive(Default)]
pub(super) struct Acks {
    /// If not, as with multipath TCP, what the kernel has counts as acknowledged.
    are_reported: bool,
    written: u64,
    acknowledged: u64,
    awaited: u64,
    /// Something has happened since the kernel was last asked.
    may_have_moved: bool,
    /// The owner has yet to be told to look.
    pub(super) has_news: bool,
    pub(super) has_read: bool,
    pub(super) has_written: bool,
    pub(super) delay: AckDelay,
    /// Bytes were read that no reply has acknowledged since.
    pub(super) is_owed: bool,
    pub(super) is_watched: bool,
}

impl Acks {
    pub(super) fn new(socket: &Socket, wants_reports: bool) -> Self {
        let are_reported = wants_reports && allow_ack_reports(socket.as_fd()).is_ok();
        Self { are_reported, ..Self::default() }
    }

    pub(super) fn do_without_reports(&mut self) {
        (self.are_reported, self.acknowledged) = (false, self.written);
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
