//! Whether the peer is still there: keep-alive (RFC 9293 §3.8.4) and the user timeout.

use std::time::Duration;

use placewire_nic::Time;

#[derive(PartialEq, Eq)]
pub(super) enum Verdict {
    Alive,
    Probe,
    Dead,
}

pub(super) struct Liveness {
    timeout: Duration,
    /// The silence after which probing starts.
    quiet: Duration,
    probe_at: Time,
    /// Counted from the first probe, so that a pause of our own is not held against the peer.
    unanswered_until: Time,
    /// When to give up on bytes that the peer has room for, but does not acknowledge.
    stalled_until: Time,
}

impl Liveness {
    pub(super) fn new(now: Time, timeout: Duration) -> Self {
        let quiet = timeout / 3;
        let (unanswered_until, stalled_until) = (Time::NEVER, Time::NEVER);
        Self { timeout, quiet, probe_at: now + quiet, unanswered_until, stalled_until }
    }

    #[inline]
    pub(super) fn heard(&mut self, now: Time) {
        (self.probe_at, self.unanswered_until) = (now + self.quiet, Time::NEVER);
    }

    /// Notes a retransmission timeout.
    pub(super) fn stalled(&mut self, now: Time) {
        self.stalled_until = self.stalled_until.min(now + self.timeout);
    }

    /// The peer took more bytes, or showed that it has no room for them.
    #[inline]
    pub(super) fn progressed(&mut self) {
        self.stalled_until = Time::NEVER;
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.probe_at.min(self.unanswered_until).min(self.stalled_until)
    }

    pub(super) fn on_timer(&mut self, now: Time) -> Verdict {
        if now >= self.unanswered_until.min(self.stalled_until) {
            return Verdict::Dead;
        }
        if now < self.probe_at {
            return Verdict::Alive;
        }
        self.unanswered_until = self.unanswered_until.min(now + (self.timeout - self.quiet));
        self.probe_at = now + self.timeout / 16;
        Verdict::Probe
    }
}
