//! A program that posts, polls for the completion, and then spins on its memory until a Write answers.
//!
//! It makes no call in which that Write could be placed, and waking the background thread for it
//! costs ten round trips. So once a program has shown this pattern, the poll that has its completion
//! goes on until the Write is there. A program that has other things to do does not post right after
//! each Write, and so is never kept waiting.

use placewire_sys::Time;

use crate::engine::Tally;
use crate::engine::timing::TURN;

/// The background thread has to have placed so many Writes of the pattern.
const STREAK: u32 = 4;
/// After so many waits it has to again, since the program may by now poll by itself.
const WAITS: u32 = 1 << 14;

#[derive(Default)]
pub(super) struct PingPong {
    /// As of the last Write.
    seen: Tally,
    written_at: Time,
    streak: u32,
    waits_left: u32,
}

impl PingPong {
    /// Looks at what the last round has placed.
    #[inline]
    pub(super) fn note(&mut self, tally: Tally, now: Time, is_background: bool) {
        if tally.writes == self.seen.writes {
            return;
        }
        if tally.writes != self.seen.writes + 1 || !self.has_answered(tally) {
            (self.streak, self.waits_left) = (0, 0);
        } else if is_background {
            self.streak += 1;
            if self.streak == STREAK {
                (self.streak, self.waits_left) = (0, WAITS);
            }
        }
        (self.seen, self.written_at) = (tally, now);
    }

    #[inline]
    fn has_answered(&self, tally: Tally) -> bool {
        tally.postings == self.seen.postings + 1 && tally.posted_at < self.written_at + TURN
    }

    /// Whether a poll that has found its completion is to wait for the next Write.
    #[inline]
    pub(super) fn take_wait(&mut self, tally: Tally) -> bool {
        let waits = self.waits_left > 0 && self.has_answered(tally);
        self.waits_left -= u32::from(waits);
        waits
    }

    pub(super) fn waited_in_vain(&mut self) {
        self.waits_left = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 20 turns have a wait, if the program posts so often and so long after each Write.
    fn waits(postings: u64, microseconds: u64, is_background: bool) -> usize {
        let (mut pattern, mut tally) = (PingPong::default(), Tally::default());
        let turn = |&turn: &u64| {
            let now = Time(turn * 10_000_000);
            tally.writes += 1;
            pattern.note(tally, now, is_background);
            (tally.postings, tally.posted_at) =
                (tally.postings + postings, Time(now.0 + microseconds * 1000));
            pattern.take_wait(tally)
        };
        (1..=20).filter(turn).count()
    }

    #[test]
    fn only_a_program_that_answers_each_write_at_once_and_does_not_poll_for_it_is_kept_waiting() {
        assert_eq!(waits(1, 20, true), 16);
        assert_eq!([waits(2, 20, true), waits(1, 1000, true), waits(1, 20, false)], [0; 3]);
    }
}
