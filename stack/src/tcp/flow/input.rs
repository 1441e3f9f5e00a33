//! A segment arrives (RFC 9293 §3.10.7), with the checks of RFC 5961 and RFC 7323.

use std::array;

use placewire_nic::Unreachable;
use placewire_sys::Time;

use super::Flow;
use crate::stream::StreamError;
use crate::tcp::context::Context;
use crate::tcp::frame::{IcmpError, Segment};
use crate::tcp::handshake::{Negotiated, window_scale};
use crate::tcp::header::{ACK, Block, ECE, FIN, Header, PSH, RST, SYN, ahead};
use crate::tcp::receiver::Payload;
use crate::tcp::sender::Ack;

impl Flow {
    /// True if the same header with the bytes that follow would need only [`Flow::take_payload`].
    #[inline]
    pub(in crate::tcp) fn on_segment(
        &mut self,
        now: Time,
        segment: &Segment,
        payload: Payload<'_>,
        context: &mut Context,
    ) -> bool {
        let (header, len) = (&segment.header, segment.payload.len());
        if self.opening.is_some() {
            self.on_syn_reply(now, segment, context);
            return false;
        }
        let is_acceptable = self.is_acceptable(now, header, len, context);
        if is_acceptable {
            if self.has_ecn && len > 0 && segment.is_marked != (self.ecn_echo != 0) {
                self.turn_ecn_echo(now, context);
            }
            self.take_segment(now, header, payload, context);
        }
        if self.is_released() {
            self.tend_released(now);
            return false;
        }
        is_acceptable
            && len > 0
            && !header.has(FIN)
            && !self.receiver.has_fin()
            && self.receiver.expected() == header.seq.wrapping_add(len as u32)
    }

    #[inline]
    fn take_segment(
        &mut self,
        now: Time,
        header: &Header,
        payload: Payload<'_>,
        context: &mut Context,
    ) {
        self.keep_alive.heard(now);
        if ahead(header.seq, self.acks.last_sent()) <= 0 {
            self.timestamps.remember(header.stamps);
        }
        self.take_ack(now, header, payload.bytes.is_empty(), context);
        if !payload.bytes.is_empty() && !self.receiver.has_fin() {
            self.take_payload(now, header, payload, context);
        }
        if header.has(FIN) {
            let at = header.seq.wrapping_add(payload.bytes.len() as u32);
            if at == self.receiver.expected() && !self.receiver.has_fin() {
                self.receiver.receive_fin();
                (self.has_event, self.is_passive_close) = (true, !self.sender.has_sent_fin());
            }
            self.acks.want_now();
        }
    }

    /// Each ACK speaks of marked bytes alone, or of unmarked ones, so that the sender can count them.
    #[cold]
    fn turn_ecn_echo(&mut self, now: Time, context: &mut Context) {
        if self.acks.last_sent() != self.receiver.expected()
            && let Some(hop) = self.path.next_hop()
        {
            let ack = self.bare_ack(now);
            context.control.push(self.ends, hop, ack);
        }
        self.ecn_echo ^= ECE;
        self.acks.want_now();
    }

    /// RFC 9293 §3.10.7.3.
    #[cold]
    fn on_syn_reply(&mut self, now: Time, segment: &Segment, context: &mut Context) {
        let header = &segment.header;
        if !header.has(ACK) {
            return;
        }
        if header.ack != self.sequence(0) {
            if !header.has(RST) {
                context.control.push(self.ends, segment.source_mac, header.reset(0));
            }
        } else if header.has(RST) {
            self.fail(StreamError::Refused);
        } else if header.has(SYN) {
            let sent_once = self.opening.as_ref().filter(|opening| opening.sent == 1);
            let negotiated = Negotiated {
                our_syn: self.our_syn,
                peer_syn: header.seq,
                peer_offer: header.offer,
                our_scale: window_scale(context.capacity),
                peer_window: header.window.into(),
                timestamps: context.secret.timestamps(&self.ends, header.stamps),
                rtt: sent_once.map(|opening| now - opening.started),
                has_ecn: header.sets_up_ecn(),
            };
            self.establish(now, &negotiated, context);
            self.acks.want_now();
            self.has_event = true;
        }
    }

    /// Deals with every segment that must go no further, and returns false for it.
    #[inline]
    fn is_acceptable(
        &mut self,
        now: Time,
        header: &Header,
        len: usize,
        context: &mut Context,
    ) -> bool {
        let start = ahead(header.seq, self.receiver.expected());
        let end = start + len as i64;
        let beyond = start > self.receiver.window() as i64 + 1;
        if header.has(RST) {
            // RFC 5961 §3.2, and RFC 1337 once the connection is over. The peer takes the number
            // from our last ACK, or from before its own FIN.
            let exact = start == 0
                || header.seq == self.acks.last_sent()
                || (start == -1 && self.receiver.has_fin());
            if exact && !self.is_over() {
                self.fail(StreamError::Reset);
            } else if start > 0 && !beyond {
                self.acks.challenge(now);
            }
            return false;
        }
        // RFC 5961 §5.2
        let sent = self.sender.unacknowledged();
        let acknowledged = ahead(header.ack, self.sequence(sent.start));
        let oldest = -(self.sender.largest_window().min(sent.start) as i64);
        let plausible = (oldest..=(sent.end - sent.start) as i64).contains(&acknowledged);
        let ancient = end < -(self.receiver.capacity() as i64);
        // RFC 5961 §4.2 for a SYN, and RFC 7323 §5.3.
        if header.has(SYN)
            || ancient
            || beyond
            || !plausible
            || self.timestamps.is_stale(header.stamps)
        {
            self.acks.challenge(now);
            return false;
        }
        if !header.has(ACK) {
            return false;
        }
        let repeated = len > 0 && end <= 0 && !header.has(FIN);
        if repeated || end < ahead(self.acks.last_sent(), self.receiver.expected()) - 1 {
            // RFC 9293 drops an old segment whole, but two ends that do so can wait on each other.
            self.take_ack(now, header, false, context);
            if repeated {
                self.acks.received_twice(Block::new(header.seq, len));
                self.ack_out_of_order(now, context);
            } else {
                self.acks.challenge(now);
            }
            return false;
        }
        if end == -1 {
            // A keep-alive, a window probe or a repeated FIN.
            self.acks.want_now();
        }
        true
    }

