//! Posted receives: a queue pair's own, or a queue that several share.

use std::collections::VecDeque;

use super::resources::{enqueue, queue_for};
use super::{Completion, Event, Operation, Resources};
use crate::memory::{Access, BufferStack, RegionTable, ScatterList, Scope};
use crate::{Error, ErrorKind, PostError};

pub(crate) struct Receive {
    pub(crate) id: u64,
    pub(crate) memory: ScatterList,
}

impl Receive {
    #[inline(always)]
    pub(crate) fn into_completion(mut self, queue_pair: u64, operation: Operation) -> Completion {
        let mut returned = BufferStack::default();
        self.memory.give_back(&mut returned);
        Completion::new(self.id, queue_pair, operation, returned.take())
    }
}

pub(crate) struct ReceiveQueue {
    posted: VecDeque<Receive>,
    depth: usize,
    /// The shared queue's id and low-water mark, while it is armed.
    low_water: Option<(u64, usize)>,
}

impl ReceiveQueue {
    pub(crate) fn new(depth: usize) -> Self {
        Self { posted: queue_for(depth), depth, low_water: None }
    }

    #[inline]
    pub(crate) fn post(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        mut receive: Receive,
    ) -> Result<(), PostError> {
        let checked = if self.posted.len() >= self.depth {
            Err(Error::fixed(ErrorKind::QueueFull, "the receive queue is full; make it deeper"))
        } else {
            receive.memory.check(regions, scope, Access::LOCAL_WRITE)
        };
        if let Err(error) = checked {
            return Err(PostError::new(error, receive.memory));
        }
        enqueue(&mut self.posted, receive);
        Ok(())
    }

    pub(crate) fn arm_low_water(&mut self, id: u64, mark: usize) {
        self.low_water = Some((id, mark));
    }

    pub(crate) fn len(&self) -> usize {
        self.posted.len()
    }
}

/// Where a queue pair's receives come from.
pub(crate) enum ReceiveSource {
    Own(ReceiveQueue),
    Shared(usize),
}

impl ReceiveSource {
    #[inline(always)]
    pub(crate) fn take(&mut self, resources: &mut Resources) -> Option<Receive> {
        let shared = match self {
            Self::Own(queue) => return queue.posted.pop_front(),
            Self::Shared(key) => &mut resources.shared_receives[*key],
        };
        let receive = shared.posted.pop_front()?;
        let left = shared.len();
        if let Some((id, _)) = shared.low_water.take_if(|&mut (_, mark)| left < mark) {
            resources.announce(Event::LowWater(id));
        }
        Some(receive)
    }

    #[inline]
    pub(crate) fn prefetch_next(&mut self, resources: &mut Resources, scope: Scope) {
        let queue = match self {
            Self::Own(queue) => queue,
            Self::Shared(key) => &mut resources.shared_receives[*key],
        };
        if let Some(next) = queue.posted.front_mut() {
            next.memory.prefetch_start(&mut resources.regions, scope);
        }
    }

    /// The next receive to flush. Those of a shared queue stay for the other queue pairs.
    pub(crate) fn take_own(&mut self) -> Option<Receive> {
        match self {
            Self::Own(queue) => queue.posted.pop_front(),
            Self::Shared(_) => None,
        }
    }
}
