//! Protection domains, and the receive queues that their queue pairs can share.

use std::sync::Arc;

use super::{Endpoint, check_depth};
use crate::limits::MAX_QUEUE_DEPTH;
use crate::queues::{Receive, ReceiveQueue};
use crate::{PostError, Result, ScatterList};

/// A group of regions and queue pairs. An STag is useless outside its domain, so give peers that
/// do not trust each other a domain each.
#[derive(Clone)]
pub struct ProtectionDomain {
    pub(super) endpoint: Endpoint,
    pub(super) id: u64,
}

impl ProtectionDomain {
    /// A queue of up to `depth` receives, for any number of this domain's queue pairs.
    ///
    /// # Errors
    ///
    /// [`LimitReached`](crate::ErrorKind::LimitReached) if `depth` is above [`MAX_QUEUE_DEPTH`].
    pub fn shared_receive_queue(&self, depth: usize) -> Result<SharedReceiveQueue> {
        check_depth("shared receive queue", depth, MAX_QUEUE_DEPTH)?;
        let mut engine = self.endpoint.lock();
        let queue = ReceiveQueue::new(depth, engine.resources.checks_receives_late);
        let (key, id) = (engine.resources.shared_receives.insert(queue), engine.new_id());
        Ok(SharedReceiveQueue(Arc::new(SharedQueue { domain: self.clone(), key, id })))
    }
}

/// Receives that several queue pairs draw on. Each completes on the queue pair that used it, and
/// those that are unused outlive any connection.
#[derive(Clone)]
pub struct SharedReceiveQueue(pub(super) Arc<SharedQueue>);

pub(super) struct SharedQueue {
    pub(super) domain: ProtectionDomain,
    pub(super) key: usize,
    id: u64,
}

impl SharedReceiveQueue {
    /// The number that its events carry.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Offers `memory` for the next Send to any of the queue pairs.
    ///
    /// # Errors
    ///
    /// As for [`QueuePair::post_receive`](crate::QueuePair::post_receive), except that no completion queue is looked at.
    pub fn post_receive(&self, id: u64, memory: impl Into<ScatterList>) -> Result<(), PostError> {
        let (SharedQueue { domain, key, .. }, receive) =
            (&*self.0, Receive { id, memory: memory.into() });
        domain.endpoint.lock().post_shared_receive(*key, domain.id, receive)
    }

    /// How many receives are posted and unused.
    pub fn available(&self) -> usize {
        self.0.domain.endpoint.lock().resources.shared_receives[self.0.key].len()
    }

    /// Asks for one [`Event::LowWater`](crate::Event::LowWater), when a message next leaves
    /// fewer than `mark` receives. It is lost if the endpoint has no event queue then.
    pub fn arm_low_water(&self, mark: usize) {
        self.0.domain.endpoint.lock().resources.shared_receives[self.0.key]
            .arm_low_water(self.0.id, mark);
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // Bound, so that its buffers are freed after the lock is.
        let _queue = self.domain.endpoint.lock().resources.shared_receives.remove(self.key);
    }
}