    #[inline(always)]
    fn take_ack(&mut self, now: Time, header: &Header, bare: bool, context: &mut Context) {
        let sent = self.sender.unacknowledged();
        let first = self.sequence(sent.start);
        // An ACK that a later one has overtaken says nothing, but its payload counts.
        let Ok(advance) = u64::try_from(ahead(header.ack, first)) else { return };
        let (position, edge) = (sent.start + advance, self.sender.edge());
        let window = u64::from(header.window) << self.peer_offer.window_scale.unwrap_or(0);
        // RFC 9293 §3.10.7.4, and as in Linux a wider window is taken from any segment.
        if advance > 0 || ahead(header.seq, self.window_seq) >= 0 || position + window > edge {
            self.window_seq = header.seq;
            self.sender.set_window(position, window);
        }
        if advance > 0 || window == 0 {
            self.keep_alive.progressed();
        }
        // Nothing is learnt from a train of payload whose ACK field stands still.
        if (sent.is_empty() || (advance == 0 && !bare)) && header.blocks.is_empty() {
            return;
        }
        let blocks = header.blocks.as_slice();
        let in_flight = |block: &Block| {
            let (start, end) = (ahead(block.start, first), ahead(block.end, first));
            let valid = 0 <= start && start < end && end as u64 <= sent.end - sent.start;
            valid.then(|| sent.start + start as u64..sent.start + end as u64)
        };
        // RFC 2883 §5
        let twice = blocks.first().filter(|block| {
            ahead(block.end, header.ack) <= 0 || blocks.get(1).is_some_and(|it| it.contains(block))
        });
        // A single byte is the echo of a probe, and says nothing of retransmissions.
        let twice = twice.filter(|block| ahead(block.end, block.start) > 1);
        let ack = Ack {
            position,
            blocks: array::from_fn(|index| blocks.get(index).and_then(in_flight).unwrap_or(0..0)),
            received_twice: twice.map_or(0, |block| ahead(block.end, block.start).max(0) as u64),
            echo: header.stamps.filter(|_| self.timestamps.in_use()).map(|stamps| stamps.echo),
            duplicate: bare && advance == 0 && !header.has(FIN) && position + window == edge,
            peer_sacks: self.peer_offer.sack,
            has_ecn_echo: self.has_ecn && header.has(ECE),
        };
        self.has_event |= self.sender.on_ack(now, &ack, &mut self.timestamps, &mut context.pool);
        if advance > 0 {
            self.note_payload(now);
            self.has_event |= self.sender.is_drained();
        }
    }

    #[inline]
    pub(in crate::tcp) fn take_payload(
        &mut self,
        now: Time,
        header: &Header,
        payload: Payload<'_>,
        context: &mut Context,
    ) {
        let (before, had_gap) = (self.receiver.expected(), self.receiver.has_gap());
        let (block, len) =
            (self.receiver.receive(header.seq, payload, &mut context.batch), payload.bytes.len());
        let expected = self.receiver.expected();
        self.has_event |= expected != before;
        self.note_payload(now);
        if !had_gap && expected == header.seq.wrapping_add(len as u32) {
            return self.acks.in_order(now, expected, len, header.has(PSH), self.sender.mss());
        }
        if let Some(block) = block {
            self.acks.out_of_order(Block::new(header.seq, len), block);
        }
        self.ack_out_of_order(now, context);
    }

    /// RFC 5681 §4.2. With SACK, one ACK can speak for a whole batch.
    fn ack_out_of_order(&mut self, now: Time, context: &mut Context) {
        self.acks.want_now();
        if (!self.peer_offer.sack || self.acks.is_crowded())
            && let Some(hop) = self.path.next_hop()
        {
            let ack = self.bare_ack(now);
            context.control.push(self.ends, hop, ack);
        }
    }

    /// Believes only an error that quotes a segment in flight (RFC 5927 §4.1), and lets none end an
    /// open connection.
    pub(in crate::tcp) fn on_icmp(&mut self, now: Time, seq: u32, error: IcmpError) {
        if self.opening.is_some() && seq == self.our_syn {
            match error {
                IcmpError::TooBig { .. } => {}
                IcmpError::Refused => self.fail(StreamError::Refused),
                IcmpError::NoRoute => self.fail(StreamError::Unreachable(Unreachable::NoRoute)),
                IcmpError::NoHost => self.fail(StreamError::Unreachable(Unreachable::NoNeighbour)),
            }
        } else if let IcmpError::TooBig { mtu } = error {
            let sent = self.sender.unacknowledged();
            if u64::from(seq.wrapping_sub(self.sequence(sent.start))) < sent.end - sent.start {
                self.path.too_big(now, &self.ends, mtu);
                self.fit_segments();
            }
        }
    }
}
