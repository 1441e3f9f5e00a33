//! The completion queue of a connection whose operations are futures: each completion goes to the
//! future that waits for it, and messages get buffers as they come.
#![cfg_attr(not(feature = "tokio"), allow(dead_code))]

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use slab::Slab;

use super::waiters::Waiters;
use super::{Completion, Operation, Receive};
use crate::memory::BufferStack;
use crate::{Buffer, Buffers, Error};

/// While so much waits to be received, the peer is held back.
const INBOX_BYTES: usize = 1 << 20;
/// What a buffer counts for beyond its bytes, so that empty ones are limited too.
const OVERHEAD: usize = 256;
/// How much of what dropped futures leave behind is kept for the program.
const LEFT_BYTES: usize = 64 << 20;
const LEFT_BUFFERS: usize = 1024;

enum Slot {
    /// By a future, which has left its waker once it has had to wait.
    Awaited(Option<Waker>),
    Complete(Completion),
    /// Its future was dropped.
    Abandoned,
    /// It never had one.
    Unwatched,
}

pub(crate) struct Mailbox {
    pub(crate) max_message: usize,
    /// By the id of their work.
    operations: Slab<Slot>,
    messages: VecDeque<Buffer>,
    message_bytes: usize,
    /// The tasks that wait for a message, oldest first. Each message wakes one.
    receivers: VecDeque<(u64, Waker)>,
    /// The buffers of those that brought one.
    offered: VecDeque<(u64, Buffer)>,
    /// That of a message that came early and was copied, for the next such.
    spare: Option<Buffer>,
    left: VecDeque<Buffer>,
    left_bytes: usize,
    /// The first failure of work that had no future to tell.
    pub(crate) unseen_failure: Option<Error>,
}

impl Mailbox {
    pub(crate) fn new(max_message: usize) -> Self {
        let (operations, messages, receivers, offered, left) = Default::default();
        Self {
            max_message,
            operations,
            messages,
            message_bytes: 0,
            receivers,
            offered,
            spare: None,
            left,
            left_bytes: 0,
            unseen_failure: None,
        }
    }

    /// Returns the id for the work.
    #[inline]
    pub(crate) fn begin(&mut self) -> u64 {
        self.operations.insert(Slot::Awaited(None)) as u64
    }

