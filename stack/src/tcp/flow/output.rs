//! A flow's turn at the port.

use std::num::NonZero;
use std::ops::Range;

use placewire_nic::Port;
use placewire_sys::Time;

use super::{Flow, Probe};
use crate::memory::Unmapped;
use crate::stream::{LentRecords, StreamError};
use crate::tcp::addresses::FrameAddresses;
use crate::tcp::checksum::Sum;
use crate::tcp::context::Context;
use crate::tcp::emit::Headers;
use crate::tcp::handshake;
use crate::tcp::header::{ACK, Blocks, CWR, ECE, FIN, Header, PSH};
use crate::tcp::rtt::back_off;
use crate::tcp::sender::Plan;
use crate::tcp::timing::INITIAL_RTO;

/// What is sent counts in multiples of this many bytes.
pub(in crate::tcp) const SEGMENT_COST: usize = 1024;

/// How a turn ended.
#[derive(PartialEq, Eq)]
pub(in crate::tcp) enum Progress {
    Done,
    /// There is more, for the next turn.
    More,
    PortFull,
}

impl Flow {
    /// Sends about `quota` bytes of the stream, and counts them off it.
    #[inline]
    pub(in crate::tcp) fn transmit(
        &mut self,
        now: Time,
        port: &mut dyn Port,
        quota: &mut usize,
        context: &mut Context,
    ) -> Progress {
        let progress = self.take_turn(now, port, quota, context);
        self.ready_reset();
        self.has_event |= progress == Progress::Done && self.sender.queue.renew();
        progress
    }

    #[inline]
    fn take_turn(
        &mut self,
        now: Time,
        port: &mut dyn Port,
        quota: &mut usize,
        context: &mut Context,
    ) -> Progress {
        if self.path.is_stale(now) {
            self.follow_path(now, context);
        }
        if self.opening.is_some() {
            self.send_syn(now, context);
            return Progress::Done;
        }
        let Some(hop) = self.path.next_hop().filter(|_| self.is_open()) else {
            return Progress::Done;
        };
        // Data carries no SACK blocks. Sent first, it would make the peer see losses (RFC 8985 §6).
        if self.acks.has_unreported_blocks() {
            let ack = self.bare_ack(now);
            context.control.push(self.ends, hop, ack);
            context.control.send(port);
        }
        let addresses = context.control.addresses(self.ends, hop);
        let mut progress = Progress::Done;
        // A large frame costs little more than a small one, so it may overdraw the quota.
        let large = NonZero::new(context.large_payload);
        while let Some(plan) = self.sender.plan(now, large.map_or(*quota, NonZero::get)) {
            if (*quota as u64) < plan.segment {
                progress = Progress::More;
                break;
            }
            let has_room =
                plan.range.end - plan.range.start + plan.segment <= context.large_payload as u64;
            if has_room
                && !plan.resend
                && !self.sender.is_closing()
                && self.sender.queue.goes_on_from(plan.range.end)
            {
                break;
            }
            let Ok(end) = self.send_run(now, &plan, &addresses, port, context) else {
                self.reset(StreamError::MemoryLost, context);
                return Progress::Done;
            };
            *quota = quota
                .saturating_sub(((end - plan.range.start) as usize).next_multiple_of(SEGMENT_COST));
            if end < plan.range.end {
                return Progress::PortFull;
            }
        }
        self.sender.watch_window(now);
        let expected = self.receiver.expected();
        if self.acks.window_is_low(expected) && !self.receiver.has_fin() {
            self.acks.window_is(expected, self.receiver.window());
        }
        if self.acks.is_due(now) {
            let ack = self.bare_ack(now);
            context.control.push(self.ends, hop, ack);
        }
        if let Some(probe) = self.probe.take() {
            self.send_probe(now, probe, &addresses, port, context);
        }
        progress
    }

    #[cold]
    fn send_probe(
        &mut self,
        now: Time,
        probe: Probe,
        addresses: &FrameAddresses,
        port: &mut dyn Port,
        context: &mut Context,
    ) {
        let seq = self.sequence(self.sender.unacknowledged().start).wrapping_sub(1);
        let header = Header { seq, ..self.bare_ack(now) };
        let has_offload = port.offloads().checksums;
        match (probe, self.sender.queue.last_acknowledged.filter(|_| !self.sender.is_drained())) {
            (Probe::OldByte, Some(byte))
                if Headers::new(addresses, &header, 1).send(port, has_offload, [&[byte], &[]]) => {}
            _ => context.control.push(self.ends, addresses.hop, header),
        }
    }

