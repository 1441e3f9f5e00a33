//! Which bytes of a message have been placed, when segments may come in any order or twice.

use std::ops::Range;

/// How many runs behind a gap are remembered. Senders go in order, and so need none.
const MAX_RUNS: usize = 64;

/// A message with a hole must not be delivered: the program would take the buffer's old bytes,
/// perhaps another peer's, for part of it.
#[derive(Default)]
pub(crate) struct Coverage {
    prefix: usize,
    /// Apart from the prefix and from each other.
    runs: Vec<Range<usize>>,
}

impl Coverage {
    /// How many bytes from the start on have all been placed.
    #[inline]
    pub(crate) fn prefix(&self) -> usize {
        self.prefix
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.prefix == 0 && self.runs.is_empty()
    }

    #[inline]
    pub(crate) fn add(&mut self, mut placed: Range<usize>) {
        if placed.is_empty() {
            return;
        }
        self.runs.retain(|run| {
            let apart = run.end < placed.start || placed.end < run.start;
            if !apart {
                placed = placed.start.min(run.start)..placed.end.max(run.end);
            }
            apart
        });
        if placed.start <= self.prefix {
            self.prefix = self.prefix.max(placed.end);
        } else if self.runs.len() < MAX_RUNS {
            self.runs.push(placed);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.prefix = 0;
        self.runs.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_prefix_ends_at_the_first_byte_never_placed(
            segments in prop::collection::vec((0..60usize, 0..12usize), 0..40),
        ) {
            let (mut coverage, mut placed) = (Coverage::default(), [false; 80]);
            for (start, len) in segments {
                coverage.add(start..start + len);
                placed[start..start + len].fill(true);
                prop_assert_eq!(Some(coverage.prefix()), placed.iter().position(|&byte| !byte));
            }
        }
    }
}
