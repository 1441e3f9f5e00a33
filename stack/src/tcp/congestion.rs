//! CUBIC (RFC 9438). At a data centre's round trips it stays in its Reno-friendly region.
//!
//! It differs in two ways. Marks draw DCTCP's response, and a rare loss on a path that shows no queue
//! is taken for damage.

use std::time::Duration;

use placewire_sys::Time;

use super::rtt::Rtt;
use super::timing::DATA_CENTRE_RTT;

/// RFC 6928, in segments.
pub(super) const INITIAL_WINDOW: f64 = 10.0;
const MIN_THRESHOLD: f64 = 2.0;
const BETA: f64 = 0.7;
const C: f64 = 0.4;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);
/// More loss than this is congestion even with no queue to show for it, as behind a policer.
const TOLERATED_LOSS: f64 = 0.02;
/// How many losses in a row the tolerance can be saved up for.
const MOST_CREDIT: f64 = 8.0;
/// So many of a flow's bytes may wait on a path that counts as having no queue. The burst that one ACK
/// lets go makes some wait. With half as many again, it takes two thirds of a shallow queue from CUBIC.
const TOLERATED_BACKLOG: f64 = 11_600.0;

/// Windows are in segments.
#[derive(Clone, Copy)]
pub(super) struct Congestion {
    window: f64,
    threshold: f64,
    /// The window before the last reduction.
    peak: f64,
    epoch: Option<Epoch>,
    /// How many lost segments may be taken for damage.
    credit: f64,
}

/// One stretch of congestion avoidance.
#[derive(Clone, Copy)]
struct Epoch {
    start: Time,
    /// Seconds until the curve is back at the peak.
    k: f64,
    reno_window: f64,
}

impl Congestion {
    pub(super) fn new() -> Self {
        Self {
            window: INITIAL_WINDOW,
            threshold: f64::INFINITY,
            peak: 0.0,
            epoch: None,
            credit: 0.0,
        }
    }

    #[inline]
    pub(super) fn window(&self, mss: usize) -> u64 {
        // Whole segments, to the nearest: always rounding down would cost a small window dearly.
        u64::from((self.window + 0.5) as u32) * mss as u64
    }

    /// Takes in the acknowledgement of `segments`, sent while the window was the limit.
    pub(super) fn grow(&mut self, now: Time, segments: f64, rtt: Duration) {
        if self.window < self.threshold {
            self.window = (self.window + segments).min(self.threshold);
            return;
        }
        self.peak = if self.epoch.is_none() { self.peak.max(self.window) } else { self.peak };
        let (window, peak) = (self.window, self.peak);
        let epoch = self.epoch.get_or_insert_with(|| Epoch {
            start: now,
            k: ((peak - window) / C).cbrt(),
            reno_window: window,
        });
        let share = (segments / window).min(1.0);
        epoch.reno_window += share * if epoch.reno_window < peak { ALPHA } else { 1.0 };
        let t = (now - epoch.start + rtt).as_secs_f64() - epoch.k;
        let target = (C * t * t * t + peak).clamp(window, 1.5 * window);
        self.window = (window + (target - window) * share).max(epoch.reno_window);
    }

    /// The windows to send in a round trip. As in Linux, it leaves the window room to grow.
    #[inline]
    pub(super) fn pacing_gain(&self) -> f64 {
        if self.window < self.threshold { 2.0 } else { 1.25 }
    }

    #[inline]
    pub(super) fn on_delivery(&mut self, segments: f64) {
        self.credit = (self.credit + TOLERATED_LOSS * segments).min(MOST_CREDIT);
    }

    /// Whether the loss of `segments` looks like damage, and not like congestion.
    pub(super) fn excuses(&mut self, segments: usize, mss: usize, rtt: &Rtt) -> bool {
        let backlog = self.window * mss as f64 * rtt.queueing_share();
        let is_rare = self.credit >= segments as f64;
        self.credit -= if is_rare { segments as f64 } else { self.credit.max(0.0) };
        is_rare && backlog < TOLERATED_BACKLOG && self.window >= self.threshold
    }

    /// Makes it plain CUBIC, for a test to compete with.
    #[cfg(test)]
    pub(super) fn excuse_nothing(&mut self) {
        self.credit = f64::NEG_INFINITY;
    }

    pub(super) fn on_loss(&mut self) {
        self.reduce(BETA);
    }

    /// `alpha` is the share of bytes that are marked.
    pub(super) fn on_mark(&mut self, alpha: f64, rtt: &Rtt) {
        self.reduce(if rtt.least() < DATA_CENTRE_RTT { 1.0 - alpha / 2.0 } else { BETA });
    }

    fn reduce(&mut self, factor: f64) {
        self.peak = self.window;
        self.threshold = (self.window * factor).max(MIN_THRESHOLD);
        self.window = self.threshold;
        self.epoch = None;
    }

    /// Follows [`Congestion::on_loss`] when the loss was found by a timeout.
    pub(super) fn collapse(&mut self) {
        (self.window, self.peak, self.epoch) = (1.0, 0.0, None);
    }

    /// RFC 5681 §4.1.
    pub(super) fn restart_after_idle(&mut self) {
        self.threshold = self.threshold.max(self.window);
        self.window = self.window.min(INITIAL_WINDOW);
        self.epoch = None;
    }
}
