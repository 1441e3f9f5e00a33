//! The atomic operations.

/// RFC 7306 §5.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    FetchAdd { add: u64, field_tops: u64 },
    CompareSwap { compare: u64, compare_mask: u64, swap: u64, swap_mask: u64 },
}

impl Atomic {
    /// The new value of a word that holds `old`.
    pub(crate) fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { add, field_tops } => {
                (old & !field_tops).wrapping_add(add & !field_tops) ^ ((old ^ add) & field_tops)
            }
            Self::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                let equal = (old ^ compare) & compare_mask == 0;
                if equal { (old & !swap_mask) | (swap & swap_mask) } else { old }
            }
        }
    }
}
