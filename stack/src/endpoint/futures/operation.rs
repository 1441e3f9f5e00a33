//! One piece of work as a future.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::coop;

use super::driver::{self, Output};
use crate::endpoint::QueuePair;
use crate::engine::Engine;
use crate::{Completion, PostError, Work};

/// Its first poll always posts, so operations start in the order of their first polls. From then on the
/// engine owns the work and its memory.
pub(super) struct Operation<'a> {
    pair: &'a QueuePair,
    mailbox: usize,
    work: Option<Work>,
    /// While it is under way.
    id: Option<u64>,
}

impl<'a> Operation<'a> {
    #[inline]
    pub(super) fn new(pair: &'a QueuePair, mailbox: usize, work: Work) -> Self {
        Self { pair, mailbox, work: Some(work), id: None }
    }

    /// Starts it with nobody to wait for its end. It fails if the connection has ended.
    pub(super) fn detach(mut self, context: &Context<'_>) -> Poll<Result<(), PostError>> {
        driver::poll_now(&self.pair.endpoint, context, |engine, _| {
            let posted = self.post(engine).and_then(|id| {
                let (mailbox, waiters) = engine.resources.mailbox(self.mailbox);
                let ended = mailbox.detach(id).map(Completion::into_result).transpose()?;
                ended
                    .into_iter()
                    .flat_map(Completion::into_buffers)
                    .for_each(|it| waiters.free(it));
                Ok(())
            });
            (Poll::Ready(posted), Output::Queued)
        })
    }

    #[inline]
    fn post(&mut self, engine: &mut Engine) -> Result<u64, PostError> {
        let work = self.work.take().expect("it is not polled after its end");
        let id = engine.resources.mailbox(self.mailbox).0.begin();
        let posted = engine.queue(self.pair.key, work.id(id).signalled(true));
        posted.map(|()| id).inspect_err(|_| engine.resources.mailbox(self.mailbox).0.forget(id))
    }
}

impl Future for Operation<'_> {
    type Output = Result<Completion, PostError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let endpoint = &this.pair.endpoint;
        // A task that always finds its work done would otherwise never let another run.
        let budget = coop::poll_proceed(context);
        let found = driver::poll_now(endpoint, context, |engine, context| {
            let output = if this.id.is_none() { Output::Queued } else { Output::None };
            let id = match this.id.map_or_else(|| this.post(engine), Ok) {
                Ok(id) => *this.id.insert(id),
                Err(refusal) => return (Poll::Ready(Err(refusal)), Output::None),
            };
            let (mailbox, waiters) = engine.resources.mailbox(this.mailbox);
            let may_end = budget.is_ready();
            let found =
                if may_end { mailbox.poll(id, context.waker(), waiters) } else { Poll::Pending };
            this.id.take_if(|_| found.is_ready());
            (found.map(Ok), output)
        });
        if let (Poll::Ready(budget), true) = (budget, found.is_ready()) {
            budget.made_progress();
        }
        found.map(|completion| completion?.into_result())
    }
}

impl Drop for Operation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut engine = self.pair.endpoint.lock();
            let (mailbox, waiters) = engine.resources.mailbox(self.mailbox);
            mailbox.abandon(id, waiters);
        }
    }
}
