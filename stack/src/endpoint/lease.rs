//! Who drives the engine: the program, for as long as it keeps polling, or the background thread.
//!
//! Nothing tells when a program stops polling, but a timer. So polling takes a lease, and renews
//! it. Each renewal costs a system call, and input waits out the rest of a lease that lapses. So a
//! lease is short at first, and grows with the time since one last left work waiting.

use std::time::Duration;

use placewire_sys::Time;

use crate::engine::timing::{LEASE, LEASE_BACKOFF};

/// So many polls take a lease. A program that spins on its memory polls once for each message.
const POLLS: u32 = 8;
/// A lease lasts for this part of the time since work last had to wait.
const SHARE: u32 = 64;

#[derive(Default)]
pub(super) struct Lease {
    /// Since the background thread's last round.
    polls: u32,
    held_since: Option<Time>,
    renew_at: Time,
    expires: Time,
    work_waited_at: Time,
    not_before: Time,
    backoff: Duration,
    /// The task that holds it, if one does.
    pub(super) driver: Option<u64>,
}

impl Lease {
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.held_since.is_some()
    }

    /// True if this poll takes the lease. A wait that blocks counts for many.
    #[inline]
    pub(super) fn note_poll(&mut self, now: Time, is_wait: bool) -> bool {
        if self.is_held() {
            return false;
        }
        self.polls = if is_wait { POLLS } else { POLLS.min(self.polls + 1) };
        let takes = self.polls == POLLS && now >= self.not_before;
        if takes {
            (self.held_since, self.renew_at) = (Some(now), now);
        }
        takes
    }

    /// The time to set the timer to, if the lease is due for renewal by the engine's last round.
    /// `is_urgent` says that postings wait for the next.
    #[inline]
    pub(super) fn renew(&mut self, now: Time, is_urgent: bool) -> Option<Duration> {
        self.held_since?;
        if is_urgent {
            self.work_waited_at = now;
        }
        (now >= self.renew_at || is_urgent && self.expires > now + LEASE[0]).then(|| {
            // A task tells when it stops, so its lease lapses only if its runtime is blocked.
            let term = match self.driver {
                Some(_) if !is_urgent => LEASE[1],
                _ => ((now - self.work_waited_at) / SHARE).clamp(LEASE[0], LEASE[1]),
            };
            (self.renew_at, self.expires) = (now + term / 2, now + term);
            term
        })
    }

    /// The next poll takes it, whatever became of the last.
    #[inline]
    pub(super) fn allow(&mut self) {
        (self.polls, self.not_before) = (POLLS, Time::default());
    }

    /// How long it has left.
    pub(super) fn left(&self, now: Time) -> Duration {
        self.held_since.map_or(Duration::ZERO, |_| self.expires - now)
    }

    /// The program gives the lease up, or the background thread has made a round. `found_work`
    /// counts against a program that had the lease.
    pub(super) fn end(&mut self, now: Time, found_work: bool) {
        (self.polls, self.driver) = (0, None);
        let Some(since) = self.held_since.take().filter(|_| found_work) else { return };
        self.work_waited_at = now;
        if now < since + LEASE_BACKOFF[0] {
            self.backoff = (2 * self.backoff).clamp(LEASE_BACKOFF[0], LEASE_BACKOFF[1]);
            self.not_before = now + self.backoff;
        } else {
            self.backoff /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(microseconds: u64) -> Time {
        Time(microseconds * 1000)
    }

    #[test]
    fn a_lease_grows_while_the_program_polls_and_is_short_while_postings_wait() {
        let mut lease = Lease::default();
        assert_eq!((0..20).position(|_| lease.note_poll(at(0), false)), Some(7));
        let terms: Vec<_> = (0..1_000_000).filter_map(|now| lease.renew(at(now), false)).collect();
        assert_eq!([terms[0], terms[terms.len() - 1]], LEASE);
        assert!(terms.len() < 1000, "{}", terms.len());
        assert_eq!(lease.renew(at(1_000_000), true), Some(LEASE[0]));
        assert_eq!(lease.renew(at(1_000_010), true), None);
    }

    /// As `ib_write_lat` does: it polls for its completion, and then spins on its memory.
    #[test]
    fn a_program_that_polls_only_briefly_seldom_keeps_input_waiting() {
        let (mut lease, mut lapses) = (Lease::default(), 0);
        for now in (0..1_000_000).step_by(200) {
            lapses += (0..50).filter(|_| lease.note_poll(at(now), false)).count();
            lease.end(at(now + 100), true);
        }
        assert!((1..70).contains(&lapses), "{lapses}");
    }
}
