//! The timestamp option, and protection against wrapped sequence numbers (RFC 7323).

use placewire_sys::Time;

use super::header::{Stamps, ahead};

/// How many ticks old a stamp may be, so that plain reordering is not taken for a wrap. The
/// sequence space takes 86 ms to wrap at 400 Gb/s.
const REORDERING_TICKS: i64 = 10;

#[derive(Clone, Copy)]
pub(super) struct Timestamps {
    offset: u32,
    /// The peer's stamp to echo. `None` if it sends none.
    recent: Option<u32>,
}

impl Timestamps {
    pub(super) fn new(offset: u32, peer: Option<Stamps>) -> Self {
        Self { offset, recent: peer.map(|stamps| stamps.value) }
    }

    /// A clock that carries on from `value`, and never falls behind the one that showed it.
    pub(super) fn from_value(now: Time, value: u32, peer: Option<Stamps>) -> Self {
        Self::new(value.wrapping_add(1).wrapping_sub(Self::new(0, None).value(now)), peer)
    }

    pub(super) fn in_use(&self) -> bool {
        self.recent.is_some()
    }

    #[inline]
    pub(super) fn value(&self, now: Time) -> u32 {
        ((now.0 / 1_000_000) as u32).wrapping_add(self.offset)
    }

    /// Moves the clock on, and returns a value that no segment has carried yet. A round trip is
    /// much shorter than a tick, and an echo has to tell a retransmission from its original.
    pub(super) fn tick(&mut self, now: Time) -> u32 {
        self.offset = self.offset.wrapping_add(1);
        self.value(now)
    }

    #[inline]
    pub(super) fn option(&self, now: Time) -> Option<Stamps> {
        self.recent.map(|echo| Stamps { value: self.value(now), echo })
    }

    /// RFC 7323 §5.3, R1. Like Linux, it lets a segment without the option pass.
    #[inline]
    pub(super) fn is_stale(&self, stamps: Option<Stamps>) -> bool {
        self.recent.zip(stamps).is_some_and(|(seen, it)| ahead(seen, it.value) > REORDERING_TICKS)
    }

    /// RFC 7323 §4.3, for a segment that does not start beyond the last ACK sent.
    #[inline]
    pub(super) fn remember(&mut self, stamps: Option<Stamps>) {
        if let (Some(recent), Some(stamps)) = (&mut self.recent, stamps)
            && ahead(stamps.value, *recent) > 0
        {
            *recent = stamps.value;
        }
    }
}
