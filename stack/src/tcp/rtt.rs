//! The round-trip time, and the timeouts that follow it (RFC 6298, RFC 8985 §7.2).

use std::time::Duration;

use super::timing::{INITIAL_RTO, MAX_PEER_DELAY, MIN_RTO};

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Rtt {
    smoothed: u64,
    variation: u64,
    least: u64,
    /// How long the peer has been seen to sit on the ACK of a lone segment.
    ack_delay: Duration,
}

impl Rtt {
    pub(super) fn sample(&mut self, rtt: Duration) {
        let rtt = (rtt.as_nanos() as u64).max(1);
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
