//! When to acknowledge, and with which window and SACK blocks.
//!
//! Frames are the cost, so an ACK waits for a reply to ride on, or for more to acknowledge.

use placewire_sys::Time;

use super::ack_delay::AckDelay;
use super::header::{Block, Blocks, MAX_BLOCKS, ahead};
use super::timing::{BULK_DELAY, CHALLENGE_INTERVAL, LONE_DELAY};

/// So many full segments are acknowledged without waiting.
const STRETCH: usize = 16;
/// And so many bytes, which the unscaled window of a SYN always lets through.
const MAX_STRETCH: usize = 48 * 1024;

pub(super) struct Acks {
    shift: u8,
    max_window: usize,
    /// The acknowledgement and the end of the window that were last sent.
    sent: u32,
    edge: u32,
    due: Time,
    /// The deadline has passed, and any segment will do to carry the ACK.
    overdue: bool,
    /// A pushed segment has set the deadline. Its sender may be waiting to complete its work.
    pushed: bool,
    pub delay: AckDelay,
    /// The longest payload seen, which stands for the peer's segment size.
    full_segment: usize,
    /// Blocks behind a gap, the newest first.
    blocks: Blocks,
    /// How many of them the peer has not been told of.
    unreported: usize,
    received_twice: Option<Block>,
    /// An ACK has to go on its own: one on a data segment carries no blocks, and counts as no
    /// duplicate.
    bare_wanted: bool,
    next_challenge: Time,
}

impl Acks {
    pub(super) fn new(expected: u32, capacity: usize, shift: u8, mss: usize) -> Self {
        let max_window = capacity.min(usize::from(u16::MAX) << shift);
        Self {
            shift,
            max_window,
            sent: expected,
            // A SYN's window is smaller, but the first ACK mends that without a frame of its own.
            edge: expected.wrapping_add(max_window as u32),
            due: Time::NEVER,
            overdue: false,
            pushed: false,
            delay: AckDelay::default(),
            // A peer's segments may be smaller than ours, but hardly smaller than this.
            full_segment: mss.min(1024),
            blocks: Blocks::default(),
            unreported: 0,
            received_twice: None,
            bare_wanted: false,
            next_challenge: Time(0),
        }
    }

    pub(super) fn last_sent(&self) -> u32 {
        self.sent
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.due
    }

    #[inline]
    pub(super) fn is_due(&self, now: Time) -> bool {
        self.bare_wanted || self.overdue || self.due <= now
    }

    /// Turns a deadline that has come into a standing wish, so that it fires once.
    pub(super) fn on_timer(&mut self, now: Time) {
        if self.due <= now {
            (self.due, self.overdue) = (Time::NEVER, true);
        }
    }

    pub(super) fn want_now(&mut self) {
        self.bare_wanted = true;
    }

    pub(super) fn challenge(&mut self, now: Time) {
        if now >= self.next_challenge {
            self.next_challenge = now + CHALLENGE_INTERVAL;
            self.bare_wanted = true;
        }
    }

    /// Notes `len` bytes that came in order, with no gap behind them.
    #[inline]
    pub(super) fn in_order(
        &mut self,
        now: Time,
        expected: u32,
        len: usize,
        push: bool,
        mss: usize,
    ) {
        // A kernel peer may hand over many segments as one.
        self.full_segment = self.full_segment.max(len.min(mss));
        let waiting = expected.wrapping_sub(self.sent) as usize;
        self.due =
            if waiting >= (STRETCH * self.full_segment).min(self.max_window / 4).min(MAX_STRETCH) {
                now
            } else if push {
                self.pushed = true;
                self.due.min(self.delay.on_input(now))
            } else if self.pushed || waiting < 2 * self.full_segment {
                self.due.min(now + LONE_DELAY)
            } else {
                now + BULK_DELAY
            };
    }

    #[inline]
    pub(super) fn has_unreported_blocks(&self) -> bool {
        self.unreported > 0 || self.received_twice.is_some()
    }

    /// Whether another segment could push out something that the peer has not been told of.
    pub(super) fn is_crowded(&self) -> bool {
        self.unreported >= MAX_BLOCKS || self.received_twice.is_some()
    }

    /// Notes a segment, and the block behind a gap that holds it (RFC 2018 §4).
    pub(super) fn out_of_order(&mut self, segment: Block, block: Block) {
        if self.blocks.as_slice().iter().any(|old| old.contains(&segment)) {
            self.received_twice = Some(segment);
        }
        let mut blocks = Blocks::default();
        blocks.push(block);
        let mut unreported = 1;
        for (index, old) in self.blocks.as_slice().iter().enumerate() {
            if ahead(old.start, block.end) > 0 || ahead(block.start, old.end) > 0 {
                blocks.push(*old);
                unreported += usize::from(index < self.unreported);
            }
        }
        (self.blocks, self.unreported) = (blocks, unreported);
    }

    /// RFC 2883 §4.
    pub(super) fn received_twice(&mut self, block: Block) {
        self.received_twice = Some(block);
    }

    /// The blocks for an ACK without payload, which is about to go.
    pub(super) fn take_blocks(&mut self, expected: u32) -> Blocks {
        let (mut open, mut report) = (Blocks::default(), Blocks::default());
        self.received_twice.take().into_iter().for_each(|block| report.push(block));
        for block in self.blocks.as_slice().iter().filter(|it| ahead(it.start, expected) > 0) {
            open.push(*block);
            report.push(*block);
        }
        (self.blocks, self.unreported, self.bare_wanted) = (open, 0, false);
        report
    }

    /// The field that tells of `window` bytes.
    #[inline]
    pub(super) fn offered(&self, window: usize) -> u16 {
        u16::try_from(window >> self.shift).unwrap_or(u16::MAX)
    }

    /// Notes an outgoing acknowledgement, and returns its window field.
    #[inline]
    pub(super) fn advertise(&mut self, expected: u32, window: usize) -> u16 {
        let window = self.offered(window);
        self.edge = expected.wrapping_add(u32::from(window) << self.shift);
        (self.sent, self.due, self.overdue, self.pushed) = (expected, Time::NEVER, false, false);
        window
    }

    /// Whether the peer has less than half the largest window left.
    #[inline]
    pub(super) fn window_is_low(&self, expected: u32) -> bool {
        ahead(self.edge, expected) < (self.max_window / 2) as i64
    }

    /// Asks for a window update if it is worth a frame (RFC 9293 §3.8.6.2.2).
    pub(super) fn window_is(&mut self, expected: u32, window: usize) {
        let edge = expected.wrapping_add(u32::from(self.offered(window)) << self.shift);
        self.bare_wanted |= ahead(edge, self.edge) >= self.full_segment as i64;
    }
}
