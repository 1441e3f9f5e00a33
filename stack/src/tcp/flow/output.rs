//! A flow's turn at the port.

use placewire_nic::Port;
use placewire_sys::Time;

use super::{Flow, Probe, Shared};
use crate::tcp::frame::Envelope;
use crate::tcp::handshake;
use crate::tcp::header::{ACK, Blocks, FIN, Header, PSH};
use crate::tcp::rtt::{INITIAL_TIMEOUT, back_off};
use crate::tcp::sender::Plan;

/// How a turn ended.
#[derive(PartialEq, Eq)]
pub(in crate::tcp) enum Progress {
    Done,
    /// There is more, for the next turn.
    More,
    PortFull,
}

impl Flow {
    /// Sends up to `quota` segments of the stream, and counts them off it.
    #[inline]
    pub(in crate::tcp) fn transmit(
        &mut self,
        now: Time,
        port: &mut dyn Port,
        quota: &mut usize,
        shared: &mut Shared,
    ) -> Progress {
        let progress = self.take_turn(now, port, quota, shared);
        self.ready_reset();
        self.has_news |= progress == Progress::Done && self.sender.ring.renew();
        progress
    }

    #[inline]
    fn take_turn(
        &mut self,
        now: Time,
        port: &mut dyn Port,
        quota: &mut usize,
        shared: &mut Shared,
    ) -> Progress {
        if self.path.is_stale(now) {
            self.follow_path(now, shared);
        }
        if self.opening.is_some() {
            self.send_syn(now, shared);
            return Progress::Done;
        }
        let Some(hop) = self.path.next_hop().filter(|_| self.is_open()) else {
            return Progress::Done;
        };
        // Data carries no SACK blocks. Sent first, it would make the peer see losses (RFC 8985 §6).
        if self.acks.has_unreported_blocks() {
            let ack = self.bare_ack(now, shared);
            shared.replies.push(self.ends, hop, ack);
            shared.replies.send(port);
        }
        let envelope = shared.replies.envelope(self.ends, hop);
        let mut progress = Progress::Done;
        while let Some(plan) = self.sender.plan() {
            if *quota == 0 {
                progress = Progress::More;
                break;
            }
            if !self.send_segment(now, &plan, &envelope, port, shared) {
                return Progress::PortFull;
            }
            *quota -= 1;
        }
        self.sender.watch_window(now);
        let expected = self.socket.expected();
        if self.acks.window_is_low(expected) && !self.socket.peer_closed() {
            self.acks.window_is(expected, self.socket.window(&mut shared.poller));
        }
        if self.acks.is_due(now) {
            let ack = self.bare_ack(now, shared);
            shared.replies.push(self.ends, hop, ack);
        }
        if let Some(probe) = self.probe.take() {
            self.send_probe(now, probe, &envelope, port, shared);
        }
        progress
    }

    #[cold]
    fn send_probe(
        &mut self,
        now: Time,
        probe: Probe,
        envelope: &Envelope,
        port: &mut dyn Port,
        shared: &mut Shared,
    ) {
        let seq = self.sequence(self.sender.unacknowledged().start).wrapping_sub(1);
        let header = Header { seq, ..self.bare_ack(now, shared) };
        let len = envelope.payload_at(&header) + 1;
        if let (Probe::OldByte, Some(byte)) = (probe, self.sender.ring.last_acknowledged)
            && let Some(frame) = port.reserve(len)
        {
            envelope.fill(shared.replies.port_offloads, &header, [&[byte], &[]], &mut frame[..len]);
            return port.commit(len);
        }
        shared.replies.push(self.ends, envelope.hop, header);
    }

    #[cold]
    fn send_syn(&mut self, now: Time, shared: &mut Shared) {
        let Some(opening) =
            self.opening.as_mut().filter(|it| it.retry_at == Time::NEVER || it.sent == 0)
        else {
            return;
        };
        opening.retry_at = now + back_off(INITIAL_TIMEOUT, opening.sent, shared.max_wait());
        let Some(hop) = self.path.next_hop() else { return };
        if opening.sent == 0 {
            opening.started = now;
        } else {
            self.retransmissions += 1;
            shared.counters.retransmissions += 1;
        }
        opening.sent += 1;
        let (mtu, stamp) = (self.path.route_mtu(), self.timestamps.value(now));
        let syn = handshake::syn(&self.ends, mtu, shared.capacity, self.our_syn, stamp);
        shared.replies.push(self.ends, hop, syn);
    }

    /// False, with nothing changed, if the port is full.
    #[inline]
    fn send_segment(
        &mut self,
        now: Time,
        plan: &Plan,
        envelope: &Envelope,
        port: &mut dyn Port,
        shared: &mut Shared,
    ) -> bool {
        let mut header = Header {
            seq: self.sequence(plan.range.start),
            ack: self.socket.expected(),
            flags: ACK
                | if plan.fin {
                    FIN
                } else if plan.push {
                    PSH
                } else {
                    0
                },
            stamps: self.timestamps.option(now),
            ..Header::default()
        };
        let at = envelope.payload_at(&header);
        let bytes = plan.range.start..plan.range.end - u64::from(plan.fin);
        let len = at + (bytes.end - bytes.start) as usize;
        let Some(frame) = port.reserve(len) else { return false };
        let frame = &mut frame[..len];
        if plan.resend {
            self.retransmissions += 1;
            shared.counters.retransmissions += 1;
        } else if plan.fin {
            self.socket.send_fin(&mut shared.poller);
        }
        let window = self.socket.window(&mut shared.poller);
        header.window = self.acks.advertise(header.ack, window);
        envelope.fill(shared.replies.port_offloads, &header, self.sender.ring.slices(bytes), frame);
        port.commit(len);
        self.sender.sent(now, plan);
        self.acks.delay.on_output(now);
        true
    }

    /// An ACK without payload, which is taken as sent.
    pub(super) fn bare_ack(&mut self, now: Time, shared: &mut Shared) -> Header {
        let ack = self.socket.expected();
        let blocks = self.acks.take_blocks(ack);
        Header {
            seq: self.bare_sequence(),
            ack,
            flags: ACK,
            window: self.acks.advertise(ack, self.socket.window(&mut shared.poller)),
            stamps: self.timestamps.option(now),
            blocks: if self.peer_offer.sack { blocks } else { Blocks::default() },
            ..Header::default()
        }
    }
}
