//! The client's end of the control connection, on which it asks how many wrong bytes the listener
//! has found. It asks now and then during a test, which shows each end that the other is alive.
//!
//! A question is one byte, which is 1 in the last. An answer is a 64-bit count, big-endian.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use placewire::{Buffer, CompletionQueue, ConnectionInfo, Endpoint, PathInfo, QueuePair, Work};

use super::plan::Plan;
use super::traffic::closed_early;
use super::wire::{Reply, Request};
use crate::failure::{Failure, Result, with_reason};
use crate::timing::LONGEST_KEEPALIVE;

pub struct Control {
    pair: QueuePair,
    completions: CompletionQueue,
    pub info: ConnectionInfo,
    timeout: Duration,
    /// `None` while a question is out.
    answer: Option<Buffer>,
    asked_at: Instant,
    heard_at: Instant,
    wrong_bytes: u64,
}

impl Control {
    pub fn open(
        endpoint: &Endpoint,
        addresses: &[SocketAddr],
        plan: Plan,
        timeout: Duration,
    ) -> Result<(Self, Reply)> {
        let completions = endpoint.completion_queue(4)?;
        let connected = placewire::try_addresses(addresses, |address| {
            let pair = endpoint.protection_domain().queue_pair(&completions)?;
            pair.connect(address, Request::Open(plan).to_bytes()).map(|info| (pair, info, address))
        });
        let (pair, info, address) = connected.map_err(with_reason)?;
        let reply = Reply::parse(&info.private_data).ok_or_else(|| {
            Failure::new(format_args!("{address} is not `placewire perf --listen`"))
        })?;
        let (answer, now) = (Some(Buffer::zeroed(8)), Instant::now());
        let (asked_at, heard_at, wrong_bytes) = (now, now, 0);
        let control =
            Self { pair, completions, info, timeout, answer, asked_at, heard_at, wrong_bytes };
        Ok((control, reply))
    }

    /// Its paths now, which are more than it had at first.
    pub fn paths(&self) -> Vec<PathInfo> {
        self.pair.info().map(|info| info.paths).unwrap_or_default()
    }

    /// Notes another sign that the listener is alive.
    #[inline]
    pub fn heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// Takes an answer and asks again, when it is time. Fails if the listener has gone.
    #[inline]
    pub fn keep_alive(&mut self, now: Instant) -> Result<()> {
        if now < self.asked_at + (self.timeout / 8).min(LONGEST_KEEPALIVE) {
            return Ok(());
        }
        self.asked_at = now;
        self.listen(Duration::ZERO)?;
        if now > self.heard_at + self.timeout {
            return Err(self.silence());
        }
        self.ask(false)
    }

    /// Ends the test, and returns how many wrong bytes the listener found.
    pub fn finish(&mut self) -> Result<u64> {
        self.await_answer()?;
        self.ask(true)?;
        self.await_answer()?;
        Ok(self.wrong_bytes)
    }

    fn ask(&mut self, last: bool) -> Result<()> {
        let Some(answer) = self.answer.take() else { return Ok(()) };
        self.pair.post_receive(0, answer)?;
        Ok(self.pair.post(Work::send(Buffer::from(vec![last.into()])).signalled(false))?)
    }

    fn await_answer(&mut self) -> Result<()> {
        self.listen(self.timeout)?;
        if self.answer.is_none() { Err(self.silence()) } else { Ok(()) }
    }

    fn listen(&mut self, timeout: Duration) -> Result<()> {
        if self.answer.is_some() {
            return Ok(());
        }
        let Some(completion) = self.completions.wait(timeout) else { return Ok(()) };
        if completion.result().is_err() {
            return Err(self.pair.error().map_or_else(closed_early, Failure::new));
        }
        self.answer = completion.into_buffers().last();
        let count = self.answer.as_deref().and_then(<[u8]>::first_chunk);
        self.wrong_bytes = count.copied().map_or(0, u64::from_be_bytes);
        self.heard_at = Instant::now();
        drop(self.pair.reclaim());
        Ok(())
    }

    fn silence(&self) -> Failure {
        let Self { info, timeout, .. } = self;
        Failure::new(format_args!("{} has stopped answering for {timeout:?}", info.remote))
    }
}
