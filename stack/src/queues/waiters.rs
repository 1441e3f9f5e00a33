//! The tasks that wait, each for one object, so that news wakes only those whom it concerns.

use std::collections::BTreeMap;
use std::task::Waker;

use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// The completion queue with this key.
    Completions(usize),
    /// The queue pair or listener with this id.
    Object(u64),
    Events,
}

/// Several tasks may wait for one topic, so each has a ticket too.
#[derive(Default)]
pub(crate) struct Waiters {
    waiting: BTreeMap<(Topic, u64), Waker>,
    due: SmallVec<[Waker; 1]>,
}

/// Wakes its tasks when it is dropped. That has to be outside the engine's lock, since a waker may
/// poll or drop its task, whose handles take the lock.
pub(crate) struct Wakeups(SmallVec<[Waker; 1]>);

impl Waiters {
    #[cfg(feature = "tokio")]
    pub(crate) fn add(&mut self, topic: Topic, ticket: u64, waker: Waker) -> Option<Waker> {
        self.waiting.insert((topic, ticket), waker)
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
            self.due.extend(concerned.map(|(_, waker)| waker));
        }
    }

    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<Wakeups> {
        let any = cfg!(feature = "tokio") && !self.due.is_empty();
        any.then(|| Wakeups(std::mem::take(&mut self.due)))
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
