//! Waiting for a condition.

use std::time::{Duration, Instant};

/// How long the lab waits for something that should happen at once. Test machines are busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `poll` yields a value. Panics after [`PATIENCE`], naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, poll: impl FnMut() -> Option<T>) -> T {
    match poll_within(PATIENCE, poll) {
        Some(value) => value,
        None => panic!("waited {PATIENCE:?} in vain for {what}"),
    }
}

/// Polls until `holds` is true. Panics after [`PATIENCE`], naming `what`.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub(crate) fn poll_within<T>(limit: Duration, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let expired = start.elapsed() > limit;
        let value = poll();
        if value.is_some() || expired {
            return value;
        }
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_micros(100), Duration::from_millis(20)));
    }
}
