//! What to send next: the windows, and the size of a segment.

mod episode;
mod recovery;

use std::ops::Range;
use std::time::Duration;

use placewire_sys::Time;

use self::episode::Recovery;
pub(super) use self::recovery::{Ack, Expiry};
use super::congestion::{Congestion, INITIAL_WINDOW};
use super::ecn::Echoes;
use super::mtu_search::MtuSearch;
use super::pacer::Pacer;
use super::rtt::Rtt;
use super::scoreboard::Scoreboard;
use super::send_queue::SendQueue;
use crate::stream::LentRecords;

/// A run of segments that may go. The FIN takes the position after the last byte, and travels alone.
pub(super) struct Plan {
    pub range: Range<u64>,
    /// The length of each segment. The last may be shorter.
    pub segment: u64,
    pub resend: bool,
    pub fin: bool,
    /// For the last segment.
    pub push: bool,
    /// The window was reduced for a mark. Such a run has one segment.
    pub cwr: bool,
}

pub(super) struct Sender {
    pub queue: SendQueue,
    board: Scoreboard,
    pub congestion: Congestion,
    echoes: Echoes,
    pacer: Pacer,
    rtt: Rtt,
    recovery: Recovery,
    search: MtuSearch,
    mss: usize,
    acknowledged: u64,
    next: u64,
    /// The end of the peer's window.
    edge: u64,
    largest_window: u64,
    closing: bool,
    /// Where the last unsent segment will start.
    last_segment: u64,
    pushed: u64,
    /// ACKs up to here are of a flight that filled the congestion window, and may grow it.
    limited_until: u64,
    /// The owner waits for the ACK of this position.
    awaited: u64,
    /// The peer need not hurry with any other ACK.
    pub pushes_only_awaited: bool,
}

impl Sender {
    /// `max_wait` bounds the back-off of every timer.
    pub(super) fn new(capacity: usize, mss: usize, max_wait: Duration) -> Self {
        Self {
            queue: SendQueue::new(capacity),
            board: Scoreboard::new(capacity / 256),
            congestion: Congestion::new(),
            echoes: Echoes::new(),
            pacer: Pacer::new(),
            rtt: Rtt::default(),
            recovery: Recovery::new(max_wait),
            search: MtuSearch::new(mss),
            mss,
            acknowledged: 0,
            next: 0,
            edge: 0,
            largest_window: 0,
            closing: false,
            last_segment: 0,
            pushed: 0,
            limited_until: 0,
            awaited: 0,
            pushes_only_awaited: false,
        }
    }

    pub(super) fn open(&mut self, now: Time, window: u64, rtt: Option<Duration>) {
        self.set_window(0, window);
        if let Some(rtt) = rtt {
            self.rtt.sample(now, rtt);
        }
    }

    pub(super) fn mss(&self) -> usize {
        self.mss
    }

    pub(super) fn set_path_mss(&mut self, mss: usize) {
        self.search.set_ceiling(mss);
        self.follow_search();
    }

    /// Segments in flight that no longer fit go again at once, as no sign of congestion.
    #[inline]
    fn follow_search(&mut self) {
        let mss = self.search.mss();
        if mss < self.mss && self.acknowledged < self.next {
            self.board.lose_longer_than(mss);
            self.recovery.excuse_losses(self.next);
        }
        self.mss = mss;
    }

    pub(super) fn set_window(&mut self, from: u64, window: u64) {
        self.edge = from + window;
        self.largest_window = self.largest_window.max(window);
    }

    pub(super) fn largest_window(&self) -> u64 {
        self.largest_window
    }

    pub(super) fn edge(&self) -> u64 {
        self.edge
    }

    pub(super) fn unacknowledged(&self) -> Range<u64> {
        self.acknowledged..self.next
    }

    /// The position for a segment without payload: the highest sent that the peer will accept. A
    /// scaled window may seem to draw back by less than its `unit` (RFC 7323 §2.4).
    pub(super) fn bare_position(&self, unit: u64) -> u64 {
        if self.next <= self.edge + unit { self.next } else { self.edge.max(self.acknowledged) }
    }

    #[inline]
    pub(super) fn request_ack(&mut self) -> u64 {
        self.awaited = self.queue.end();
        self.awaited
    }

    pub(super) fn close(&mut self) {
        self.closing = true;
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing
    }

    /// The position after all that is queued, the FIN included.
    fn end(&self) -> u64 {
        self.queue.end() + u64::from(self.closing)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.acknowledged == self.end()
    }

    #[inline]
    pub(super) fn commit(&mut self, len: usize) {
        if len > self.segment_room() || self.segment_room() == self.mss {
            self.last_segment = self.queue.end();
        }
        self.queue.commit(len);
    }

    #[inline]
    pub(super) fn borrow(&mut self, records: LentRecords) {
        self.queue.borrow(records);
        self.last_segment = self.queue.end();
    }

    #[inline]
    pub(super) fn segment_room(&self) -> usize {
        let filled = self.queue.end().saturating_sub(self.last_segment.max(self.next)) as usize;
        if filled < self.mss { self.mss - filled } else { self.mss - filled % self.mss }
    }

