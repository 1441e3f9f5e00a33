//! What the connections of an endpoint share.

use std::collections::VecDeque;
use std::task::Waker;

use slab::Slab;

use super::waiters::{Topic, Waiters};
use super::{Completion, ReceiveQueue};
use crate::memory::RegionTable;
use crate::{Error, ErrorKind, Result};

/// Which completions make an armed queue's descriptor readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notify {
    /// The next one.
    Next,
    /// The next one that is a failure, or the receipt of a solicited event.
    Solicited,
}

/// Something that happened apart from a completion. Each holds the `id()` of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A listener has requests, or a failure, to take. Take all: it is not repeated until the
    /// program has looked.
    Incoming(u64),
    /// A queue pair has connected, or been accepted.
    Connected(u64),
    /// A queue pair has closed or failed to connect, and its work is flushed. It comes once.
    Closed(u64),
    /// A shared receive queue has fallen below its low-water mark.
    LowWater(u64),
}

/// A queue that can wake whoever waits for it, once for each arming.
pub(crate) struct Mailbox<T> {
    pub(crate) items: VecDeque<T>,
    armed: Option<(Notify, Waker)>,
    capacity: usize,
}

impl<T> Mailbox<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { items: queue_for(capacity), armed: None, capacity }
    }

    pub(crate) fn arm(&mut self, notify: Notify, waker: Waker) {
        let wider = self.armed.as_ref().is_some_and(|armed| armed.0 == Notify::Next);
        self.armed = Some((if wider { Notify::Next } else { notify }, waker));
    }

    #[inline]
    fn push(&mut self, item: T, solicited: bool) {
        enqueue(&mut self.items, item);
        if let Some((_, waker)) = self.armed.take_if(|armed| solicited || armed.0 == Notify::Next) {
            waker.wake();
        }
    }
}

/// A queue with room for `depth` items, or for as many as most programs use if that is more.
pub(crate) fn queue_for<T>(depth: usize) -> VecDeque<T> {
    VecDeque::with_capacity(depth.min(4096))
}

/// Appends to a queue. An empty one starts again at its front, so that one that is never deep
/// keeps few pages resident and few cache lines warm.
#[inline]
pub(crate) fn enqueue<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.is_empty() {
        queue.clear();
    }
    queue.push_back(item);
}

pub(crate) struct Resources {
    pub(crate) regions: RegionTable,
    pub(crate) completions: Slab<Mailbox<Completion>>,
    pub(crate) shared_receives: Slab<ReceiveQueue>,
    /// `None` until the program asks for events, since nobody would take them.
    pub(crate) events: Option<Mailbox<Event>>,
    pub(crate) waiters: Waiters,
}

impl Resources {
    pub(crate) fn new(regions: RegionTable) -> Self {
        Self {
            regions,
            completions: Slab::new(),
            shared_receives: Slab::new(),
            events: None,
            waiters: Waiters::default(),
        }
    }

    /// A completion queue never overflows (RFC 5042 §6.4.6): work that was accepted always
    /// completes, and none is accepted while the queue is full.
    #[inline]
    pub(crate) fn admit_work(&self, queue: usize) -> Result<()> {
        let queue = &self.completions[queue];
        if queue.items.len() >= queue.capacity {
            let text = "the completion queue is full; poll it, or make it deeper";
            return Err(Error::fixed(ErrorKind::QueueFull, text));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, queue: usize, completion: Completion) {
        let solicited = completion.solicited || completion.error.is_some();
        self.completions[queue].push(completion, solicited);
        self.waiters.wake(Topic::Completions(queue));
    }

    pub(crate) fn announce(&mut self, event: Event) {
        if let Event::Connected(pair) | Event::Closed(pair) = event {
            self.waiters.wake(Topic::Object(pair));
        }
        if let Some(events) = &mut self.events {
            events.push(event, true);
            self.waiters.wake(Topic::Events);
        }
    }
}
