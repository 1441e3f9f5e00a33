//! Plain TCP as [`AsyncRead`] and [`AsyncWrite`].

use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::dial::try_each;
use super::driver::{self, Output};
use super::waits::until;
use crate::endpoint::plain::{READER, SHUT_DOWN, WRITER};
use crate::engine::Engine;
use crate::queues::Topic;
use crate::{Endpoint, Result, Stream, StreamListener};

impl Endpoint {
    /// Like [`Endpoint::connect_stream`], for an address as [`Connection::connect`](crate::Connection::connect)
    /// takes it. Dropping the future ends the attempt.
    ///
    /// # Errors
    ///
    /// Those of [`resolve`](crate::resolve) and of [`Endpoint::connect_stream`].
    pub async fn connect_stream_async(&self, address: impl Display) -> Result<Stream> {
        try_each(address.to_string(), |address| async move {
            let mut stream = Stream::start_connect(self, address)?;
            until(self, Topic::Object(stream.link.serial), |engine| stream.answer(engine)).await?;
            Ok(stream)
        })
        .await
    }
}

impl StreamListener {
    /// The oldest new connection, once there is one. Dropping the future leaves it with the listener.
    pub async fn accept_async(&self) -> Stream {
        let take = |engine: &mut Engine| engine.take_incoming(self.0.key);
        let (link, info) = until(&self.0.endpoint, Topic::Object(self.id()), take).await;
        Stream::new(&self.0.endpoint, link, info)
    }
}

impl Stream {
    /// Each direction has a `ticket`, and remembers one task.
    #[inline]
    fn poll_with<T>(
        &self,
        context: &mut Context<'_>,
        ticket: u64,
        call: impl FnOnce(&mut Engine) -> Poll<Result<T>>,
    ) -> Poll<io::Result<T>> {
        let found = driver::poll(&self.endpoint, context, |engine, context| {
            let found = call(engine);
            if found.is_pending() {
                engine.resources.waiters.add(
                    Topic::Object(self.link.serial),
                    ticket,
                    context.waker(),
                );
            }
            // A read may have opened the window.
            (found, Output::Queued)
        });
        found.map_err(io::Error::from)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = out.remaining();
        self.poll_with(context, READER, |engine| {
            engine.take_plain(self.link, room, |bytes| out.put_slice(bytes))
        })
    }
}

/// A flush waits until the bytes are as safe as they would be in a socket.
impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.shut_down.load(Ordering::Relaxed) {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, SHUT_DOWN)));
        }
        self.poll_with(context, WRITER, |engine| engine.queue_plain(self.link, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_with(context, WRITER, |engine| engine.flush_plain_as_a_socket(self.link))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Stream::shutdown(&self);
        Poll::Ready(Ok(()))
    }
}