    #[cold]
    fn send_syn(&mut self, now: Time, context: &mut Context) {
        let Some(opening) =
            self.opening.as_mut().filter(|it| it.retry_at == Time::NEVER || it.sent == 0)
        else {
            return;
        };
        opening.retry_at = now + back_off(INITIAL_RTO, opening.sent, context.max_wait());
        let Some(hop) = self.path.next_hop() else { return };
        if opening.sent == 0 {
            opening.started = now;
        } else {
            self.retransmissions += 1;
            context.counters.retransmissions += 1;
        }
        opening.sent += 1;
        let (mtu, stamp) = (self.path.route_mtu(), self.timestamps.value(now));
        let mut syn = handshake::syn(&self.ends, mtu, context.capacity, self.our_syn, stamp);
        if opening.sent > 1 {
            // Some firewalls drop a SYN that asks for ECN (RFC 3168 §6.1.1.1).
            syn.flags &= !(ECE | CWR);
        }
        context.control.push(self.ends, hop, syn);
    }

    /// Returns where the segments end that the port took.
    #[inline]
    fn send_run(
        &mut self,
        now: Time,
        plan: &Plan,
        addresses: &FrameAddresses,
        port: &mut dyn Port,
        context: &mut Context,
    ) -> Result<u64, Unmapped> {
        let (Range { start: mut position, end }, segment) =
            (plan.range.clone(), plan.segment as usize);
        let is_whole_records = |&(records, at): &(&LentRecords, usize)| {
            records.record_len() == segment
                && at % segment == 0
                && (end - position) % plan.segment == 0
        };
        if self.sender.queue.lent_at(position).is_some_and(|lent| !is_whole_records(&lent)) {
            self.sender.queue.copy_loans(position..end, &mut context.pool)?;
        }
        // RFC 3168 §6.1.5
        let is_ecn_capable = self.has_ecn && !plan.resend && !plan.fin;
        let addresses = &FrameAddresses { is_ecn_capable, ..*addresses };
        let (ack, window) = (self.receiver.expected(), self.receiver.window());
        let header = |position, flags| Header {
            seq: self.sequence(position),
            ack,
            flags: ACK | self.ecn_echo | if plan.cwr { CWR } else { 0 } | flags,
            window: self.acks.offered(window),
            stamps: self.timestamps.option(now),
            ..Header::default()
        };
        let (mut lent, mut bytes) =
            (self.sender.queue.lent_at(position), self.sender.queue.slices(position..end));
        let has_offload = port.offloads().checksums;
        let (mut headers, mut is_last) = (None, false);
        if context.large_payload > 0 && end - position > plan.segment {
            let header = header(position, if plan.push { PSH } else { 0 });
            let headers = Headers::new(addresses, &header, (end - position) as usize);
            position = if headers.send_large(port, bytes, segment) { end } else { position };
            is_last = true;
        }
        // All but the last segment share their headers.
        while !is_last {
            is_last = end - position <= plan.segment;
            let len = segment.min((end - position) as usize - usize::from(plan.fin));
            if is_last || headers.is_none() {
                let flags = if plan.fin {
                    FIN
                } else if plan.push && is_last {
                    PSH
                } else {
                    0
                };
                headers = Some(Headers::new(addresses, &header(position, flags), len));
            }
            let went = match (&mut headers, &mut lent) {
                (Some(headers), Some((records, at))) => {
                    let index = std::mem::replace(at, *at + segment) / segment;
                    headers.send_with(port, |out| {
                        records.write(index, out).map(|sum| Sum::default().words(sum))
                    })?
                }
                (Some(headers), None) => headers.send(port, has_offload, take(&mut bytes, len)),
                (None, _) => false,
            };
            if !went {
                break;
            }
            position = end.min(position + plan.segment);
        }
        if position > plan.range.start {
            self.retransmissions += u64::from(plan.resend);
            context.counters.retransmissions += u64::from(plan.resend);
            self.acks.advertise(ack, window);
            self.acks.delay.on_output(now);
            self.sender.sent(now, plan, position);
        }
        Ok(position)
    }

    /// An ACK without payload, which is taken as sent.
    pub(super) fn bare_ack(&mut self, now: Time) -> Header {
        let ack = self.receiver.expected();
        let blocks = self.acks.take_blocks(ack);
        Header {
            seq: self.bare_sequence(),
            ack,
            flags: ACK | self.ecn_echo,
            window: self.acks.advertise(ack, self.receiver.window()),
            stamps: self.timestamps.option(now),
            blocks: if self.peer_offer.sack { blocks } else { Blocks::default() },
            ..Header::default()
        }
    }
}

/// Takes the first `len` bytes off the two slices.
#[inline(always)]
fn take<'a>([first, second]: &mut [&'a [u8]; 2], len: usize) -> [&'a [u8]; 2] {
    if first.is_empty() {
        std::mem::swap(first, second);
    }
    let from_first = len.min(first.len());
    [(first, from_first), (second, len - from_first)]
        .map(|(slice, len)| slice.split_off(..len).unwrap_or_default())
}
