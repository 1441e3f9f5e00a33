//! When to acknowledge bytes whose sender may be waiting for that to complete its work.
//!
//! An ACK of its own costs a frame, and one that rides on a reply costs none. So it waits for a
//! reply only while the program has been replying at once.

use placewire_sys::Time;

use super::timing::REPLY_DELAY;

#[derive(Default)]
pub(crate) struct AckDelay {
    /// A reply to the latest input counts as prompt until then.
    prompt_until: Time,
    has_replied: bool,
    expects_reply: bool,
}

impl AckDelay {
    /// Notes input, and returns when its ACK is due.
    #[inline]
    pub(crate) fn on_input(&mut self, now: Time) -> Time {
        if self.has_replied || now >= self.prompt_until {
            self.expects_reply = std::mem::take(&mut self.has_replied);
            self.prompt_until = now + REPLY_DELAY;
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
    use super::*;

    #[test]
    fn an_ack_waits_only_after_a_prompt_reply_and_only_once_in_vain() {
        let (mut delay, at) = (AckDelay::default(), |microseconds: u64| Time(microseconds * 1000));
        assert_eq!(delay.on_input(at(100)), at(100));
        delay.on_output(at(102));
        assert_eq!(delay.on_input(at(105)), at(115));
        assert_eq!(delay.on_input(at(106)), at(115));
        assert_eq!(delay.on_input(at(120)), at(120));
        delay.on_output(at(150));
        assert_eq!(delay.on_input(at(160)), at(160));
    }
}
