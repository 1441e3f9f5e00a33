//! Whether the peer is still there: keep-alive (RFC 9293 §3.8.4) and the user timeout.

use std::time::Duration;

use placewire_sys::Time;

use super::settings::Settings;

#[derive(PartialEq, Eq)]
pub(super) enum Verdict {
    Alive,
    Probe,
    Dead,
}

pub(super) struct KeepAlive {
    /// How long probes, and how long bytes, may go unanswered.
    probe_timeout: Duration,
    stall_timeout: Duration,
    /// The silence after which probing starts.
    quiet: Duration,
    probe_at: Time,
    /// Counted from the first probe, so that a pause of our own is not held against the peer.
    unanswered_until: Time,
    /// When to give up on bytes that the peer has room for, but does not acknowledge.
    stalled_until: Time,
}

impl KeepAlive {
    /// Each `ports` gets a pace of its own. Thousands of flows that probed in step would overrun
    /// the peer's ring every time, and the same ones would lose.
    pub(super) fn new(now: Time, settings: &Settings, ports: [u16; 2]) -> Self {
        const GOLDEN_RATIO: u16 = 40_503;
        let timeout = settings.timeout;
        let share = ports[0].wrapping_add(ports[1]).wrapping_mul(GOLDEN_RATIO);
        let quiet = timeout / 3 - timeout / (6 << 16) * u32::from(share);
        let (unanswered_until, stalled_until) = (Time::NEVER, Time::NEVER);
        let probe_timeout = if settings.outlasts_timeout { Duration::MAX } else { timeout - quiet };
        let stall_timeout = settings.stall_timeout();
        let probe_at = now + quiet;
        Self { probe_timeout, stall_timeout, quiet, probe_at, unanswered_until, stalled_until }
    }

    #[inline]
    pub(super) fn heard(&mut self, now: Time) {
        (self.probe_at, self.unanswered_until) = (now + self.quiet, Time::NEVER);
    }

    /// Notes a retransmission timeout.
    pub(super) fn stalled(&mut self, now: Time) {
        self.stalled_until = self.stalled_until.min(now + self.stall_timeout);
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
        self.unanswered_until = self.unanswered_until.min(now + self.probe_timeout);
        self.probe_at = now + self.quiet / 5;
        Verdict::Probe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_that_fall_silent_together_probe_apart() {
        let probe = |port| KeepAlive::new(Time(0), &Settings::default(), [7174, port]).deadline();
        let mut times: Vec<Time> = (30_000..40_000).map(probe).collect();
        times.sort();
        assert!(times.windows(100).all(|some| some[99] - some[0] > Duration::from_millis(10)));
    }
}
