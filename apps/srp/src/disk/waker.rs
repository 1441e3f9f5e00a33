//! Wakes the thread that sleeps on the completion queue.

use std::sync::atomic::{AtomicBool, Ordering, fence};

use placewire::{CompletionQueue, Endpoint, QueuePair};

/// A closed queue pair, on which a posting completes at once. This lets the network thread sleep
/// in the engine's own wait, and so drive the connections itself.
pub(super) struct Waker {
    closed: QueuePair,
    wanted: AtomicBool,
}

impl Waker {
    pub(super) fn new(endpoint: &Endpoint, queue: &CompletionQueue) -> placewire::Result<Self> {
        let closed = endpoint.protection_domain().queue_pair(queue)?;
        closed.abort();
        Ok(Self { closed, wanted: AtomicBool::new(false) })
    }

    /// Runs `sleep` unless `is_ready`. A later [`Self::wake`] ends it.
    pub(super) fn sleep_unless(&self, is_ready: impl FnOnce() -> bool, sleep: impl FnOnce()) {
        self.wanted.store(true, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        if !is_ready() {
            sleep();
        }
        self.wanted.store(false, Ordering::SeqCst);
    }

    /// To be called once `is_ready` would hold. It takes the engine's lock only for a sleeper.
    pub(super) fn wake(&self) {
        fence(Ordering::SeqCst);
        if self.wanted.swap(false, Ordering::SeqCst) {
            // It fails only if the completion queue is full, and then nobody sleeps on it.
            let _ = self.closed.post_receive(0, ());
        }
    }
}
