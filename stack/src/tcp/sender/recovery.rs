//! Loss recovery: ACKs, tail-loss probes (RFC 8985 §7), timeouts (RFC 6298), window probes, and
//! undoing what proves needless (RFC 3522, RFC 3708).

use std::ops::Range;

use placewire_sys::Time;

use super::Sender;
use super::episode::{Cause, Episode, Probe, Recovery, Undo};
use crate::memory::pool::Pool;
use crate::tcp::header::{MAX_BLOCKS, ahead};
use crate::tcp::rtt::back_off;
use crate::tcp::scoreboard::{DUPLICATE_THRESHOLD, Delivery};
use crate::tcp::timestamps::Timestamps;
use crate::tcp::timing::{BULK_DELAY, LONE_DELAY};

/// An acknowledgement, in positions that have been sent.
pub(in crate::tcp) struct Ack {
    pub position: u64,
    /// Those not in use are empty.
    pub blocks: [Range<u64>; MAX_BLOCKS],
    /// Bytes that the peer reports having received twice (RFC 2883).
    pub received_twice: u64,
    pub echo: Option<u32>,
    /// A duplicate ACK (RFC 5681 §2) from a peer without SACK.
    pub duplicate: bool,
    pub peer_sacks: bool,
    pub has_ecn_echo: bool,
}

/// What a timer's expiry asks of the flow, beyond sending what is planned.
#[derive(PartialEq, Eq)]
pub(in crate::tcp) enum Expiry {
    Nothing,
    Timeout,
    ProbeWindow,
    /// The owner waits for an ACK that the peer seems to delay.
    HurryAck,
}

impl Sender {
    #[inline]
    pub(super) fn in_flight(&self) -> u64 {
        // Without SACK, each duplicate ACK stands for a segment that has left the network.
        self.board.in_flight().saturating_sub((self.recovery.duplicates * self.mss) as u64)
    }

    /// True if it makes room that the owner was refused, or is one that the owner waits for.
    pub(in crate::tcp) fn on_ack(
        &mut self,
        now: Time,
        ack: &Ack,
        clock: &mut Timestamps,
        pool: &mut Pool,
    ) -> bool {
        let predates = |stamp| ack.echo.map(|echo| ahead(echo, stamp) < 0);
        let of_originals = self.recovery.undo.as_ref().and_then(|undo| predates(undo.stamp?));
        let of_originals_too = self.recovery.probe.as_ref().and_then(|probe| predates(probe.stamp));
        let advanced = ack.position > self.acknowledged;
        let mut delivery = Delivery::default();
        let mut news = advanced && self.acknowledged < self.awaited;
        if advanced {
            let original = of_originals.or(of_originals_too) == Some(true);
            self.board.acknowledge(now, ack.position, original, &self.rtt, &mut delivery);
            self.acknowledged = ack.position;
            news |= self.queue.acknowledge(ack.position, pool);
        }
        for block in ack.blocks.iter().filter(|block| !block.is_empty()) {
            self.board.sack(now, block.clone(), &self.rtt, &mut delivery);
        }
        if let Some(rtt) = delivery.rtt {
            self.rtt.sample(now, rtt);
        }
        if advanced || delivery.bytes > 0 {
            let recovery = &mut self.recovery;
            recovery.timer_start = if self.acknowledged == self.next { Time::NEVER } else { now };
            (recovery.expiries, recovery.probed, recovery.hurried) = (0, false, false);
        }
        if let Some(probe) = self.recovery.probe.take_if(|probe| probe.end <= ack.position) {
            // While Linux delays an ACK it takes the timestamp of a duplicate, so the echo can mislead.
            self.judge_probe(&probe, of_originals_too == Some(true) || ack.received_twice > 0);
        }
        self.judge_reduction(of_originals.filter(|_| delivery.covers_resent), ack.received_twice);
        self.adjust_window(now, ack, delivery.bytes);
        self.recovery.episode.take_if(|episode| episode.until <= ack.position);
        if !ack.peer_sacks {
            self.count_duplicates(ack.duplicate, advanced, delivery.bytes);
        }
        self.search.on_ack(now, ack.position, advanced);
        self.follow_search();
        self.find_losses(now, clock);
        news
    }