    /// Ends an operation that has completed.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        id: u64,
        waker: &Waker,
        waiters: &mut Waiters,
    ) -> Poll<Completion> {
        match &mut self.operations[id as usize] {
            Slot::Awaited(Some(known)) => waiters.replace(known, waker),
            Slot::Awaited(none) => *none = Some(waker.clone()),
            _ => return self.detach(id).map_or(Poll::Pending, Poll::Ready),
        }
        Poll::Pending
    }

    /// Ends an operation that has completed, or else lets it end unseen.
    #[inline]
    pub(crate) fn detach(&mut self, id: u64) -> Option<Completion> {
        match std::mem::replace(&mut self.operations[id as usize], Slot::Unwatched) {
            Slot::Complete(completion) => {
                self.forget(id);
                Some(completion)
            }
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn forget(&mut self, id: u64) {
        self.operations.remove(id as usize);
    }

    /// The future is gone, and the work goes on.
    pub(crate) fn abandon(&mut self, id: u64, waiters: &mut Waiters) {
        match std::mem::replace(&mut self.operations[id as usize], Slot::Abandoned) {
            Slot::Awaited(Some(waker)) => waiters.wake_task(waker),
            Slot::Complete(completion) => self.deliver(completion, waiters),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, completion: Completion, waiters: &mut Waiters) {
        if matches!(completion.operation, Operation::Receive | Operation::ReceiveImmediate) {
            return self.deliver_message(completion, waiters);
        }
        let id = completion.id as usize;
        match std::mem::replace(&mut self.operations[id], Slot::Abandoned) {
            Slot::Awaited(waker) => {
                self.operations[id] = Slot::Complete(completion);
                return waker.into_iter().for_each(|waker| waiters.wake_task(waker));
            }
            Slot::Unwatched => {
                self.unseen_failure = self.unseen_failure.take().or(completion.error);
                completion.buffers.for_each(|buffer| waiters.free(buffer));
            }
            _ => completion.buffers.for_each(|buffer| self.leave(buffer, waiters)),
        }
        self.operations.remove(id);
    }

    /// Memory for the next message, unless too much waits already. It grows as the message arrives.
    #[inline]
    pub(super) fn take_receive(&mut self) -> Option<Receive> {
        (self.message_bytes < INBOX_BYTES).then(|| {
            let (id, buffer) = self
                .offered
                .pop_front()
                .unwrap_or_else(|| (0, self.spare.take().unwrap_or_default()));
            Receive { id, memory: buffer.into() }
        })
    }

    #[inline]
    fn deliver_message(&mut self, mut completion: Completion, waiters: &mut Waiters) {
        let mut message = completion.buffers.next().unwrap_or_default();
        if completion.error.is_some() {
            return if completion.id == 0 {
                waiters.free(message)
            } else {
                self.leave(message, waiters)
            };
        }
        match completion.value.filter(|_| completion.operation == Operation::ReceiveImmediate) {
            Some(value) => message.replace_with(&value.to_be_bytes()),
            None => message.set_len(completion.len as usize),
        }
        self.message_bytes += message.len() + OVERHEAD;
        self.messages.push_back(message);
        self.wake_receiver(waiters);
    }

    #[inline]
    fn wake_receiver(&mut self, waiters: &mut Waiters) {
        if let Some((_, waker)) = self.receivers.pop_front() {
            waiters.wake_task(waker);
        }
    }

    pub(super) fn wake_receivers(&mut self, waiters: &mut Waiters) {
        self.receivers.drain(..).for_each(|(_, waker)| waiters.wake_task(waker));
    }

    pub(crate) fn offer(&mut self, ticket: u64, buffer: Buffer) {
        self.offered.push_back((ticket, buffer));
    }

    #[inline]
    pub(crate) fn keep_as_spare(&mut self, mut buffer: Buffer) {
        buffer.set_len(0);
        self.spare = Some(buffer);
    }

    /// The oldest message.
    #[inline]
    pub(crate) fn take_message(&mut self) -> Option<Buffer> {
        let message = self.messages.pop_front()?;
        self.message_bytes -= message.len() + OVERHEAD;
        Some(message)
    }

    #[inline]
    pub(crate) fn await_message(&mut self, ticket: u64, waker: &Waker, waiters: &mut Waiters) {
        match self.receivers.iter_mut().find(|it| it.0 == ticket) {
            Some((_, known)) => waiters.replace(known, waker),
            None => self.receivers.push_back((ticket, waker.clone())),
        }
    }

    /// A task waits no longer. Returns the buffer that it offered, if no message has used it.
    #[inline]
    pub(crate) fn withdraw(&mut self, ticket: u64, waiters: &mut Waiters) -> Option<Buffer> {
        if let Some(at) = self.receivers.iter().position(|it| it.0 == ticket) {
            self.receivers.remove(at).into_iter().for_each(|it| waiters.wake_task(it.1));
        }
        let at = self.offered.iter().position(|it| it.0 == ticket)?;
        self.offered.remove(at).map(|it| it.1)
    }

    /// For when a task that may have been woken for a message has left without it.
    pub(crate) fn pass_on(&mut self, waiters: &mut Waiters) {
        if !self.messages.is_empty() {
            self.wake_receiver(waiters);
        }
    }

    /// Keeps a buffer for [`Mailbox::reclaim`], at the cost of the oldest.
    pub(crate) fn leave(&mut self, buffer: Buffer, waiters: &mut Waiters) {
        self.left_bytes += buffer.footprint();
        while (self.left_bytes > LEFT_BYTES || self.left.len() >= LEFT_BUFFERS)
            && let Some(oldest) = self.left.pop_front()
        {
            self.left_bytes -= oldest.footprint();
            waiters.free(oldest);
        }
        self.left.push_back(buffer);
    }

    pub(crate) fn reclaim(&mut self) -> Buffers {
        let mut stack = BufferStack::default();
        self.left.drain(..).for_each(|buffer| stack.push(buffer));
        self.left_bytes = 0;
        stack.take()
    }
}
