//! Notices a peer whose program has stopped while its host's TCP goes on acknowledging.

use std::time::Duration;

use placewire_sys::Time;

/// How many looks the limit is cut into. Counting looks, and not time, keeps a pause of our own
/// from being held against the peer.
const LOOKS: u32 = 8;

pub(super) struct Watchdog {
    /// Never, while nothing has waited for the peer since the last look.
    pub(super) look_at: Time,
    progress: Progress,
    idle_looks: u32,
}

/// Counts of which at least one changes while the peer takes or answers anything.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) segments_received: u64,
    pub(super) bytes_sent: u64,
    pub(super) acknowledged: u64,
    pub(super) sends: u32,
    pub(super) backlog: usize,
}

impl Watchdog {
    pub(super) fn new() -> Self {
        Self { look_at: Time::NEVER, progress: Progress::default(), idle_looks: 0 }
    }

    #[inline]
    pub(super) fn is_watching(&self) -> bool {
        self.look_at != Time::NEVER
    }

    /// True once `progress` has stood still for `limit`. It takes one look more, so that TCP,
    /// which knows more of a failure, reports it first.
    pub(super) fn look(&mut self, now: Time, limit: Duration, progress: Progress) -> bool {
        let is_idle = self.is_watching() && progress == self.progress;
        self.idle_looks = if is_idle { self.idle_looks + 1 } else { 0 };
        (self.progress, self.look_at) = (progress, now + limit / LOOKS);
        self.idle_looks > LOOKS
    }
}
