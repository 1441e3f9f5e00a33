//! A lock that one call takes and a later one gives up, as `ibv_start_poll` and `ibv_end_poll` do.

use std::sync::atomic::{AtomicBool, Ordering};

/// The manual has programs keep these spans short, since other devices take a spinlock.
#[derive(Default)]
pub struct Session(AtomicBool);

impl Session {
    #[inline]
    pub fn begin(&self) {
        while self.0.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn end(&self) {
        self.0.store(false, Ordering::Release);
    }
}
