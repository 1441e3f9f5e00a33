//! Finds the flow or the listener that a frame or a timer is for.

use placewire_nic::{Frame, Port};
use placewire_sys::Time;

use super::context::Context;
use super::flow::Flow;
use super::frame::{self, Parsed, Segment};
use super::header::{ACK, RST, SYN};
use super::listen::Listeners;
use super::receiver::Payload;
use super::table::Table;

/// How many timers one call serves, so that frames are never left waiting for long.
const TIMER_BATCH: usize = 64;

/// All of a TCP but its port, whose frames are borrowed meanwhile.
pub(super) struct Demux {
    pub table: Table,
    pub listeners: Listeners,
    pub context: Context,
}

impl Demux {
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        !self.table.touched.is_empty() || !self.context.control.is_empty()
    }

    #[inline]
    pub(super) fn next_timer(&self) -> Time {
        self.table.timers.earliest().min(self.listeners.deadline())
    }

    /// Copies what is unread in the port's batch, so that it can go back.
    #[inline]
    pub(super) fn leave_batch(&mut self, port: &dyn Port) {
        let batch = &mut self.context.batch;
        while let Some(index) = batch.readers.pop() {
            if let Some(flow) = self.table.flows.get_mut(index) {
                flow.receiver.leave_batch(batch, port);
            }
        }
        batch.clear();
    }

    #[inline]
    pub(super) fn on_batch(&mut self, now: Time, port: &dyn Port, frames: usize) {
        let mut place = 0;
        while place < frames {
            let frame = port.frame(place);
            place += 1;
            self.on_frame(now, frame, port, Some((&mut place, frames)));
        }
    }

    /// `batch` has the index of the next frame in the port's batch and the number of them, if this
    /// frame is of that. Those that only carry its payload on are taken with it.
    #[inline(always)]
    pub(super) fn on_frame(
        &mut self,
        now: Time,
        frame: Frame<'_>,
        port: &dyn Port,
        batch: Option<(&mut usize, usize)>,
    ) {
        match frame::parse(frame) {
            Some(Parsed::Segment(mut segment)) => {
                self.context.counters.skipped_checksums += u64::from(segment.unchecked);
                let Some(index) = self.flow_for(now, &segment) else { return };
                let (flow, context) = (&mut self.table.flows[index], &mut self.context);
                let (had_chain, at) = (flow.receiver.has_chain(), segment.payload_at());
                let lent = batch.as_ref().map(|(next, _)| (**next - 1, at));
                let Segment { payload: bytes, has_sound_crc, .. } = segment;
                let is_plain = flow.on_segment(
                    now,
                    &segment,
                    Payload { bytes, lent, has_sound_crc, port },
                    context,
                );
                if let Some((next, frames)) = batch.filter(|_| is_plain) {
                    while *next < frames && segment.move_on_to(port.frame(*next)).is_some() {
                        let Segment { payload: bytes, has_sound_crc, .. } = segment;
                        let payload =
                            Payload { bytes, lent: Some((*next, at)), has_sound_crc, port };
                        flow.take_payload(now, &segment.header, payload, context);
                        *next += 1;
                    }
                }
                if flow.receiver.has_chain() && !had_chain {
                    context.batch.readers.push(index);
                }
                self.table.attend(now, index, context);
            }
            Some(Parsed::Icmp { ends, seq, error }) => {
                if let Some(index) = self.table.find(&ends) {
                    self.table.flows[index].on_icmp(now, seq, error);
                    self.table.attend(now, index, &mut self.context);
                }
            }
            Some(Parsed::BadChecksum) => self.context.counters.bad_checksums += 1,
            None => {}
        }
    }

    #[inline]
    fn flow_for(&mut self, now: Time, segment: &Segment) -> Option<usize> {
        if let Some(index) = self.table.find(&segment.ends) {
            let flow = &self.table.flows[index];
            let opens = segment.header.flags & (SYN | ACK | RST) == SYN;
            if !(flow.has_failed() || (opens && flow.is_replaceable())) {
                return Some(index);
            }
            self.table.retire(index);
        }
        self.accept(now, segment)
    }

    #[cold]
    fn accept(&mut self, now: Time, segment: &Segment) -> Option<usize> {
        let Self { table, listeners, context } = self;
        if context.settings.takes_over {
            return None;
        }
        let has_room = table.flows.len() < context.settings.max_flows;
        let arrival = listeners.on_segment(now, segment, has_room, context)?;
        let Segment { ends, source_mac, .. } = *segment;
        let mut flow = Flow::accept(now, ends, source_mac.into(), &arrival.negotiated, context);
        flow.token = arrival.token;
        table.resteer.push(ends);
        let index = table.insert(flow);
        table.announce_accepted(arrival.token, index);
        Some(index)
    }

    /// Visits every flow, and attends to those for which `visit` is true.
    pub(super) fn for_flows(&mut self, now: Time, visit: impl Fn(&mut Flow, &mut Context) -> bool) {
        for index in 0..self.table.flows.capacity() {
            if self.table.flows.get_mut(index).is_some_and(|flow| visit(flow, &mut self.context)) {
                self.table.attend(now, index, &mut self.context);
            }
        }
    }

    pub(super) fn on_timers(&mut self, now: Time) {
        if self.listeners.deadline() <= now {
            self.listeners.sweep(now, &mut self.context);
        }
        for _ in 0..TIMER_BATCH {
            let Some(index) = self.table.timers.pop_due(now) else { break };
            self.table.flows[index].on_timer(now, &mut self.context);
            self.table.attend(now, index, &mut self.context);
        }
    }
}
