//! The tasks that wait, each for one object, so that news wakes only those whom it concerns.

use std::collections::BTreeMap;
use std::task::Waker;

use smallvec::SmallVec;

use crate::Buffer;
use crate::memory::BufferStack;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// The completion queue with this key.
    Completions(usize),
    /// The queue pair, listener or plain stream with this id.
    Object(u64),
    Events,
}

/// Several tasks may wait for one topic, so each has a ticket too.
#[derive(Default)]
pub(crate) struct Waiters {
    waiting: BTreeMap<(Topic, u64), Waker>,
    due: Wakeups,
}

/// Wakes its tasks, and frees its buffers, when it is dropped. That has to be outside the engine's lock,
/// since a waker may poll or drop its task, whose handles take the lock.
#[derive(Default)]
pub(crate) struct Wakeups {
    wakers: SmallVec<[Waker; 2]>,
    buffers: BufferStack,
}

impl Waiters {
    #[cfg(feature = "tokio")]
    pub(crate) fn add(&mut self, topic: Topic, ticket: u64, waker: &Waker) {
        let known = self.waiting.entry((topic, ticket)).or_insert_with(|| waker.clone());
        if !known.will_wake(waker) {
            self.due.wakers.push(std::mem::replace(known, waker.clone()));
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn remove(&mut self, topic: Topic, ticket: u64) -> Option<Waker> {
        self.waiting.remove(&(topic, ticket))
    }

    /// Makes all due, since any one of them may be dropped before it looks.
    #[inline]
    pub(crate) fn wake(&mut self, topic: Topic) {
        if cfg!(feature = "tokio") && !self.waiting.is_empty() {
            let concerned = self.waiting.extract_if((topic, 0)..=(topic, u64::MAX), |_, _| true);
            self.due.wakers.extend(concerned.map(|(_, waker)| waker));
        }
    }

    #[inline]
    pub(crate) fn wake_task(&mut self, waker: Waker) {
        self.due.wakers.push(waker);
    }

    /// The one that is replaced is woken, which does no harm, and drops it outside the lock.
    #[inline]
    pub(crate) fn replace(&mut self, known: &mut Waker, latest: &Waker) {
        if !known.will_wake(latest) {
            self.wake_task(std::mem::replace(known, latest.clone()));
        }
    }

    pub(crate) fn free(&mut self, buffer: Buffer) {
        self.due.buffers.push(buffer);
    }

    #[inline]
    pub(crate) fn has_tasks_due(&self) -> bool {
        cfg!(feature = "tokio") && !self.due.wakers.is_empty()
    }

    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<Wakeups> {
        let any = self.has_tasks_due() || cfg!(feature = "tokio") && !self.due.buffers.is_empty();
        any.then(|| std::mem::take(&mut self.due))
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}