    /// The run has at most `most` bytes, unless its first segment has more.
    #[inline]
    pub(super) fn plan(&mut self, now: Time, most: usize) -> Option<Plan> {
        let lost = self.board.next_lost();
        let resend = lost.is_some();
        let mut range = match lost {
            Some(lost) if lost.end - lost.start <= self.mss as u64 => lost,
            Some(lost) => lost.start..self.queue.cut(lost.start, self.mss),
            None => self.next_new()?,
        };
        let window = self.congestion.window(self.mss);
        let (segment, room) = (range.end - range.start, window.saturating_sub(self.in_flight()));
        if segment > room && !(resend && self.recovery.is_urgent()) {
            self.limited_until = self.next;
            return None;
        }
        let (allowance, cwr) = (self.pace(now, window)?, self.echoes.owes_cwr && !resend);
        if !resend && !cwr && range.end < self.queue.end() && segment <= self.mss as u64 {
            let room = room.min(allowance).min(most as u64).min(self.board.room() as u64 * segment);
            let limit = (range.start + room).min(self.edge).min(self.queue.run_limit(range.start));
            range.end = self.run_end(range.end, segment, limit);
        }
        let in_flight = self.in_flight() + (range.end - range.start);
        // PSH asks for a prompt ACK. While more waits, a few in each window are enough.
        let emptied = range.end == self.queue.end();
        let ends = emptied && (!self.pushes_only_awaited || self.awaited > range.start || resend);
        let stalls = ends || in_flight + self.mss as u64 > window;
        let overdue = range.end.saturating_sub(self.pushed) >= in_flight / 4;
        let push = (ends && !self.queue.is_backlogged()) || (stalls && overdue);
        Some(Plan { fin: range.end > self.queue.end(), range, segment, resend, push, cwr })
    }

    /// How much pacing lets go now. Any path has to take an initial window at once.
    #[inline]
    fn pace(&mut self, now: Time, window: u64) -> Option<u64> {
        let in_flight = self.in_flight();
        let bytes = self.congestion.pacing_gain() * window as f64;
        let is_exempt =
            self.recovery.is_urgent() || in_flight < INITIAL_WINDOW as u64 * self.mss as u64;
        let allowance = self.pacer.allowance(now, (bytes, self.rtt.least()), is_exempt);
        if allowance.is_none() && 2 * in_flight >= window {
            self.limited_until = self.next;
        }
        allowance.map(|bytes| bytes.max(INITIAL_WINDOW as u64 * self.mss as u64))
    }

    /// How far the segments from `end` on are of one length, bar the last, and lie before `limit`.
    #[inline]
    fn run_end(&self, mut end: u64, segment: u64, limit: u64) -> u64 {
        if self.queue.lent_at(end - 1).is_some_and(|(records, at)| {
            records.record_len() as u64 == segment && (at as u64 + 1).is_multiple_of(segment)
        }) {
            // Each fills a segment, and the limit lies within them.
            return end + limit.saturating_sub(end) / segment * segment;
        }
        loop {
            if segment == self.mss as u64 {
                // Within a long record, no cut but the last two needs a look.
                let within = self.queue.record_end_after(end).min(limit).saturating_sub(end);
                end += if within > 2 * segment { (within / segment - 2) * segment } else { 0 };
            }
            let next = self.queue.cut(end, self.mss);
            if next > limit || next - end > segment {
                return end;
            }
            if next - end < segment {
                return next;
            }
            end = next;
        }
    }

    #[inline]
    fn next_new(&self) -> Option<Range<u64>> {
        if self.next >= self.end() || self.board.room() == 0 {
            return None;
        }
        if self.next == self.queue.end() {
            return Some(self.next..self.next + 1);
        }
        if let Some(probe) = self.search.probe_size().and_then(|size| self.probe_of(size)) {
            return Some(probe);
        }
        let most = self.mss.min((self.queue.run_limit(self.next) - self.next) as usize);
        let mut end = self.queue.cut(self.next, most);
        if end > self.edge {
            // Silly window avoidance (RFC 9293 §3.8.6.2.1).
            let usable = self.edge.saturating_sub(self.next);
            if usable < self.largest_window / 2 && !self.recovery.is_urgent() {
                return None;
            }
            end = self.queue.cut(self.next, usable as usize);
        }
        (end > self.next).then_some(self.next..end)
    }

    /// New bytes to try a larger size with, if there are enough and nothing is amiss (RFC 4821 §7.4).
    #[cold]
    fn probe_of(&self, size: usize) -> Option<Range<u64>> {
        let end = self.next + size as u64;
        let has_room = end <= self.queue.run_limit(self.next).min(self.edge)
            && (size + self.mss) as u64 <= self.congestion.window(self.mss);
        (has_room && self.recovery.is_calm())
            .then(|| self.next..self.queue.cut_near(self.next, end))
    }

    /// Notes that the plan's segments have gone, up to `end`.
    #[inline]
    pub(super) fn sent(&mut self, now: Time, plan: &Plan, end: u64) {
        let (start, is_first) = (plan.range.start, self.acknowledged == self.next);
        self.search.sent(now, &(start..end.min(start + plan.segment)), plan.resend);
        self.recovery.sent(now, if plan.resend { end - start } else { 0 }, is_first);
        self.pacer.sent(now, end - start);
        if plan.resend {
            return self.board.resent(now, end);
        }
        self.echoes.owes_cwr &= !plan.cwr;
        self.board.sent(now, start..end, plan.segment);
        self.next = end;
        self.pushed = if plan.push && end == plan.range.end { end } else { self.pushed };
    }

    pub(super) fn has_sent_fin(&self) -> bool {
        self.next > self.queue.end()
    }

    /// Frees what an idle flow does not need, and forgets a congestion window that is out of date.
    pub(super) fn on_idle(&mut self, idle: Duration) {
        self.queue.free_if_empty();
        self.board.free_unused();
        if self.is_drained() && idle > self.rtt.timeout() {
            self.congestion.restart_after_idle();
        }
    }
}
