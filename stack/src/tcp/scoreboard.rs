//! The segments in flight: which have arrived (RFC 2018) and which are lost (RACK, RFC 8985).

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use placewire_sys::Time;

use super::rtt::Rtt;

/// RFC 5681 §3.2.
pub(super) const DUPLICATE_THRESHOLD: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    InFlight,
    Sacked,
    Lost,
}

#[derive(Clone, Copy)]
struct Sent {
    start: u64,
    end: u64,
    at: Time,
    /// Counts transmissions, since many share one reading of the clock.
    order: u64,
    state: State,
    resent: bool,
}

/// What one ACK showed to have arrived.
#[derive(Default)]
pub(super) struct Delivery {
    pub bytes: u64,
    /// The round trip of the latest segment that was sent only once.
    pub rtt: Option<Duration>,
    /// The cumulative ACK passed a retransmitted segment that no SACK had covered.
    pub covers_resent: bool,
}

#[derive(Default)]
pub(super) struct Scoreboard {
    segments: VecDeque<Sent>,
    capacity: usize,
    in_flight: u64,
    sacked: usize,
    lost: usize,
    transmissions: u64,
    /// Segments that were found lost since this was last taken.
    pub newly_lost: usize,
    /// Nothing before this position waits to be sent again.
    resend_from: u64,
    /// The order and the round trip of the latest transmission known to have arrived.
    latest: (u64, Duration),
    furthest_delivered: u64,
    /// How many quarters of a round trip to allow for reordering. 0 until some is seen.
    reordering: u32,
}

impl Scoreboard {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// The bytes that are taken to be in the network.
    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// How many more segments may go.
    pub(super) fn room(&self) -> usize {
        self.capacity - self.segments.len()
    }

    pub(super) fn has_sacked(&self) -> bool {
        self.sacked > 0
    }

    pub(super) fn has_lost(&self) -> bool {
        self.lost > 0
    }

    /// Notes new bytes, in segments of `len`.
    #[inline]
    pub(super) fn sent(&mut self, now: Time, range: Range<u64>, len: u64) {
        let (bytes, before) = (range.end - range.start, self.transmissions);
        let count = if bytes <= len { 1 } else { bytes.div_ceil(len) };
        (self.transmissions, self.in_flight) = (before + count, self.in_flight + bytes);
        self.segments.extend((0..count).map(|index| Sent {
            start: range.start + index * len,
            end: range.end.min(range.start + (index + 1) * len),
            at: now,
            order: before + index + 1,
            state: State::InFlight,
            resent: false,
        }));
    }

    /// What is left to resend of the first lost segment.
    #[inline]
    pub(super) fn next_lost(&self) -> Option<Range<u64>> {
        if self.lost == 0 {
            return None;
        }
        let mut segments = (self.index_of(self.resend_from)..).map_while(|i| self.segments.get(i));
        let segment = segments.find(|segment| segment.state == State::Lost)?;
        Some(segment.start.max(self.resend_from)..segment.end)
    }

    /// Notes that [`Scoreboard::next_lost`] went again up to `end`. It takes several pieces once
    /// the path's MTU has shrunk.
    pub(super) fn resent(&mut self, now: Time, end: u64) {
        self.resend_from = end;
        self.transmissions += 1;
        let index = self.index_of(end - 1);
        let segment = &mut self.segments[index];
        (segment.at, segment.order, segment.resent) = (now, self.transmissions, true);
        if segment.end == end {
            self.set_state(index, State::InFlight);
        }
    }

    /// Takes in a cumulative ACK. `of_originals` says that no retransmission drew it.
    pub(super) fn acknowledge(
        &mut self,
        now: Time,
        position: u64,
        of_originals: bool,
        rtt: &Rtt,
        delivery: &mut Delivery,
    ) {
        let mut count = 0;
        // With nothing amiss they were sent in order, and the last tells all that the others could.
        if self.sacked + self.lost == 0
            && self.furthest_delivered <= self.segments.front().map_or(0, |it| it.start)
        {
            let plain =
                self.segments.iter().take_while(|it| it.end <= position && !it.resent).count();
            if plain > 1 {
                count = plain - 1;
                let bytes = self.segments[count].start - self.segments[0].start;
                (delivery.bytes, self.in_flight) = (delivery.bytes + bytes, self.in_flight - bytes);
            }
        }
        while let Some(&segment) = self.segments.get(count).filter(|it| it.end <= position) {
            if segment.state != State::Sacked {
                delivery.covers_resent |= segment.resent;
                self.deliver(now, &segment, of_originals, rtt, delivery);
            }
            self.uncount(&segment);
            count += 1;
        }
        self.segments.drain(..count);
        if let Some(&first) = self.segments.front().filter(|first| first.start < position) {
            self.segments[0].start = position;
            self.in_flight -=
                if first.state == State::InFlight { position - first.start } else { 0 };
        }
    }

