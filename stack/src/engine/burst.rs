//! When a posting may wait for the next, so that the two share a segment.
//!
//! A posting leaves at once, unless it is well into a burst and the program followed its last burst
//! with a poll. Nothing is held back on a guess that has just failed.

use placewire_sys::Time;

use super::timing::BURST_WAIT;

/// So many postings in a row are no burst yet.
const EAGER: u32 = 4;
/// A burst is sent at least this often.
const LONG: u32 = 256;

#[derive(Default)]
pub(super) struct Burst {
    /// Since the last round.
    postings: u32,
    is_trusted: bool,
    sent_at: Time,
}

impl Burst {
    /// Counts a posting. True if it need not go now.
    #[inline]
    pub(super) fn holds_next(&mut self) -> bool {
        self.postings = self.postings.saturating_add(1);
        self.is_held()
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.is_trusted && self.postings > EAGER
    }

    #[inline]
    pub(super) fn is_long(&self) -> bool {
        self.postings >= LONG
    }

    /// For a poll that may make no round. False if a burst needs one to end it.
    #[inline]
    pub(super) fn is_over(&mut self) -> bool {
        self.postings = if self.postings > EAGER { self.postings } else { 0 };
        self.postings == 0
    }

    #[inline]
    pub(super) fn sent_at(&self) -> Time {
        self.sent_at
    }

    #[inline]
    pub(super) fn note_sent(&mut self, now: Time) {
        self.sent_at = now;
    }

    /// A round begins. `is_poll` says that the program has asked for it.
    #[inline]
    pub(super) fn end(&mut self, now: Time, is_poll: bool) {
        if std::mem::take(&mut self.postings) > EAGER {
            self.is_trusted = (is_poll || self.is_trusted) && now < self.sent_at + BURST_WAIT;
        }
        self.sent_at = now;
    }

    /// The round that was just made was in the middle of the burst.
    pub(super) fn go_on(&mut self) {
        self.postings = EAGER;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_of(burst: &mut Burst, postings: u32) -> usize {
        (0..postings).filter(|_| burst.holds_next()).count()
    }

    #[test]
    fn only_a_program_that_polled_after_its_last_burst_has_postings_held() {
        let mut burst = Burst::default();
        assert_eq!(held_of(&mut burst, 20), 0);
        burst.end(Time(1000), false);
        assert_eq!(held_of(&mut burst, 20), 0);
        burst.end(Time(2000), true);
        assert_eq!(held_of(&mut burst, 20), 16);
        // The background thread had to send it.
        burst.end(Time(2000) + BURST_WAIT, false);
        assert_eq!(held_of(&mut burst, 20), 0);
    }
}
