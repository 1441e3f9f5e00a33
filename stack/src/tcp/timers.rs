//! One deadline for each flow, in a binary heap that knows where each flow is.
//!
//! A deadline is only ever brought forward. One that fires too soon is simply set again, so a busy
//! flow, which keeps putting its timers off, hardly touches the heap.

use placewire_sys::Time;

const ABSENT: usize = usize::MAX;

#[derive(Default)]
pub(super) struct Timers {
    heap: Vec<(Time, usize)>,
    /// Each flow's index in the heap.
    places: Vec<usize>,
}

impl Timers {
    #[inline]
    pub(super) fn earliest(&self) -> Time {
        self.heap.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Makes sure that `flow` is due no later than `at`.
    #[inline(always)]
    pub(super) fn no_later_than(&mut self, flow: usize, at: Time) {
        if flow >= self.places.len() {
            self.places.resize(flow + 1, ABSENT);
        }
        match self.places[flow] {
            ABSENT if at == Time::NEVER => {}
            ABSENT => {
                self.heap.push((at, flow));
                self.settle(self.heap.len() - 1);
            }
            place if at < self.heap[place].0 => {
                self.heap[place].0 = at;
                self.settle(place);
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn pop_due(&mut self, now: Time) -> Option<usize> {
        let &(_, flow) = self.heap.first().filter(|&&(at, _)| at <= now)?;
        self.cancel(flow);
        Some(flow)
    }

    pub(super) fn cancel(&mut self, flow: usize) {
        let Some(&place) = self.places.get(flow).filter(|&&place| place != ABSENT) else { return };
        self.places[flow] = ABSENT;
        self.heap.swap_remove(place);
        if place < self.heap.len() {
            self.settle(place);
        }
    }

    /// Moves the entry at `place` up or down to where it belongs.
    fn settle(&mut self, mut place: usize) {
        let entry = self.heap[place];
        loop {
            let children = 2 * place + 1..self.heap.len().min(2 * place + 3);
            let next = if place > 0 && entry < self.heap[(place - 1) / 2] {
                (place - 1) / 2
            } else {
                match children.min_by_key(|&child| self.heap[child]) {
                    Some(child) if self.heap[child] < entry => child,
                    _ => break,
                }
            };
            self.heap.swap(place, next);
            self.places[self.heap[place].1] = place;
            place = next;
        }
        self.places[entry.1] = place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_come_due_in_order_and_once() {
        let mut timers = Timers::default();
        let mut expected = Vec::new();
        for flow in 0..500 {
            let (first, second) = (flow as u64 * 7919 % 1009, flow as u64 * 4447 % 1013);
            timers.no_later_than(flow, Time(first));
            timers.no_later_than(flow, Time(second));
            expected.push((first.min(second), flow));
        }
        (0..500).step_by(3).for_each(|flow| timers.cancel(flow));
        expected.retain(|(_, flow)| flow % 3 != 0);
        expected.sort_unstable();
        for (at, flow) in expected {
            assert_eq!((timers.earliest(), timers.pop_due(Time(at))), (Time(at), Some(flow)));
        }
        assert_eq!(timers.earliest(), Time::NEVER);
    }
}
