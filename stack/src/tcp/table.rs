//! The flows, and the queues that say which of them need attention. Nothing here scans them.

use std::collections::VecDeque;
use std::mem;

use placewire_nic::Port;
use placewire_sys::Time;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::addresses::FourTuple;
use super::context::Context;
use super::flow::Flow;
use super::timers::Timers;

/// Names a flow until it is released or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FlowId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The listener with this token has a new flow, which must be released or aborted in the end.
    Accepted { token: u64, flow: FlowId },
    /// The flow's status changed, bytes or a FIN arrived, room came after a refusal, or it drained.
    Ready { token: u64 },
}

/// A queue may name a flow that is gone, or its successor. The flow's own flag decides.
#[derive(Default)]
pub(super) struct Table {
    pub flows: Slab<Flow>,
    pub touched: VecDeque<usize>,
    pub timers: Timers,
    /// The ends that got a flow or lost one while the port was busy.
    pub resteer: Vec<FourTuple>,
    port_is_full: bool,
    by_ends: FxHashMap<FourTuple, usize>,
    /// Segments come in trains.
    last_found: Option<(FourTuple, usize)>,
    accepted: VecDeque<Event>,
    ready: VecDeque<usize>,
    lingering: usize,
}

impl Table {
    #[inline(always)]
    pub(super) fn find(&mut self, ends: &FourTuple) -> Option<usize> {
        if self.last_found.is_none_or(|(last, _)| last != *ends) {
            self.last_found = Some((*ends, *self.by_ends.get(ends)?));
        }
        self.last_found.map(|(_, index)| index)
    }

    pub(super) fn insert(&mut self, flow: Flow) -> usize {
        let ends = flow.ends;
        let index = self.flows.insert(flow);
        self.by_ends.insert(ends, index);
        self.last_found = None;
        // So that the data path never has to grow them.
        self.touched.reserve(self.flows.len());
        self.ready.reserve(self.flows.len());
        index
    }

    pub(super) fn announce_accepted(&mut self, token: u64, index: usize) {
        self.accepted.push_back(Event::Accepted { token, flow: FlowId(index) });
    }

    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        // These come first, so that a flow has its own token before it is reported as ready.
        if let Some(event) = self.accepted.pop_front() {
            return Some(event);
        }
        loop {
            if let Some(flow) = self.flows.get_mut(self.ready.pop_front()?)
                && mem::take(&mut flow.announced)
                && !flow.is_released()
            {
                return Some(Event::Ready { token: flow.token });
            }
        }
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn touch(&mut self, index: usize) {
        if !mem::replace(&mut self.flows[index].touched, true) {
            self.touched.push_back(index);
        }
    }

    /// Follows up on whatever was just done to a flow. False if that was the end of it.
    #[inline(always)]
    pub(super) fn review(&mut self, now: Time, index: usize, context: &mut Context) -> bool {
        let flow = &mut self.flows[index];
        if flow.is_finished(now) {
            flow.send_reset(context);
            self.remove(index);
            return false;
        }
        if flow.is_released() {
            let lingering = !flow.sender.is_drained();
            self.lingering += usize::from(lingering);
            self.lingering -= usize::from(mem::replace(&mut flow.lingering, lingering));
        } else if mem::take(&mut flow.has_event) && !mem::replace(&mut flow.announced, true) {
            self.ready.push_back(index);
        }
        true
    }

    /// [`Table::review`], and a turn at the port.
    #[inline(always)]
    pub(super) fn attend(&mut self, now: Time, index: usize, context: &mut Context) {
        if self.review(now, index, context) {
            // The turn sets the timer too, but may never come if the port stays full.
            if self.port_is_full {
                self.set_timer(index);
            }
            self.touch(index);
        }
    }

    #[inline]
    pub(super) fn set_timer(&mut self, index: usize) {
        self.timers.no_later_than(index, self.flows[index].deadline());
    }

    /// Once the port is full, flows that wait for their turn must still time out.
    #[inline]
    pub(super) fn set_port_full(&mut self, full: bool) {
        if !mem::replace(&mut self.port_is_full, full) && full {
            for &index in &self.touched {
                if let Some(flow) = self.flows.get(index) {
                    self.timers.no_later_than(index, flow.deadline());
                }
            }
        }
    }

    /// Lets a new connection have the addresses of one that has ended. Its owner may still read.
    pub(super) fn retire(&mut self, index: usize) {
        if self.flows[index].is_released() { self.remove(index) } else { self.vacate(index) }
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.vacate(index);
        self.timers.cancel(index);
        self.lingering -= usize::from(self.flows.remove(index).lingering);
    }

    /// Gives a flow's ends back, to the kernel too.
    fn vacate(&mut self, index: usize) {
        let flow = &mut self.flows[index];
        if !mem::replace(&mut flow.is_retired, true) {
            self.by_ends.remove(&flow.ends);
            self.last_found = None;
            self.resteer.push(flow.ends);
            flow.kernel_socket = None;
        }
    }

    /// Has the port take the frames of the ends that have a flow, and no others.
    #[inline(always)]
    pub(super) fn steer(&mut self, port: &mut dyn Port) {
        while let Some(ends) = self.resteer.pop() {
            if self.by_ends.contains_key(&ends) {
                // Beyond the port's limit, a flow lasts only as long as its listener.
                _ = port.steer(ends.local(), Some(ends.remote()));
            } else {
                port.unsteer(ends.local(), Some(ends.remote()));
            }
        }
    }

    pub(super) fn shrink(&mut self) {
        self.flows.shrink_to_fit();
        self.by_ends.shrink_to_fit();
    }

    pub(super) fn is_lingering(&self) -> bool {
        self.lingering > 0
    }
}
