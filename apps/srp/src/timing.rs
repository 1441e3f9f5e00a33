//! Every duration of the target, with its reason.

use std::time::Duration;

/// How often the network's thread looks for logins, and asks whether to stop. Neither ends its wait.
pub(crate) const TICK: Duration = Duration::from_millis(10);

/// A failing disk fails many commands, and a file that is being filled has many sizes. One line in
/// this span is enough.
pub(crate) const DISK_LOG_INTERVAL: Duration = Duration::from_secs(1);

/// After this much silence, a polling thread makes way for any other that wants its core.
pub(crate) const YIELD_AFTER: Duration = Duration::from_micros(50);
/// After this much, it blocks. That is longer than a disk thread needs the peer's core, or ours, to
/// copy a megabyte.
pub(crate) const SLEEP_AFTER: Duration = YIELD_AFTER.saturating_mul(10);
/// The sleep between polls while much is on its way in. It is too short for the ring to fill.
pub(crate) const BULK_POLL_INTERVAL: Duration = Duration::from_micros(40);

/// How often the size of an idle disk is looked at. No event tells of a resize on every kind of
/// file system and device.
pub(crate) const SIZE_CHECK: Duration = Duration::from_millis(250);
