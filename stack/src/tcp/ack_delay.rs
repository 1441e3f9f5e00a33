//! When to acknowledge bytes whose sender may be waiting for that to complete its work.
//!
//! An ACK of its own costs a frame, and one that rides on a reply costs none. So it waits for a
//! reply only while the program has been replying at once.

use placewire_sys::Time;

use super::timing::REPLY_DELAY;

/// After waits in vain, so many turns at most go by without one.
const MOST_SKIPPED: u32 = 64;

#[derive(Default)]
pub(crate) struct AckDelay {
    /// A reply to the latest input counts as prompt until then.
    prompt_until: Time,
    has_replied: bool,
    expects_reply: bool,
    skips_left: u32,
    backoff: u32,
}

impl AckDelay {
    /// Notes input, and returns when its ACK is due.
    #[inline]
    pub(crate) fn on_input(&mut self, now: Time) -> Time {
        if self.has_replied || now >= self.prompt_until {
            let has_replied = std::mem::take(&mut self.has_replied);
            if self.expects_reply && has_replied {
                self.backoff /= 2;
            } else if self.expects_reply {
                // Two programs that each wait for their ACK reply promptly only while none is delayed.
                (self.skips_left, self.backoff) =
                    (self.backoff, MOST_SKIPPED.min(2 * self.backoff + 1));
            }
            self.expects_reply = has_replied && self.skips_left == 0;
            (self.prompt_until, self.skips_left) =
                (now + REPLY_DELAY, self.skips_left.saturating_sub(1));
        }
        if self.expects_reply { self.prompt_until } else { now }
    }

    #[inline]
    pub(crate) fn on_output(&mut self, now: Time) {
        self.has_replied |= now < self.prompt_until;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(microseconds: u64) -> Time {
        Time(microseconds * 1000)
    }

    #[test]
    fn an_ack_waits_only_after_a_prompt_reply_and_only_once_in_vain() {
        let mut delay = AckDelay::default();
        assert_eq!(delay.on_input(at(100)), at(100));
        delay.on_output(at(102));
        assert_eq!(delay.on_input(at(105)), at(115));
        assert_eq!(delay.on_input(at(106)), at(115));
        assert_eq!(delay.on_input(at(150)), at(150));
        delay.on_output(at(200));
        assert_eq!(delay.on_input(at(210)), at(210));
    }

    #[test]
    fn programs_that_both_wait_for_their_ack_seldom_wait_long() {
        let (mut delay, mut waits) = (AckDelay::default(), 0);
        for now in (1..1000).map(|turn| at(100 * turn)) {
            let due = delay.on_input(now);
            delay.on_output(due + Duration::from_micros(3));
            waits += usize::from(due > now);
        }
        assert!((1..30).contains(&waits), "{waits}");
    }
}