    #[inline]
    fn adjust_window(&mut self, now: Time, ack: &Ack, delivered: u64) {
        let cause = self.recovery.episode.map(|episode| episode.cause);
        let segments = delivered as f64 / self.mss as f64;
        self.congestion.on_delivery(segments);
        if let Some(alpha) =
            self.echoes.on_ack((ack.position, self.next), delivered, ack.has_ecn_echo)
        {
            // A mark stands, even if a loss turns out to have been none.
            if let Some(undo) = &mut self.recovery.undo {
                undo.congestion.on_mark(alpha, &self.rtt);
            }
            if !matches!(cause, Some(Cause::Congestion | Cause::Timeout)) {
                self.congestion.on_mark(alpha, &self.rtt);
            }
        }
        let was_limited = ack.position <= self.limited_until + delivered;
        if cause != Some(Cause::Congestion) && !ack.has_ecn_echo && delivered > 0 && was_limited {
            self.congestion.grow(now, segments, self.rtt.smoothed());
        }
    }

    /// NewReno (RFC 6582).
    fn count_duplicates(&mut self, duplicate: bool, advanced: bool, delivered: u64) {
        let recovery = &mut self.recovery;
        if advanced && recovery.episode.is_some() {
            let segments = delivered as usize / self.mss;
            recovery.duplicates = recovery.duplicates.saturating_sub(segments.saturating_sub(1));
            self.board.lose_first();
        } else if advanced {
            recovery.duplicates = 0;
        } else if duplicate && self.acknowledged < self.next {
            recovery.duplicates += 1;
            if recovery.duplicates == DUPLICATE_THRESHOLD {
                self.board.lose_first();
            }
        }
    }

    /// RFC 8985 §7.4: a probe that repaired a loss is a sign of congestion.
    fn judge_probe(&mut self, probe: &Probe, needless: bool) {
        if probe.lone {
            self.rtt.lone_probe_was(needless);
        }
        if !needless
            && self.recovery.episode.is_none()
            && !self.congestion.excuses(1, self.mss, &self.rtt)
        {
            self.congestion.on_loss();
        }
    }

    /// `of_original` is what the echo says of the first retransmitted segment to be acknowledged.
    fn judge_reduction(&mut self, of_original: Option<bool>, received_twice: u64) {
        let Some(undo) = &mut self.recovery.undo else { return };
        let all_twice = received_twice > 0 && received_twice == undo.resent;
        undo.resent = undo.resent.saturating_sub(received_twice);
        if of_original == Some(true) || all_twice {
            self.congestion = undo.congestion;
            if !undo.timed_out {
                self.board.be_more_patient();
            }
            self.board.lose_none();
            (self.recovery.episode, self.recovery.undo) = (None, None);
        } else if of_original.is_some() {
            undo.stamp = None;
        }
    }

    fn find_losses(&mut self, now: Time, clock: &mut Timestamps) {
        let recovering = self.recovery.episode.is_some();
        self.recovery.reordering_over = if recovering || self.board.has_sacked() {
            self.board.detect_losses(now, &self.rtt, recovering)
        } else {
            Time::NEVER
        };
        let lost = std::mem::take(&mut self.board.newly_lost);
        let until = match self.recovery.episode {
            // A probe is marked as lost until it goes, and proves nothing.
            None if self.board.has_lost() && !self.recovery.urgent => {
                self.begin_repair(now, clock);
                self.next
            }
            Some(Episode { until, cause: Cause::Damage }) if lost > 0 => until,
            _ => return,
        };
        self.recovery.episode = Some(if self.congestion.excuses(lost, self.mss, &self.rtt) {
            Episode { until, cause: Cause::Damage }
        } else {
            self.congestion.on_loss();
            Episode { until: self.next, cause: Cause::Congestion }
        });
    }

    fn begin_repair(&mut self, now: Time, clock: &mut Timestamps) {
        let (congestion, stamp) = (self.congestion, Some(clock.tick(now)));
        self.recovery.undo = Some(Undo { congestion, stamp, resent: 0, timed_out: false });
        (self.recovery.urgent, self.recovery.probe) = (true, None);
    }

    /// Whether so little is in flight that the peer may delay its ACK (RFC 9293 §3.8.6.3).
    fn is_lone(&self) -> bool {
        self.next - self.acknowledged < 2 * self.mss as u64
    }

    fn may_probe(&self) -> bool {
        self.acknowledged < self.next && !self.recovery.probed && self.recovery.expiries == 0
    }

