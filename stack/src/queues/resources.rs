//! What the connections of an endpoint share.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::mailbox::Mailbox;
use super::waiters::{Topic, Waiters};
use super::{Completion, NotifyQueue, Receive, ReceiveQueue};
use crate::memory::{RegionTable, Scope};
use crate::{Error, ErrorKind, Result};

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

pub(crate) struct Resources {
    pub(crate) regions: RegionTable,
    pub(crate) writes_placed: u64,
    /// For the receive queues that are made from now on.
    pub(crate) checks_receives_late: bool,
    pub(crate) completions: Slab<NotifyQueue<Completion>>,
    /// By the keys of the completion queues whose places they take.
    pub(crate) mailboxes: FxHashMap<usize, Mailbox>,
    pub(crate) shared_receives: Slab<ReceiveQueue>,
    /// `None` until the program asks for events, since nobody would take them.
    pub(crate) events: Option<NotifyQueue<Event>>,
    pub(crate) waiters: Waiters,
}

impl Resources {
    pub(crate) fn new(regions: RegionTable) -> Self {
        Self {
            regions,
            writes_placed: 0,
            checks_receives_late: false,
            completions: Slab::new(),
            mailboxes: FxHashMap::default(),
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
    pub(crate) fn complete(&mut self, queue: usize, mut completion: Completion) {
        if cfg!(feature = "tokio")
            && let Some(mailbox) = self.mailboxes.get_mut(&queue)
        {
            return mailbox.deliver(completion, &mut self.waiters);
        }
        let (solicited, completions) =
            (completion.solicited || completion.error.is_some(), &mut self.completions[queue]);
        if let Some(clock) = completions.clock {
            completion.timestamp = clock();
        }
        completions.push(completion, solicited);
        self.waiters.wake(Topic::Completions(queue));
    }

    #[inline]
    pub(crate) fn mailbox(&mut self, queue: usize) -> (&mut Mailbox, &mut Waiters) {
        (
            self.mailboxes.get_mut(&queue).expect("it lasts as long as its queue pair"),
            &mut self.waiters,
        )
    }

    /// No more messages will come, beyond those that are held.
    pub(crate) fn wake_receivers(&mut self, queue: usize) {
        let (mailbox, waiters) = self.mailbox(queue);
        mailbox.wake_receivers(waiters);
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

/// Where a queue pair's receives come from.
pub(crate) enum ReceiveSource {
    Own(ReceiveQueue),
    Shared(usize),
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Mailbox(usize),
}

impl ReceiveSource {
    #[inline(always)]
    pub(crate) fn take(&mut self, resources: &mut Resources) -> Option<Receive> {
        let shared = match self {
            Self::Own(queue) => return queue.posted.pop_front(),
            Self::Mailbox(key) => return resources.mailbox(*key).0.take_receive(),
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
            Self::Mailbox(_) => return,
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
            Self::Shared(_) | Self::Mailbox(_) => None,
        }
    }
}
