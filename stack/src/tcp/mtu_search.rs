//! Finding the segment size of a path that drops large packets and says nothing (RFC 4821).
//!
//! Sizes are those of a segment's payload.

use std::ops::Range;

use placewire_sys::Time;

use super::timing::PATH_MTU_LIFETIME;

/// So many timeouts in a row, each with an answer to a small segment, show a black hole (§7.7).
const STRIKES: u8 = 2;
/// The first size to fall back to, which nearly all paths carry (§7.2), and the last.
const BASE: usize = 1024;
const FLOOR: usize = 128;
/// The search ends this near to the truth.
const PRECISION: usize = 32;

pub(super) struct MtuSearch {
    /// What the routes, the peer and ICMP allow.
    ceiling: usize,
    /// The largest size that has passed since the black hole showed.
    passed: usize,
    /// The smallest that was lost as a probe, and until when that holds.
    lost: Option<(usize, Time)>,
    probe: Option<Range<u64>>,
    has_answer: bool,
    strikes: u8,
}

impl MtuSearch {
    pub(super) fn new(ceiling: usize) -> Self {
        Self { ceiling, passed: usize::MAX, lost: None, probe: None, has_answer: false, strikes: 0 }
    }

    pub(super) fn set_ceiling(&mut self, ceiling: usize) {
        self.ceiling = ceiling;
    }

    #[inline]
    pub(super) fn mss(&self) -> usize {
        self.ceiling.min(self.passed)
    }

    /// The size to try next. The ceiling comes first, since the black hole may have been chance.
    #[inline]
    pub(super) fn probe_size(&self) -> Option<usize> {
        if self.passed >= self.ceiling || self.probe.is_some() {
            return None;
        }
        let Some((lost, _)) = self.lost else { return Some(self.ceiling) };
        let gap = lost.min(self.ceiling + 1).saturating_sub(self.passed);
        (gap > PRECISION).then_some(self.passed + gap / 2)
    }

    #[inline]
    pub(super) fn sent(&mut self, now: Time, range: &Range<u64>, is_resent: bool) {
        if !is_resent && range.end - range.start > self.mss() as u64 {
            self.probe = Some(range.clone());
        } else if is_resent
            && let Some(probe) = self.probe.take_if(|probe| probe.contains(&range.start))
        {
            self.lost = Some(((probe.end - probe.start) as usize, now + PATH_MTU_LIFETIME));
        }
    }

    #[inline]
    pub(super) fn on_ack(&mut self, now: Time, position: u64, advanced: bool) {
        self.has_answer = !advanced;
        if advanced {
            self.strikes = 0;
            self.lost.take_if(|(_, until)| *until <= now);
            if let Some(probe) = self.probe.take_if(|probe| probe.end <= position) {
                self.passed = (probe.end - probe.start) as usize;
            }
        }
    }

    /// Notes the timeout of a segment of `len` bytes that the peer had room for.
    pub(super) fn on_timeout(&mut self, len: usize) {
        let is_strike = std::mem::take(&mut self.has_answer) && len > FLOOR;
        self.strikes += u8::from(is_strike);
        if self.strikes == STRIKES {
            self.passed = (len.min(self.mss()) / 2).clamp(FLOOR, BASE);
            (self.strikes, self.lost, self.probe) = (0, None, None);
        }
    }
}
