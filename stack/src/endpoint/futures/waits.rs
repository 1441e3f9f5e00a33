//! The waits of the verbs as futures.
//!
//! A future owns nothing but its place among the waiters. It takes its result from the engine in
//! the poll that returns it, so dropping it at any other time loses nothing.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;

use super::driver::{self, Output};
use crate::endpoint::{
    CompletionQueue, ConnectionRequest, Endpoint, EventQueue, Handshake, Listener, QueuePair,
};
use crate::engine::Engine;
use crate::queues::Topic;
use crate::{Completion, ConnectionInfo, Event, Result};

impl CompletionQueue {
    /// The oldest completion, once there is one. Of several tasks that wait, one gets it.
    ///
    /// Dropping the future takes nothing from the queue and cancels no work: the next wait or
    /// poll finds the completion, with its buffers.
    ///
    /// ```
    /// use placewire::{Buffer, Endpoint, Work};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let endpoint = Endpoint::new()?;
    /// let (sends, receives) = (endpoint.completion_queue(16)?, endpoint.completion_queue(16)?);
    /// let domain = endpoint.protection_domain();
    /// let (client, server) = (domain.queue_pair(&sends)?, domain.queue_pair(&receives)?);
    /// let listener = endpoint.listen("127.0.0.1:0".parse()?)?;
    /// server.post_receive(0, Buffer::zeroed(5))?;
    /// tokio::try_join!(client.connect_async(listener.address(), ()), async {
    ///     listener.wait_async().await.accept(&server, ())
    /// })?;
    ///
    /// // Nothing comes in time, and the receive stays posted.
    /// let brief = Duration::from_millis(10);
    /// assert!(tokio::time::timeout(brief, receives.wait_async()).await.is_err());
    ///
    /// client.post(Work::send(Buffer::from("hello")))?;
    /// let received = receives.wait_async().await;
    /// received.result()?;
    /// assert_eq!(&received.into_buffers().next().ok_or("no buffer")?[..], b"hello");
    /// # Ok(())
    /// # }
    /// ```
    pub async fn wait_async(&self) -> Completion {
        let take = |engine: &mut Engine| self.notify_queue(engine).items.pop_front();
        until(&self.0.endpoint, Topic::Completions(self.0.key), take).await
    }
}

impl EventQueue {
    /// The oldest event, once there is one. Dropping the future takes nothing from the queue.
    pub async fn wait_async(&self) -> Event {
        until(&self.endpoint, Topic::Events, Self::take).await
    }
}

impl Listener {
    /// The oldest request, once there is one. Dropping the future leaves it with the listener.
    pub async fn wait_async(&self) -> ConnectionRequest {
        let take = |engine: &mut Engine| engine.take_incoming(self.0.key);
        self.request(until(&self.0.endpoint, Topic::Object(self.id()), take).await)
    }
}

impl QueuePair {
    /// Connects to a listener, and waits for its answer. If the future is dropped after its first
    /// poll, connecting goes on: [`QueuePair::wait_connected_async`] takes the wait up again, and
    /// [`QueuePair::abort`] ends the attempt.
    ///
    /// # Errors
    ///
    /// As for [`QueuePair::connect`].
    pub async fn connect_async(
        &self,
        address: SocketAddr,
        handshake: impl Into<Handshake>,
    ) -> Result<ConnectionInfo> {
        self.start_connect(address, handshake)?;
        self.wait_connected_async().await
    }

    /// Waits until connecting has succeeded or failed. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// As for [`QueuePair::wait_connected`].
    pub async fn wait_connected_async(&self) -> Result<ConnectionInfo> {
        until(&self.endpoint, Topic::Object(self.id()), |engine| self.answer(engine)).await
    }

    /// Waits until the connection has closed, from either end. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// That of [`QueuePair::error`], unless it closed in good order.
    pub async fn wait_closed_async(&self) -> Result<()> {
        until(&self.endpoint, Topic::Object(self.id()), |engine| self.ending(engine)).await
    }
}

pub(super) async fn until<T>(
    endpoint: &Endpoint,
    topic: Topic,
    mut take: impl FnMut(&mut Engine) -> Option<T>,
) -> T {
    let mut waiter = Waiter { endpoint, topic, ticket: None };
    poll_fn(|context| {
        // It looks and signs up under one lock, so that no news falls between the two.
        driver::poll(endpoint, context, |engine, context| {
            let found = take(engine).map_or(Poll::Pending, Poll::Ready);
            if found.is_pending() {
                let ticket = *waiter.ticket.get_or_insert_with(|| engine.new_id());
                engine.resources.waiters.add(topic, ticket, context.waker());
            }
            (found, Output::None)
        })
    })
    .await
}

/// A future's place among the waiters, which it gives up when it is dropped.
struct Waiter<'a> {
    endpoint: &'a Endpoint,
    topic: Topic,
    ticket: Option<u64>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            // Bound, so that it is dropped after the lock is.
            let _waker = self.endpoint.lock().resources.waiters.remove(self.topic, ticket);
        }
    }
}
