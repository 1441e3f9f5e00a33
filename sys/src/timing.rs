//! Every duration that this crate gives the kernel. All are SCTP's, whose defaults take seconds to
//! leave a failed path.

use std::time::Duration;

/// Bounds how soon a path is left, which is at its first timeout.
pub const RTO_MIN: Duration = Duration::from_millis(100);

/// Also the first timeout, and the longest between two INITs is twice this. It keeps the backoff
/// from hiding a path that has come back.
pub const RTO_MAX: Duration = Duration::from_millis(500);

/// An idle path is probed as often as a failing one.
pub const HEARTBEAT_INTERVAL: Duration = RTO_MAX;

/// Well below the peer's least timeout, which a delayed SACK must not set off.
pub const SACK_DELAY: Duration = RTO_MIN.checked_div(5).unwrap();

/// The longest time between two heartbeats on a path: the interval, and up to 1.5 RTO.
pub const HEARTBEAT_PERIOD: Duration =
    HEARTBEAT_INTERVAL.saturating_add(RTO_MAX.saturating_mul(3).checked_div(2).unwrap());
