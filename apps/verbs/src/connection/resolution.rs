//! The identifiers that wait for the first hop towards their peer to answer.

use std::time::{Duration, Instant};

use crate::objects::registry::{Registry, Resolution};
use crate::timing::SHORT_CHECK;

/// Tells those that are over, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    registry.resolutions.retain(|Resolution { id, probe, until }| {
        let Some(id) = id.upgrade() else { return false };
        let error = match probe.outcome() {
            None if Instant::now() < *until => return true,
            Some(true) => 0,
            _ => libc::ETIMEDOUT,
        };
        id.on_resolved(&mut id.state(), error);
        false
    });
    (!registry.resolutions.is_empty()).then_some(SHORT_CHECK)
}
