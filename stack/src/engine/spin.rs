//! Tells when a poll can do without the clock, whose reading is half the cost of an empty one.

use std::time::Duration;

use placewire_sys::Time;

/// Rounds this close together, so many times in a row, show that the program spins.
const CLOSE: Duration = Duration::from_micros(2);
const STREAK: u32 = 3;
/// If it stops spinning, a timer or a kernel socket waits for at most so many more polls.
const SKIPS: u32 = 7;

#[derive(Default)]
pub(super) struct Spin {
    pub(super) last_round: Time,
    streak: u32,
    skips_left: u32,
}

impl Spin {
    #[inline]
    pub(super) fn note_round(&mut self, now: Time) {
        self.streak = if now < self.last_round + CLOSE { STREAK.min(self.streak + 1) } else { 0 };
        self.skips_left = if self.streak == STREAK { SKIPS } else { 0 };
        self.last_round = now;
    }

    /// Whether this poll can go without a round, given when one is due.
    #[inline]
    pub(super) fn may_skip(&mut self, due: Time) -> bool {
        let may = self.skips_left > 0 && due > self.last_round + CLOSE;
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
    fn only_a_spinning_program_with_nothing_due_skips_and_only_a_few_times() {
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300], Time::NEVER), 7);
        assert_eq!(skips_after(&[5000, 5100, 5200], Time::NEVER), 0);
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300, 9000], Time::NEVER), 0);
        assert_eq!(skips_after(&[5000, 5100, 5200, 5300], Time(7000)), 0);
    }
}
