//! Completion queues and the event queue: polled, waited on, or watched through a descriptor.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use placewire_sys::wake::EventFd;

use super::{Endpoint, check_depth};
use crate::engine::Engine;
use crate::limits::MAX_COMPLETIONS;
use crate::queues::NotifyQueue;
use crate::{Completion, Error, Event, Notify, Result};

fn new_eventfd() -> Result<Arc<EventFd>> {
    EventFd::new().map(Arc::new).map_err(|error| Error::system("make a queue", error))
}

/// True if the queue is empty.
fn arm<T>(
    endpoint: &Endpoint,
    eventfd: &Arc<EventFd>,
    notify: Notify,
    notify_queue: impl FnOnce(&mut Engine) -> Option<&mut NotifyQueue<T>>,
) -> bool {
    let mut engine = endpoint.lock();
    eventfd.clear();
    engine.hand_over();
    notify_queue(&mut engine).is_none_or(|notify_queue| {
        notify_queue.arm(notify, Arc::clone(eventfd).into());
        notify_queue.items.is_empty()
    })
}

/// Where the work of one or more queue pairs completes, whatever their transports.
///
/// To wait for it beside other descriptors, [`arm`](CompletionQueue::arm) it and watch [`AsFd`].
#[derive(Clone)]
pub struct CompletionQueue(pub(super) Arc<Completions>);

pub(super) struct Completions {
    pub(super) endpoint: Endpoint,
    pub(super) key: usize,
    pub(super) eventfd: Arc<EventFd>,
}

impl CompletionQueue {
    pub(super) fn new(endpoint: &Endpoint, depth: usize) -> Result<Self> {
        check_depth("completion queue", depth, MAX_COMPLETIONS)?;
        if depth == 0 {
            return Err(Error::invalid("a completion queue needs a depth of at least 1"));
        }
        Ok(Self::with_eventfd(endpoint, depth, new_eventfd()?))
    }

    /// One that is never armed, and so can share its descriptor with all of its kind.
    #[cfg(feature = "tokio")]
    pub(super) fn without_descriptor(endpoint: &Endpoint) -> Result<Self> {
        static UNUSED: std::sync::OnceLock<Arc<EventFd>> = std::sync::OnceLock::new();
        let eventfd = UNUSED.get().cloned().map_or_else(new_eventfd, Ok)?;
        Ok(Self::with_eventfd(endpoint, 1, Arc::clone(UNUSED.get_or_init(|| eventfd))))
    }

    pub(super) fn with_eventfd(endpoint: &Endpoint, depth: usize, eventfd: Arc<EventFd>) -> Self {
        let key = endpoint.lock().resources.completions.insert(NotifyQueue::new(depth));
        Self(Arc::new(Completions { endpoint: endpoint.clone(), key, eventfd }))
    }

    /// The oldest completion, without waiting. If there is none, it first drives the connections.
    #[inline]
    pub fn poll(&self) -> Option<Completion> {
        self.0.endpoint.shared().poll(|engine| self.notify_queue(engine).items.pop_front())
    }

    /// Like [`CompletionQueue::poll`], but appends up to `most` to `out` and returns how many.
    pub fn poll_many(&self, out: &mut Vec<Completion>, most: usize) -> usize {
        let taken = self.0.endpoint.shared().poll(|engine| {
            let items = &mut self.notify_queue(engine).items;
            let count = items.len().min(most);
            out.extend(items.drain(..count));
            (count > 0).then_some(count)
        });
        taken.unwrap_or(0)
    }

    /// Whether a successful completion waits here for the queue pair with this
    /// [id](crate::QueuePair::id). It takes none and drives nothing.
    pub fn holds_success_of(&self, queue_pair: u64) -> bool {
        let is_wanted = |it: &Completion| it.queue_pair() == queue_pair && it.result().is_ok();
        self.notify_queue(&mut self.0.endpoint.lock()).items.iter().any(is_wanted)
    }

    /// The oldest completion, sleeping for up to `timeout` until there is one.
    pub fn wait(&self, timeout: Duration) -> Option<Completion> {
        self.0.endpoint.shared().wait(timeout, |engine| self.notify_queue(engine).items.pop_front())
    }

    /// Clears the descriptor, and makes it readable again when a new completion that `notify`
    /// names arrives. Returns whether the queue is empty; if it is not, poll before sleeping.
    /// An arming for [`Notify::Next`] that has not fired is not narrowed by a later one.
    pub fn arm(&self, notify: Notify) -> bool {
        arm(&self.0.endpoint, &self.0.eventfd, notify, |engine| Some(self.notify_queue(engine)))
    }

    /// Like [`CompletionQueue::arm`], but wakes `waker`, once, in place of the descriptor. A
    /// queue has one arming, so the latest call of either kind says what is woken.
    ///
    /// `waker` is woken and dropped under the endpoint's lock. If it uses or drops one of the
    /// endpoint's handles then, it deadlocks. So it is for signalling an eventfd, and not for a task.
    pub fn arm_waker(&self, notify: Notify, waker: Waker) -> bool {
        let mut engine = self.0.endpoint.lock();
        engine.hand_over();
        let notify_queue = self.notify_queue(&mut engine);
        notify_queue.arm(notify, waker);
        notify_queue.items.is_empty()
    }

    #[inline]
    pub(super) fn notify_queue<'a>(
        &self,
        engine: &'a mut Engine,
    ) -> &'a mut NotifyQueue<Completion> {
        &mut engine.resources.completions[self.0.key]
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.eventfd.as_fd()
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // Bound, so that its buffers are freed after the lock is.
        let _queue = {
            let resources = &mut self.endpoint.lock().resources;
            (resources.completions.remove(self.key), resources.mailboxes.remove(&self.key))
        };
    }
}

/// The [`Event`]s of an endpoint, for a program that serves many connections from one thread.
///
/// To wait for it beside other descriptors, [`arm`](EventQueue::arm) it and watch [`AsFd`].
pub struct EventQueue {
    pub(super) endpoint: Endpoint,
    eventfd: Arc<EventFd>,
}

impl EventQueue {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Self> {
        let eventfd = new_eventfd()?;
        let mut engine = endpoint.lock();
        if engine.resources.events.is_some() {
            return Err(Error::invalid("an endpoint has only one event queue"));
        }
        engine.resources.events = Some(NotifyQueue::new(0));
        engine.announce_listeners();
        Ok(Self { endpoint: endpoint.clone(), eventfd })
    }

    /// The oldest event, without waiting. If there is none, it first drives the connections.
    pub fn poll(&self) -> Option<Event> {
        self.endpoint.shared().poll(Self::take)
    }

    /// The oldest event, sleeping for up to `timeout` until there is one.
    pub fn wait(&self, timeout: Duration) -> Option<Event> {
        self.endpoint.shared().wait(timeout, Self::take)
    }

    /// Clears the descriptor, and makes it readable again when a new event arrives. Returns
    /// whether the queue is empty; if it is not, poll before sleeping.
    pub fn arm(&self) -> bool {
        arm(&self.endpoint, &self.eventfd, Notify::Next, |engine| engine.resources.events.as_mut())
    }

    pub(super) fn take(engine: &mut Engine) -> Option<Event> {
        engine.resources.events.as_mut()?.items.pop_front()
    }
}

impl AsFd for EventQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        self.endpoint.lock().resources.events = None;
    }
}
