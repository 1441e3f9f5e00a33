//! Posted receives: a queue pair's own, or a queue that several share.

use std::collections::VecDeque;

use super::notify::{enqueue, queue_for};
use super::{Completion, Operation};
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
    pub(crate) posted: VecDeque<Receive>,
    pub(crate) depth: usize,
    /// A receive with bad memory is taken, and fails when a Send comes for it.
    checks_late: bool,
    /// The shared queue's id and low-water mark, while it is armed.
    pub(super) low_water: Option<(u64, usize)>,
}

impl ReceiveQueue {
    pub(crate) fn new(depth: usize, checks_late: bool) -> Self {
        Self { posted: queue_for(depth), depth, checks_late, low_water: None }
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
        if let Err(error) = checked
            && !(self.checks_late && error.kind() == ErrorKind::LocalProtection)
        {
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
