//! What the handles offer to `placewire-verbs` alone. None of it is part of the promised API.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::listener::Listening;
use super::{CompletionQueue, Endpoint, Handshake, Listener, ProtectionDomain};
use super::{QueuePair, SharedReceiveQueue};
use crate::limits::MAX_COMPLETIONS;
use crate::memory::sums::RunningCrc;
use crate::memory::{BufferStack, Scope};
use crate::net::{Families, Service};
use crate::queues::{Action, SendWith};
use crate::{Access, Completion, Operation, Result, ScatterList, Work};

#[doc(hidden)]
impl Endpoint {
    /// Has the background thread drive the endpoint from now on, since the caller is about to block.
    pub fn hand_over(&self) {
        self.lock().hand_over();
    }

    /// Has a receive with bad memory fail only when a Send comes for it, as on an adapter.
    pub fn check_receives_late(&self) {
        self.lock().resources.checks_receives_late = true;
    }

    /// As [`Endpoint::listen`], but `[::]` leaves the port to others for IPv4.
    pub fn listen_to_one_family(&self, address: SocketAddr) -> Result<Listener> {
        Listening::new(self, (address, Families::Own), Service::Rdma).map(Listener)
    }
}

#[doc(hidden)]
impl Handshake {
    /// Offers or accepts those of docs/extensions.md.
    pub fn extensions(self) -> Self {
        Self { extensions: true, ..self }
    }

    /// Tries again and again while the listener is absent, rejects or hangs up.
    pub fn retry_until_accepted(self) -> Self {
        Self { retries_rejections: true, ..self.retry_refused(Duration::MAX) }
    }

    /// The byte of that name in IPv6, or the TOS of IPv4. 0 leaves it to the host.
    pub fn traffic_class(self, traffic_class: u8) -> Self {
        Self { traffic_class, ..self }
    }
}

#[doc(hidden)]
impl Work {
    /// Makes a Send or Write complete only once it is placed, as on InfiniBand.
    #[inline]
    pub fn confirmed(mut self, confirmed: bool) -> Self {
        self.confirmed = confirmed && matches!(self.action, Action::Send(_) | Action::Write { .. });
        self
    }

    /// A Send whose receive completes with `value`. It needs the extensions.
    #[inline]
    pub fn send_with_immediate(local: impl Into<ScatterList>, value: u32) -> Self {
        Self::new(Action::Send(SendWith::Immediate(value)), local.into())
    }

    /// Fails, and ends the connection, once all work before it has completed.
    pub fn failure(why: &'static str) -> Self {
        Self::new(Action::Fail(why), ScatterList::default())
    }
}

#[doc(hidden)]
impl Completion {
    /// By the clock of its queue, or 0.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.timestamp
    }
}

#[doc(hidden)]
impl CompletionQueue {
    /// A new queue of the greatest depth, which shares this one's descriptor.
    pub fn sibling(&self) -> Self {
        Self::with_eventfd(&self.0.endpoint, MAX_COMPLETIONS, Arc::clone(&self.0.eventfd))
    }

    /// Gives each completion a timestamp as it arrives. `clock` runs under the endpoint's lock.
    pub fn set_clock(&self, clock: fn() -> u64) {
        self.notify_queue(&mut self.0.endpoint.lock()).clock = Some(clock);
    }

    /// How many of the completions that wait are wanted. It takes none and drives nothing.
    pub fn count(&self, is_wanted: impl Fn(&Completion) -> bool) -> usize {
        self.notify_queue(&mut self.0.endpoint.lock())
            .items
            .iter()
            .filter(|it| is_wanted(it))
            .count()
    }

    /// Adds the success of a Send that went some other way than by `queue_pair`.
    pub fn add_send(&self, queue_pair: &QueuePair, id: u64) {
        let buffers = BufferStack::default().take();
        let completion = Completion::new(id, queue_pair.id(), Operation::Send, buffers);
        let mut engine = self.0.endpoint.lock();
        engine.resources.complete(self.0.key, completion);
        engine.has_changed = true;
    }
}

#[doc(hidden)]
impl ProtectionDomain {
    /// Appends the bytes of `memory` to `out`, with the checks of posting a Send.
    pub fn gather(&self, mut memory: ScatterList, out: &mut Vec<u8>) -> Result<()> {
        let regions = &mut self.endpoint.lock().resources.regions;
        let (scope, start) = (Scope { domain: self.id, queue_pair: 0 }, out.len());
        memory.check(regions, scope, Access::NONE)?;
        out.resize(start + memory.len(), 0);
        memory.gather(regions, scope, 0, &mut out[start..], &mut RunningCrc::default())
    }
}

#[doc(hidden)]
impl SharedReceiveQueue {
    /// The ids of all receives that are posted, which no longer are.
    pub fn take_all(&self) -> Vec<u64> {
        let queues = &mut self.0.domain.endpoint.lock().resources.shared_receives;
        queues[self.0.key].posted.drain(..).map(|receive| receive.id).collect()
    }

    /// Changes how many receives may be posted.
    pub fn set_depth(&self, depth: usize) {
        self.0.domain.endpoint.lock().resources.shared_receives[self.0.key].depth = depth;
    }
}

#[doc(hidden)]
impl QueuePair {
    /// Leaves the peer only these rights, whatever an STag grants.
    pub fn restrict_peer(&self, rights: Access) {
        self.endpoint.lock().resources.regions.restrict(self.id(), Some(rights));
    }

    /// Lets work complete before the peer has acknowledged it, so that it can be lost if this process
    /// is killed. Call it before connecting.
    pub fn complete_once_sent(&self) {
        self.endpoint.lock().connection(self.key).complete_once_sent();
    }

    /// Whether a Send waits for a receive.
    pub fn holds_a_send(&self) -> bool {
        self.endpoint.lock().connection(self.key).is_held()
    }

    /// How much more work the send queue takes.
    pub fn send_room(&self) -> usize {
        self.endpoint.lock().connection(self.key).send_room()
    }

    /// How long the peer's Sends wait for a receive, in place of the endpoint's setting.
    pub fn set_receive_wait(&self, wait: Duration) {
        self.endpoint.lock().connection(self.key).set_receive_wait(wait);
    }

    /// Has a Send that is cut off give its receive back to the shared queue.
    pub fn take_datagrams(&self) {
        self.endpoint.lock().connection(self.key).take_datagrams();
    }

    /// How long the peer's Sends wait for a receive, for each retry that the peer allows.
    pub fn set_rnr_timer(&self, timer: Duration) {
        self.endpoint.lock().connection(self.key).set_rnr_timer(timer);
    }

    /// How many of the peer's timers a Send may wait for a receive. 7 is no limit.
    pub fn set_rnr_retry(&self, count: u8) {
        self.endpoint.lock().set_rnr_retry(self.key, count);
    }
}
