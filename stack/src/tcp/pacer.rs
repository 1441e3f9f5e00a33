//! Spreads a window over its round trip, so that no queue on the way has to hold all of it.
//!
//! The rate follows the least round trip. So a flow is never held below what its window allows,
//! however late a busy host makes some ACKs.

use std::time::Duration;

use placewire_sys::Time;

use super::timing::LEAST_BURST;

/// How many bursts a round trip has room for, at the most.
const BURSTS: u32 = 8;

pub(super) struct Pacer {
    /// When all that was sent would have left at the rate.
    busy_until: Time,
    /// In bytes a second, or 0 while nothing is paced.
    rate: f64,
    pub resume_at: Time,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { busy_until: Time(0), rate: 0.0, resume_at: Time::NEVER }
    }

    /// How much may go now, for `bytes` in each `rtt`. `None` until [`Pacer::resume_at`].
    #[inline]
    pub(super) fn allowance(
        &mut self,
        now: Time,
        (bytes, rtt): (f64, Duration),
        may_not_wait: bool,
    ) -> Option<u64> {
        if rtt <= LEAST_BURST {
            (self.rate, self.resume_at) = (0.0, Time::NEVER);
            return Some(u64::MAX);
        }
        if may_not_wait {
            self.busy_until = now;
        }
        // Half a burst of lead lets the timer be that late at no cost.
        let burst = (rtt / BURSTS).max(LEAST_BURST);
        let wait = (self.busy_until - now).saturating_sub(burst / 2);
        self.rate = bytes / rtt.as_secs_f64();
        self.resume_at = if wait.is_zero() { Time::NEVER } else { now + wait };
        wait.is_zero().then_some((self.rate * burst.as_secs_f64()) as u64)
    }

    #[inline]
    pub(super) fn sent(&mut self, now: Time, bytes: u64) {
        if self.rate > 0.0 {
            let span = Duration::from_secs_f64(bytes as f64 / self.rate);
            self.busy_until = self.busy_until.max(now) + span;
        }
    }
}
