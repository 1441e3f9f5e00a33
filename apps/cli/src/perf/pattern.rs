//! The bytes that a test sends: one pseudo-random sequence, which either end can compute.
//!
//! Each message starts at another word of it. So the source never changes, which lets any number
//! of messages be in flight, and yet a stale or misplaced byte differs from the right one.

/// At how many words a message may start. It is prime, and no count of slots is a multiple of it,
/// so no message looks like the one that had its slot before.
pub const STARTS: usize = 4093;

#[derive(Clone, Copy)]
pub struct Pattern(pub u64);

impl Pattern {
    /// The offset in the sequence at which a message starts.
    #[inline]
    pub fn start(lane: usize, message: u64) -> usize {
        ((message as usize % STARTS) * 1543 + lane * 2531) % STARTS * 8
    }

    #[inline]
    fn word(self, index: usize) -> [u8; 8] {
        let mixed = self.0.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (mixed ^ (mixed >> 32)).to_le_bytes()
    }

    #[inline]
    pub fn byte(self, offset: usize) -> u8 {
        self.word(offset / 8)[offset % 8]
    }

    /// Fills `out` with the sequence from `offset` on, which is a multiple of 8.
    pub fn fill(self, offset: usize, out: &mut [u8]) {
        let (words, rest) = out.as_chunks_mut();
        let mut index = offset / 8;
        for word in words {
            *word = self.word(index);
            index += 1;
        }
        rest.copy_from_slice(&self.word(index)[..rest.len()]);
    }
}

/// How many bytes differ.
pub fn differences(found: &[u8], expected: &[u8]) -> u64 {
    if found == expected {
        return 0;
    }
    found.iter().zip(expected).filter(|(found, expected)| found != expected).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::plan::MAX_DEPTH;
    use crate::perf::{Op, Plan};

    #[test]
    fn no_message_starts_where_the_last_in_its_slot_did() {
        for depth in 1..=MAX_DEPTH {
            let plan = Plan { depth, ..Plan::new(Op::Write, false, None, 1) };
            let slots = plan.batch() * plan.window();
            assert!(slots <= depth);
            assert_ne!(Pattern::start(3, 7), Pattern::start(3, 7 + slots as u64), "{depth}");
        }
    }

    #[test]
    fn pieces_of_the_sequence_agree() {
        let (mut whole, mut piece) = ([0; 64], [0; 13]);
        Pattern(1).fill(0, &mut whole);
        Pattern(1).fill(16, &mut piece);
        assert_eq!(piece, whole[16..29]);
        assert_eq!(Pattern(1).byte(21), whole[21]);
    }
}