    /// Starts the timer for bytes that wait on the peer's window, if nothing else will draw an ACK.
    #[inline]
    pub(in crate::tcp) fn watch_window(&mut self, now: Time) {
        if self.recovery.timer_start == Time::NEVER && !self.is_drained() {
            self.recovery.timer_start = now;
        }
    }

    #[inline(always)]
    fn timer(&self) -> Time {
        let Recovery { timer_start, expiries, max_wait, .. } = self.recovery;
        if timer_start == Time::NEVER {
            return Time::NEVER;
        }
        let lone = self.acknowledged < self.next && self.is_lone();
        let ack_delay = if lone { LONE_DELAY + self.rtt.ack_delay() } else { BULK_DELAY };
        let wait = if self.may_probe() {
            self.rtt.smoothed() * 2
        } else {
            back_off(self.rtt.timeout(), expiries, max_wait)
        };
        timer_start + wait + ack_delay
    }

    pub(in crate::tcp) fn expect_prompt_acks(&mut self) {
        self.recovery.peer_is_prompt = true;
    }

    /// When to ask for an awaited ACK. With the round trip that this takes, the wait stays within
    /// three. Only the last bytes can be left waiting: more would draw the ACK by themselves.
    #[inline]
    fn hurry_at(&self) -> Time {
        let is_awaited = self.acknowledged < self.awaited && self.awaited <= self.next;
        if !is_awaited || self.recovery.hurried || !self.is_lone() {
            return Time::NEVER;
        }
        if self.recovery.peer_is_prompt {
            return self.recovery.timer_start + 2 * self.rtt.timeout();
        }
        let rtt = self.rtt.least();
        self.recovery.timer_start + rtt + (rtt / 4).max(BULK_DELAY)
    }

    #[inline]
    pub(in crate::tcp) fn deadline(&self) -> Time {
        self.timer()
            .min(self.recovery.reordering_over)
            .min(self.hurry_at())
            .min(self.pacer.resume_at)
    }

    pub(in crate::tcp) fn on_timer(&mut self, now: Time, clock: &mut Timestamps) -> Expiry {
        if self.pacer.resume_at <= now {
            self.pacer.resume_at = Time::NEVER;
        }
        if self.recovery.reordering_over <= now {
            self.find_losses(now, clock);
        }
        let hurries = self.hurry_at() <= now;
        self.recovery.hurried |= hurries;
        if self.timer() > now {
            return if hurries { Expiry::HurryAck } else { Expiry::Nothing };
        }
        self.recovery.timer_start = now;
        if self.may_probe() {
            self.probe_tail(now, clock);
            return Expiry::Nothing;
        }
        self.recovery.expiries = self.recovery.expiries.saturating_add(1);
        self.recovery.urgent = true;
        if self.acknowledged == self.next {
            return if self.next_new().is_some() { Expiry::Nothing } else { Expiry::ProbeWindow };
        }
        self.time_out(now, clock);
        Expiry::Timeout
    }

    fn probe_tail(&mut self, now: Time, clock: &mut Timestamps) {
        (self.recovery.probed, self.recovery.urgent) = (true, true);
        if !self.board.has_lost()
            && let Some(end) = self.board.lose_last()
        {
            self.recovery.probe = Some(Probe { end, stamp: clock.tick(now), lone: self.is_lone() });
        }
    }

    fn time_out(&mut self, now: Time, clock: &mut Timestamps) {
        if self.recovery.episode.is_none() {
            // The probe's verdict is still wanted: it tells of the peer's delayed ACKs.
            let probe = self.recovery.probe.take();
            self.begin_repair(now, clock);
            self.recovery.probe = probe;
        }
        if self.recovery.episode.is_none_or(|episode| episode.cause == Cause::Damage) {
            self.congestion.on_loss();
        }
        if let Some(undo) = &mut self.recovery.undo {
            undo.timed_out = true;
        }
        self.congestion.collapse();
        self.board.lose_all();
        self.recovery.episode = Some(Episode { until: self.next, cause: Cause::Timeout });
        self.recovery.duplicates = 0;
        if let Some(lost) = self.board.next_lost().filter(|lost| lost.end <= self.edge) {
            self.search.on_timeout((lost.end - lost.start) as usize);
            self.follow_search();
        }
    }

    /// Ends the back-off, once a path that was down is back.
    pub(in crate::tcp) fn retry_soon(&mut self) {
        self.recovery.expiries = self.recovery.expiries.min(1);
    }
}
