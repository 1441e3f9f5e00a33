//! CUBIC (RFC 9438). At a data centre's round trips it stays in its Reno-friendly region.

use std::time::Duration;

use placewire_sys::Time;

/// RFC 6928, in segments.
const INITIAL_WINDOW: f64 = 10.0;
const MIN_THRESHOLD: f64 = 2.0;
const BETA: f64 = 0.7;
const C: f64 = 0.4;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// Windows are in segments.
#[derive(Clone, Copy)]
pub(super) struct Congestion {
    window: f64,
    threshold: f64,
    /// The window before the last reduction.
    peak: f64,
    epoch: Option<Epoch>,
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
        Self { window: INITIAL_WINDOW, threshold: f64::INFINITY, peak: 0.0, epoch: None }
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

    pub(super) fn on_loss(&mut self) {
        self.peak = self.window;
        self.threshold = (self.window * BETA).max(MIN_THRESHOLD);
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
