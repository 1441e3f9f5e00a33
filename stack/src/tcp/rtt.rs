//! The round-trip time, and the timeouts that follow it (RFC 6298, RFC 8985 §7.2).

use std::time::Duration;

use placewire_sys::Time;

use super::timing::{INITIAL_RTO, MAX_PEER_DELAY, MIN_RTO};

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Rtt {
    smoothed: u64,
    variation: u64,
    least: u64,
    /// The least samples of this round trip and of the one before, and when this one ends.
    recent: [u64; 2],
    round_end: Time,
    /// How long the peer has been seen to sit on the ACK of a lone segment.
    ack_delay: Duration,
}

impl Rtt {
    pub(super) fn sample(&mut self, now: Time, rtt: Duration) {
        let is_new_round = now >= self.round_end;
        self.round_end = if is_new_round { now + rtt } else { self.round_end };
        let (rtt, [this, before]) = ((rtt.as_nanos() as u64).max(1), self.recent);
        self.recent = if is_new_round { [rtt, this] } else { [this.min(rtt), before] };
        if self.smoothed == 0 {
            (self.smoothed, self.variation, self.least) = (rtt, rtt / 2, rtt);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(rtt)) / 4;
            self.smoothed = (7 * self.smoothed + rtt) / 8;
            self.least = self.least.min(rtt);
        }
    }

    pub(super) fn smoothed(&self) -> Duration {
        if self.smoothed == 0 { INITIAL_RTO / 2 } else { Duration::from_nanos(self.smoothed) }
    }

    pub(super) fn least(&self) -> Duration {
        Duration::from_nanos(self.least)
    }

    /// How much of the round trip is spent in a queue that stands, and is not just one burst's.
    pub(super) fn queueing_share(&self) -> f64 {
        let recent = self.recent[0].min(self.recent[1]);
        if recent == 0 { 1.0 } else { 1.0 - self.least as f64 / recent as f64 }
    }

    pub(super) fn timeout(&self) -> Duration {
        if self.smoothed == 0 {
            return INITIAL_RTO;
        }
        let margin = (4 * self.variation).max(self.smoothed / 4);
        Duration::from_nanos(self.smoothed + margin).max(MIN_RTO)
    }

    pub(super) fn ack_delay(&self) -> Duration {
        self.ack_delay
    }

    /// Learns from the probe of a lone segment. Linux delays that ACK by 40 ms, and waiting so long
    /// for every peer would give away fast recovery.
    pub(super) fn lone_probe_was(&mut self, needless: bool) {
        let longer = (self.ack_delay * 4).clamp(MIN_RTO, MAX_PEER_DELAY);
        self.ack_delay = if needless { longer } else { Duration::ZERO };
    }
}

/// `base` doubled `count` times, up to `ceiling` unless it starts above that.
pub(super) fn back_off(base: Duration, count: u32, ceiling: Duration) -> Duration {
    if count == 0 { base } else { base.saturating_mul(1 << count.min(20)).min(ceiling.max(base)) }
}
