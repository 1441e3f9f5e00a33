//! The wait for a message.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::driver::{self, Output};
use crate::endpoint::QueuePair;
use crate::engine::Engine;
use crate::{Buffer, Result};

/// A message up to this size is copied under the engine's lock, which lets the next one reuse its memory.
const SHORT: usize = 1024;

/// It takes a message only in the poll that returns it.
pub(super) struct Receiving<'a> {
    pair: &'a QueuePair,
    mailbox: usize,
    /// The program's memory for the message, until the mailbox has it.
    buffer: Option<Buffer>,
    /// While the mailbox knows of it.
    ticket: Option<u64>,
}

impl<'a> Receiving<'a> {
    #[inline]
    pub(super) fn new(pair: &'a QueuePair, mailbox: usize, buffer: Option<Buffer>) -> Self {
        Self { pair, mailbox, buffer, ticket: None }
    }

    #[inline]
    fn look(
        &mut self,
        engine: &mut Engine,
        context: &Context<'_>,
    ) -> (Poll<Result<Option<Buffer>>>, Output) {
        let (mailbox, waiters) = engine.resources.mailbox(self.mailbox);
        if let Some(mut message) = mailbox.take_message() {
            if let Some(ticket) = self.ticket.take() {
                self.buffer = mailbox.withdraw(ticket, waiters);
            }
            if message.is_vec_within(SHORT)
                && let Some(mut own) = self.buffer.take()
            {
                own.replace_with(&message);
                mailbox.keep_as_spare(std::mem::replace(&mut message, own));
            }
            let was_held = engine.deliver_held(self.pair.key);
            return (
                Poll::Ready(Ok(Some(message))),
                if was_held { Output::Queued } else { Output::None },
            );
        }
        if let Some(ending) = self.pair.ending(engine) {
            return (Poll::Ready(ending.map(|()| None)), Output::None);
        }
        let ticket = *self.ticket.get_or_insert_with(|| engine.new_id());
        let (mailbox, waiters) = engine.resources.mailbox(self.mailbox);
        if let Some(buffer) = self.buffer.take() {
            mailbox.offer(ticket, buffer);
        }
        mailbox.await_message(ticket, context.waker(), waiters);
        (Poll::Pending, Output::None)
    }
}

impl Future for Receiving<'_> {
    type Output = Result<Option<Buffer>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let found = driver::poll(&this.pair.endpoint, context, |engine, it| this.look(engine, it));
        // A long message came before the buffer did.
        found.map_ok(|message| {
            message.map(|message| match this.buffer.take() {
                Some(mut own) => {
                    own.replace_with(&message);
                    own
                }
                None => message,
            })
        })
    }
}

impl Drop for Receiving<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_none() && self.buffer.is_none() {
            return;
        }
        let mut engine = self.pair.endpoint.lock();
        let (mailbox, waiters) = engine.resources.mailbox(self.mailbox);
        let offered = self.ticket.and_then(|ticket| mailbox.withdraw(ticket, waiters));
        if let Some(buffer) = offered.or(self.buffer.take()) {
            mailbox.leave(buffer, waiters);
        }
        mailbox.pass_on(waiters);
    }
}
