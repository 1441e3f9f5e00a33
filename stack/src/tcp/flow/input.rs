//! A segment arrives (RFC 9293 §3.10.7), with the checks of RFC 5961 and RFC 7323.

use std::array;

use placewire_nic::Unreachable;
use placewire_sys::Time;

use super::{Flow, Shared};
use crate::stream::StreamError;
use crate::tcp::frame::{Complaint, Segment};
use crate::tcp::handshake::Agreement;
use crate::tcp::header::{ACK, Block, FIN, Header, PSH, RST, SYN, ahead};
use crate::tcp::sender::Ack;
use crate::tcp::socket::window_scale;

impl Flow {
    #[inline]
    pub(in crate::tcp) fn on_segment(
        &mut self,
        now: Time,
        segment: &Segment,
        frame: &mut [u8],
        shared: &mut Shared,
    ) {
        let header = &segment.header;
        if self.opening.is_some() {
            return self.on_syn_reply(now, segment, shared);
        }
        if self.is_acceptable(now, header, segment.payload.len(), shared) {
            self.take_segment(now, segment, frame, shared);
        }
        if self.is_released() {
            self.tend_released(now);
        }
    }

    #[inline]
    fn take_segment(
        &mut self,
        now: Time,
        segment: &Segment,
        frame: &mut [u8],
        shared: &mut Shared,
    ) {
        let header = &segment.header;
        self.liveness.heard(now);
        if ahead(header.seq, self.acks.last_sent()) <= 0 {
            self.timestamps.remember(header.stamps);
        }
        self.take_ack(now, header, segment.payload.is_empty(), shared);
        if !segment.payload.is_empty() && !self.socket.peer_closed() {
            self.take_payload(now, segment, frame, shared);
        }
        if header.has(FIN) {
            let at = header.seq.wrapping_add(segment.payload.len() as u32);
            if at == self.socket.expected() && !self.socket.peer_closed() {
                self.socket.receive_fin(&mut shared.poller, &mut shared.inbox);
                self.has_news = true;
            }
            self.acks.want_now();
        }
    }

    /// RFC 9293 §3.10.7.3.
    #[cold]
    fn on_syn_reply(&mut self, now: Time, segment: &Segment, shared: &mut Shared) {
        let header = &segment.header;
        if !header.has(ACK) {
            return;
        }
        if header.ack != self.sequence(0) {
            if !header.has(RST) {
                shared.replies.push(self.ends, segment.source_mac, header.reset(0));
            }
        } else if header.has(RST) {
            self.fail(StreamError::Refused);
        } else if header.has(SYN) {
            let sent_once = self.opening.as_ref().filter(|opening| opening.sent == 1);
            let agreement = Agreement {
                our_syn: self.our_syn,
                peer_syn: header.seq,
                peer_offer: header.offer,
                our_scale: window_scale(shared.capacity),
                peer_window: header.window.into(),
                timestamps: shared.secret.timestamps(&self.ends, header.stamps),
                rtt: sent_once.map(|opening| now - opening.started),
            };
            self.establish(now, &agreement, shared);
            self.acks.want_now();
            self.has_news = true;
        }
    }

    /// Deals with every segment that must go no further, and returns false for it.
    #[inline]
    fn is_acceptable(
        &mut self,
        now: Time,
        header: &Header,
        len: usize,
        shared: &mut Shared,
    ) -> bool {
        let start = ahead(header.seq, self.socket.expected());
        let end = start + len as i64;
        let beyond = start > (self.socket.capacity() - self.socket.unread()) as i64 + 1;
        if header.has(RST) {
            // RFC 5961 §3.2, and RFC 1337 once the connection is over. The peer takes the number
            // from our last ACK, or from before its own FIN.
            let exact = start == 0
                || header.seq == self.acks.last_sent()
                || (start == -1 && self.socket.peer_closed());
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
        let ancient = end < -(self.socket.capacity() as i64);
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
        if repeated || end < ahead(self.acks.last_sent(), self.socket.expected()) - 1 {
            // RFC 9293 drops an old segment whole, but two ends that do so can wait on each other.
            self.take_ack(now, header, false, shared);
            if repeated {
                self.acks.received_twice(Block::new(header.seq, len));
                self.ack_out_of_order(now, shared);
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
    fn take_ack(&mut self, now: Time, header: &Header, bare: bool, shared: &mut Shared) {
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
            self.liveness.progressed();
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
        };
        self.has_news |= self.sender.on_ack(now, &ack, &mut self.timestamps);
        if advance > 0 {
            self.stir(now);
            if self.sender.is_drained() {
                self.has_news = true;
                if self.sender.is_closing() {
                    self.socket.fin_acknowledged(&mut shared.poller);
                }
            }
        }
    }

    #[inline]
    fn take_payload(
        &mut self,
        now: Time,
        segment: &Segment,
        frame: &mut [u8],
        shared: &mut Shared,
    ) {
        let Segment { header, payload, .. } = segment;
        let (before, had_gap) = (self.socket.expected(), self.socket.has_gap());
        let stores = (&mut shared.poller, &mut shared.inbox);
        let block = self.socket.receive(stores, header.seq, frame, payload.clone());
        let expected = self.socket.expected();
        self.has_news |= expected != before;
        self.stir(now);
        if !had_gap && expected == header.seq.wrapping_add(payload.len() as u32) {
            return self.acks.in_order(
                now,
                expected,
                payload.len(),
                header.has(PSH),
                self.sender.mss(),
            );
        }
        if let Some(block) = block {
            self.acks.out_of_order(Block::new(header.seq, payload.len()), block);
        }
        self.ack_out_of_order(now, shared);
    }

    /// RFC 5681 §4.2. With SACK, one ACK can speak for a whole batch.
    fn ack_out_of_order(&mut self, now: Time, shared: &mut Shared) {
        self.acks.want_now();
        if (!self.peer_offer.sack || self.acks.is_crowded())
            && let Some(hop) = self.path.next_hop()
        {
            let ack = self.bare_ack(now, shared);
            shared.replies.push(self.ends, hop, ack);
        }
    }

    /// Believes only an error that quotes a segment in flight (RFC 5927 §4.1), and lets none end an
    /// open connection.
    pub(in crate::tcp) fn on_icmp(&mut self, now: Time, seq: u32, complaint: Complaint) {
        if self.opening.is_some() && seq == self.our_syn {
            match complaint {
                Complaint::TooBig { .. } => {}
                Complaint::Refused => self.fail(StreamError::Refused),
                Complaint::NoRoute => self.fail(StreamError::Unreachable(Unreachable::NoRoute)),
                Complaint::NoHost => self.fail(StreamError::Unreachable(Unreachable::NoNeighbour)),
            }
        } else if let Complaint::TooBig { mtu } = complaint {
            let sent = self.sender.unacknowledged();
            if u64::from(seq.wrapping_sub(self.sequence(sent.start))) < sent.end - sent.start {
                self.path.too_big(now, &self.ends, mtu);
                self.fit_segments();
            }
        }
    }
}
