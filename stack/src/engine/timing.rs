//! Every fixed duration of the engine, and of the threads that drive it.

use std::time::Duration;

/// Rounds this close together show that the program spins.
pub(super) const SPIN_GAP: Duration = Duration::from_micros(2);
/// A program that has spun for this long with nothing to do lets others have its core. It is well
/// above a round trip on a fast link.
pub(super) const YIELD_AFTER: Duration = Duration::from_micros(20);
/// A burst of postings is only held back for a program that polls again within this.
pub(super) const BURST_WAIT: Duration = Duration::from_micros(50);

/// How long the background thread sleeps after a program has polled: the least, which bounds the
/// wait of a burst that was held back, and the most, which costs a program that goes on polling one
/// system call in half that time.
pub(crate) const LEASE: [Duration; 2] = [BURST_WAIT.saturating_mul(2), Duration::from_millis(4)];
/// A program that polls for less than the first of these and then stops gets no lease for a while,
/// which doubles between the two.
pub(crate) const LEASE_BACKOFF: [Duration; 2] =
    [Duration::from_millis(1), Duration::from_millis(16)];

/// How long a runtime goes on driving the engine after its last work, before it sleeps: the least, which is
/// about what waking it takes, and the most, which outlasts a busy peer's turn.
#[cfg(feature = "tokio")]
pub(crate) const TASK_SPIN: [Duration; 2] = [Duration::from_micros(50), Duration::from_micros(500)];

/// In a ping-pong of Writes, how soon each end has to answer. It is the most that a poll waits.
pub(crate) const TURN: Duration = Duration::from_micros(100);
/// How soon the background thread tries again if it finds the engine locked. Most calls are shorter.
pub(crate) const LOCK_RETRY: Duration = Duration::from_micros(20);
/// Its time slice, which is the least that Linux allows.
pub(crate) const TIME_SLICE: Duration = Duration::from_micros(100);
/// How often a wait for the peer's last acknowledgement looks for it.
pub(crate) const DRAIN_CHECK: Duration = Duration::from_millis(1);
/// How often a closed link does, while nobody waits.
pub(super) const LINGER_CHECK: Duration = Duration::from_millis(50);
/// How long the last drop waits for peers to close too, once they have all our bytes, so that
/// they meet no reset.
pub(crate) const CLOSE_WAIT: Duration = Duration::from_millis(500);
/// The pause after a user was refused who may not ask for `placewire stat`. Any user can connect,
/// and must not get to spend the time of the thread that moves the data.
pub(super) const STAT_REFUSAL_PAUSE: Duration = Duration::from_millis(100);
/// How often an engine with many connections sees whether it can free memory. It outlasts TIME-WAIT.
pub(super) const RECLAIM_INTERVAL: Duration = Duration::from_millis(1500);
