//! What operations do to memory, one after another, with no network in between.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    FetchAdd { add: u64, mask: Option<u64> },
    CompareSwap { compare: u64, swap: u64, masks: Option<(u64, u64)> },
}

impl Atomic {
    /// Bit by bit, as RFC 7306 §5.1 defines it.
    fn apply(self, old: u64) -> u64 {
        let bit = |word: u64, index: u32| word >> index & 1;
        match self {
            Self::FetchAdd { add, mask: None } => old.wrapping_add(add),
            Self::FetchAdd { add, mask: Some(mask) } => {
                let (mut new, mut carry) = (0, 0);
                for index in 0..64 {
                    let sum = bit(old, index) + bit(add, index) + carry;
                    new |= (sum & 1) << index;
                    carry = if bit(mask, index) == 1 { 0 } else { sum >> 1 };
                }
                new
            }
            Self::CompareSwap { compare, swap, masks } => {
                let (compared, swapped) = masks.unwrap_or((!0, !0));
                let differs = |i| bit(compared, i) == 1 && bit(old, i) != bit(compare, i);
                let source = |i| if bit(swapped, i) == 1 { swap } else { old };
                if (0..64).any(differs) {
                    old
                } else {
                    (0..64).map(|i| bit(source(i), i) << i).sum()
                }
            }
        }
    }
}

/// A region, as it is before a program and after the operations so far.
pub struct Memory {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    /// The ranges that Reads and atomics since the last fence may still be using.
    unsettled: Vec<Range<usize>>,
}

impl Memory {
    pub fn new(bytes: &[u8]) -> Self {
        Self { before: bytes.to_vec(), after: bytes.to_vec(), unsettled: Vec::new() }
    }

    /// Returns where the bytes start.
    pub fn append(&mut self, bytes: &[u8]) -> usize {
        self.before.extend_from_slice(bytes);
        self.after.extend_from_slice(bytes);
        self.after.len() - bytes.len()
    }

    pub fn write(&mut self, start: usize, bytes: &[u8]) {
        self.after[start..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn word(&self, start: usize) -> u64 {
        u64::from_ne_bytes(*self.after[start..].first_chunk().unwrap())
    }

    /// Returns the old value.
    pub fn run(&mut self, start: usize, atomic: Atomic) -> u64 {
        let old = self.word(start);
        self.write(start, &atomic.apply(old).to_ne_bytes());
        old
    }

    pub fn unsettle(&mut self, range: Range<usize>) {
        self.unsettled.push(range);
    }

    /// Whether a Write or Send that uses `range` has to be fenced, since it could overtake an
    /// earlier Read or atomic (RFC 5040 §5.5, RFC 7306 §7).
    pub fn needs_fence(&self, range: &Range<usize>) -> bool {
        self.unsettled.iter().any(|other| overlap(other, range))
    }

    pub fn fence(&mut self) {
        self.unsettled.clear();
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[track_caller]
pub fn assert_bytes(found: &[u8], expected: &[u8], what: &str) {
    assert_eq!(found.len(), expected.len(), "wrong length of {what}");
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!("wrong byte {at} of {} in {what}", found.len());
    }
}

#[track_caller]
pub fn assert_region(region: &placewire::MemoryRegion, start: usize, expected: &[u8], what: &str) {
    let mut found = vec![0; expected.len()];
    region.read_at(start, &mut found);
    assert_bytes(&found, expected, what);
}
