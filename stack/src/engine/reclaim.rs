//! When an engine that has had many connections gives memory back to the system.

use placewire_sys::Time;

use super::timing::RECLAIM_INTERVAL;

/// With fewer connections there is too little to gain.
const MANY: usize = 256;

pub(super) struct Reclaim {
    /// The most connections since memory was last given back.
    peak: usize,
    /// When a link was last driven. Keep-alives do not count.
    worked_at: Time,
    look_at: Time,
}

impl Reclaim {
    pub(super) fn new() -> Self {
        Self { peak: 0, worked_at: Time(0), look_at: Time::NEVER }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.look_at
    }

    #[inline]
    pub(super) fn note_work(&mut self, now: Time, connections: usize) {
        self.peak = self.peak.max(connections);
        if self.peak >= MANY {
            (self.worked_at, self.look_at) = (now, self.look_at.min(now + RECLAIM_INTERVAL));
        }
    }

    /// True if the connections have fallen quiet, or half of them have gone.
    pub(super) fn is_due(&mut self, now: Time, connections: usize) -> bool {
        let is_quiet = now >= self.worked_at + RECLAIM_INTERVAL;
        let is_due = is_quiet || connections <= self.peak / 2;
        // The flows of those that have just gone are freed by the next look.
        self.look_at = if is_quiet { Time::NEVER } else { now + RECLAIM_INTERVAL };
        self.peak = if is_due { connections } else { self.peak };
        is_due || self.peak < MANY
    }
}
