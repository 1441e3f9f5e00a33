//! How far a test has come, for the progress line.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::plan::Plan;

/// One thread's progress. It has cache lines to itself, so that counting costs a plain store.
#[derive(Default)]
#[repr(align(128))]
pub struct Meter {
    messages: AtomicU64,
    /// When the warm-up was over.
    start: OnceLock<Instant>,
}

impl Meter {
    pub fn start(&self) {
        self.set(0);
        self.start.get_or_init(Instant::now);
    }

    #[inline]
    pub fn set(&self, messages: u64) {
        self.messages.store(messages, Relaxed);
    }
}

/// The share of `duration` that has passed, and the result of all threads so far.
pub fn status(meters: &[Arc<Meter>], plan: &Plan, duration: Duration) -> (f64, String) {
    let Some(start) = meters[0].start.get() else { return (0.0, "warming up".into()) };
    let started = meters.iter().filter(|meter| meter.start.get().is_some());
    let messages: u64 = started.map(|meter| meter.messages.load(Relaxed)).sum();
    let seconds = start.elapsed().as_secs_f64();
    let rate = messages as f64 / seconds;
    let words = if messages == 0 {
        "waiting for the first message".into()
    } else if plan.latency {
        format!("{rate:.0} round trips/s")
    } else {
        format!("{:.2} Gb/s, {rate:.0} messages/s", rate * plan.size as f64 * 8e-9)
    };
    (seconds / duration.as_secs_f64(), words)
}
