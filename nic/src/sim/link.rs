//! One direction of a cable, and what can go wrong on it.

use std::mem;
use std::time::Duration;

use placewire_sys::Time;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::RngCore;

/// Chances are for each frame, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The rate, counted over whole frames without preamble, gap or check sequence.
    pub bits_per_second: u64,
    /// The time from one end to the other.
    pub delay: Duration,
    /// How many bytes may wait for a downlink. A frame that finds it full is dropped.
    pub queue: usize,
    /// A frame that finds more than this in that queue is marked, if it is ECN-capable.
    pub marks_above: usize,
    /// The largest IP packet. A larger one draws an ICMP error, as from a router.
    pub mtu: usize,
    /// The chance that a loss begins.
    pub loss: f64,
    /// A loss takes from one frame to this many in a row.
    pub burst: u32,
    /// The chance of being held up, by as much as `jitter`, while later frames pass.
    pub reordering: f64,
    /// See `reordering`.
    pub jitter: Duration,
    /// The chance of arriving twice.
    pub duplication: f64,
    /// The chance of one flipped bit. No frame gets a second, which could hide the first from the
    /// Internet checksum.
    pub corruption: f64,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            bits_per_second: 25_000_000_000,
            delay: Duration::from_nanos(12_500),
            queue: 4 << 20,
            marks_above: usize::MAX,
            mtu: usize::MAX,
            loss: 0.0,
            burst: 1,
            reordering: 0.0,
            jitter: Duration::from_micros(50),
            duplication: 0.0,
            corruption: 0.0,
        }
    }
}

impl Link {
    fn time_for(&self, bytes: usize) -> Duration {
        let nanos = (bytes as u64).saturating_mul(8_000_000_000).div_ceil(self.bits_per_second);
        Duration::from_nanos(nanos)
    }
}

/// What a link remembers.
#[derive(Default)]
pub(super) struct Wire {
    pub busy_until: Time,
    burst_left: u32,
}

impl Wire {
    pub(super) fn has_room(&self, link: &Link, now: Time, len: usize) -> bool {
        self.busy_until <= now
            || self.busy_until - now + link.time_for(len) <= link.time_for(link.queue)
    }

    pub(super) fn is_congested(&self, link: &Link, now: Time) -> bool {
        link.marks_above < link.queue && self.busy_until - now > link.time_for(link.marks_above)
    }

    /// Sends `frame`, and tells when it and any copy arrive.
    #[inline(always)]
    pub(super) fn carry(
        &mut self,
        link: &Link,
        now: Time,
        frame: &mut [u8],
        corrupt: &mut bool,
        random: &mut ChaCha8Rng,
    ) -> [Option<Time>; 2] {
        self.busy_until = self.busy_until.max(now) + link.time_for(frame.len());
        if self.burst_left == 0 && happens(link.loss, random) {
            self.burst_left = 1 + random.next_u32() % link.burst.max(1);
        }
        if self.burst_left > 0 {
            self.burst_left -= 1;
            return [None; 2];
        }
        if happens(link.corruption, random) && !frame.is_empty() {
            let bit = random.next_u32() as usize % (frame.len() * 8);
            frame[bit / 8] ^= u8::from(!mem::replace(corrupt, true)) << (bit % 8);
        }
        let arrival = |random: &mut ChaCha8Rng| match self.busy_until + link.delay {
            at if happens(link.reordering, random) => at + link.jitter.mul_f64(fraction(random)),
            at => at,
        };
        [Some(arrival(random)), happens(link.duplication, random).then(|| arrival(random))]
    }
}

fn fraction(random: &mut ChaCha8Rng) -> f64 {
    f64::from(random.next_u32()) / (f64::from(u32::MAX) + 1.0)
}

fn happens(chance: f64, random: &mut ChaCha8Rng) -> bool {
    chance > 0.0 && fraction(random) < chance
}
