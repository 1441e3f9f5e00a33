//! Queues that can wake whoever waits for them.

use std::collections::VecDeque;
use std::task::Waker;

/// Which completions make an armed queue's descriptor readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notify {
    /// The next one.
    Next,
    /// The next one that is a failure, or the receipt of a solicited event.
    Solicited,
}

/// A queue that can wake whoever waits for it, once for each arming.
pub(crate) struct NotifyQueue<T> {
    pub(crate) items: VecDeque<T>,
    armed: Option<(Notify, Waker)>,
    pub(super) capacity: usize,
    /// Gives each completion its timestamp.
    pub(crate) clock: Option<fn() -> u64>,
}

impl<T> NotifyQueue<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { items: queue_for(capacity), armed: None, capacity, clock: None }
    }

    pub(crate) fn arm(&mut self, notify: Notify, waker: Waker) {
        let wider = self.armed.as_ref().is_some_and(|armed| armed.0 == Notify::Next);
        self.armed = Some((if wider { Notify::Next } else { notify }, waker));
    }

    #[inline]
    pub(super) fn push(&mut self, item: T, solicited: bool) {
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