    pub(super) fn sack(
        &mut self,
        now: Time,
        block: Range<u64>,
        rtt: &Rtt,
        delivery: &mut Delivery,
    ) {
        let mut index = self.segments.partition_point(|segment| segment.start < block.start);
        while let Some(&segment) = self.segments.get(index).filter(|it| it.end <= block.end) {
            if segment.state != State::Sacked {
                self.deliver(now, &segment, false, rtt, delivery);
                self.set_state(index, State::Sacked);
            }
            index += 1;
        }
    }

    /// RFC 8985 §6.2, steps 2 and 3.
    #[inline]
    fn deliver(&mut self, now: Time, sent: &Sent, original: bool, rtt: &Rtt, to: &mut Delivery) {
        let elapsed = now - sent.at;
        to.bytes += sent.end - sent.start;
        if !sent.resent && sent.end < self.furthest_delivered {
            self.reordering = self.reordering.max(1);
        }
        self.furthest_delivered = self.furthest_delivered.max(sent.end);
        let ambiguous = sent.resent && (original || elapsed < rtt.least());
        if !ambiguous && sent.order > self.latest.0 {
            self.latest = (sent.order, elapsed);
            to.rtt = (!sent.resent).then_some(elapsed);
        }
    }

    /// Marks what was sent well before a segment that has arrived, and tells when to look again
    /// (RFC 8985 §6.2, steps 4 and 5).
    pub(super) fn detect_losses(&mut self, now: Time, rtt: &Rtt, recovering: bool) -> Time {
        let certain = self.reordering == 0 && (recovering || self.sacked >= DUPLICATE_THRESHOLD);
        let allowance = (rtt.least() / 4 * self.reordering.max(1)).min(rtt.smoothed());
        let overdue_after = self.latest.1 + if certain { Duration::ZERO } else { allowance };
        let mut again = Time::NEVER;
        for index in 0..self.segments.len() {
            let segment = self.segments[index];
            if segment.order >= self.latest.0 {
                if segment.resent {
                    continue;
                }
                break;
            }
            if segment.state == State::InFlight {
                match segment.at + overdue_after {
                    due if due <= now => self.set_state(index, State::Lost),
                    due => again = again.min(due),
                }
            }
        }
        again
    }

    /// Allows for more reordering, after a loss that was none.
    pub(super) fn be_more_patient(&mut self) {
        self.reordering = (self.reordering + 1).min(64);
    }

    /// Marks the first segment, unless it has been sent again already.
    pub(super) fn lose_first(&mut self) {
        if self.segments.front().is_some_and(|first| !first.resent) {
            self.set_state(0, State::Lost);
        }
    }

    /// Marks the last segment in flight, and returns its end.
    pub(super) fn lose_last(&mut self) -> Option<u64> {
        let index =
            (0..self.segments.len()).rfind(|&i| self.segments[i].state == State::InFlight)?;
        self.set_state(index, State::Lost);
        Some(self.segments[index].end)
    }

    /// Marks all that is in flight and longer than `len`.
    pub(super) fn lose_longer_than(&mut self, len: usize) {
        self.mark_all(State::Lost, |it| {
            it.state == State::InFlight && it.end - it.start > len as u64
        });
    }

    /// Marks everything, after a timeout. SACKs stand unless the peer has plainly gone back on
    /// them (RFC 2018 §8).
    pub(super) fn lose_all(&mut self) {
        let reneged = self.segments.front().is_some_and(|first| first.state == State::Sacked);
        self.mark_all(State::Lost, |segment| reneged || segment.state != State::Sacked);
    }

    pub(super) fn lose_none(&mut self) {
        self.mark_all(State::InFlight, |segment| segment.state == State::Lost);
    }

    pub(super) fn free_unused(&mut self) {
        self.segments.shrink_to_fit();
    }

    fn index_of(&self, position: u64) -> usize {
        self.segments.partition_point(|segment| segment.end <= position)
    }

    fn mark_all(&mut self, state: State, chosen: impl Fn(&Sent) -> bool) {
        for index in 0..self.segments.len() {
            if chosen(&self.segments[index]) {
                self.set_state(index, state);
            }
        }
    }

    fn set_state(&mut self, index: usize, state: State) {
        let segment = self.segments[index];
        self.uncount(&segment);
        self.segments[index].state = state;
        match state {
            State::InFlight => self.in_flight += segment.end - segment.start,
            State::Sacked => self.sacked += 1,
            State::Lost => {
                self.lost += 1;
                self.newly_lost += 1;
                self.resend_from = self.resend_from.min(segment.start);
            }
        }
    }

    #[inline]
    fn uncount(&mut self, segment: &Sent) {
        match segment.state {
            State::InFlight => self.in_flight -= segment.end - segment.start,
            State::Sacked => self.sacked -= 1,
            State::Lost => self.lost -= 1,
        }
    }
}
