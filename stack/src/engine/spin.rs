//! A program that spins on an empty queue: when its poll can do without the clock, whose reading is
//! half the cost of one, and when it should yield.

use placewire_sys::Time;

use super::timing::{SPIN_GAP, YIELD_AFTER};

/// So many close rounds in a row show that the program spins.
const STREAK: u32 = 3;
/// If it stops spinning, a timer or a kernel socket waits for at most so many more polls.
const SKIPS: u32 = 7;

#[derive(Default)]
pub(super) struct Spin {
    pub(super) last_round: Time,
    streak: u32,
    skips_left: u32,
    yield_at: Time,
    has_yielded: bool,
    /// Another thread ran during the last yield.
    is_crowded: bool,
}

impl Spin {
    #[inline]
    pub(super) fn note_round(&mut self, now: Time) {
        let is_close = now < self.last_round + SPIN_GAP;
        if std::mem::take(&mut self.has_yielded) {
            self.is_crowded = !is_close;
        }
        self.streak = if is_close { STREAK.min(self.streak + 1) } else { 0 };
        self.skips_left = if self.streak == STREAK { SKIPS } else { 0 };
        self.last_round = now;
    }

    #[inline]
    pub(super) fn note_work(&mut self, now: Time) {
        self.yield_at = now + YIELD_AFTER;
    }

    #[inline]
    pub(super) fn should_yield(&mut self) -> bool {
        // Where threads outnumber cores, the one that is waited for may be among them.
        let should = self.streak == STREAK && (self.is_crowded || self.last_round >= self.yield_at);
        if should {
            (self.has_yielded, self.skips_left) = (true, 0);
            self.note_work(self.last_round);
        }
        should
    }

    /// Whether this poll can go without a round, given when one is due.
    #[inline]
    pub(super) fn may_skip(&mut self, due: Time) -> bool {
        let may = self.skips_left > 0 && due > self.last_round + SPIN_GAP;
        self.skips_left -= u32::from(may);
        may
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skips_after(rounds: &[u64], due: Time) -> usize {
        let mut spin = Spin::default();
        rounds.iter().for_each(|&nanoseconds| spin.note_round(Time(nanoseconds)));
        (0..100).filter(|_| spin.may_skip(due)).count()
    }

    #[test]
    fn a_program_yields_only_once_it_has_spun_in_vain_for_a_while() {
        let mut spin = Spin::default();
        spin.note_work(Time(0));
        let mut yields = |microseconds: &u64| {
            spin.note_round(Time(microseconds * 1000));
            spin.should_yield()
        };
        assert_eq!(Vec::from_iter((0..50).chain([100, 200]).filter(&mut yields)), [20, 40]);
    }

    #[test]
    fn it_yields_sooner_for_as_long_as_others_take_the_core() {
        let mut spin = Spin::default();
        spin.note_work(Time(0));
        let mut yields = |microseconds: &u64| {
            spin.note_round(Time(microseconds * 1000));
            spin.should_yield()
        };
        let rounds = (0..=20).chain(50..=53).chain(80..110);
        assert_eq!(Vec::from_iter(rounds.filter(&mut yields)), [20, 53, 83, 103]);
    }

    #[test]
    fn only_a_spinning_program_with_nothing_due_skips_and_only_a_few_times() {
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300], Time::NEVER), 7);
        assert_eq!(skips_after(&[5000, 5100, 5200], Time::NEVER), 0);
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300, 9000], Time::NEVER), 0);
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300], Time(7000)), 0);
    }
}
