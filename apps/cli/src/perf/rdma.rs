//! Lanes of RDMA traffic, for either end.
//!
//! | Batch of | The listener learns of it by | The client learns that it arrived by |
//! |---|---|---|
//! | Writes | an empty Send after it | an empty Send |
//! | Sends | its receives | an empty Send |
//! | Reads or atomics | | the completion of its last |
//! | one Write, for latency | its last byte | the last byte of a Write back |
//! | one Send, for latency | its receive | a Send back |
//!
//! The listener checks a batch before it answers, and a slot is used again only after the answer,
//! so no check races a message.

use std::collections::VecDeque;

use placewire::limits::{MAX_COMPLETIONS, MAX_READ_DEPTH};
use placewire::{
    Completion, CompletionQueue, Endpoint, Handshake, ProtectionDomain, QueuePair,
    QueuePairOptions, Span, Work,
};

use super::memory::{ADDEND, Memory, Spans};
use super::pattern::Pattern;
use super::plan::{Op, Plan, Side};
use super::traffic::{Traffic, closed_early};
use crate::failure::{Failure, Result};

const COMPLETIONS_AT_ONCE: usize = 256;

/// Counts the messages of one direction of a lane.
#[derive(Clone, Copy, Default)]
struct Cursor {
    message: u64,
    slot: usize,
    last_byte: u8,
}

/// Where one message comes from, and where it lands.
struct Place {
    start: usize,
    slot: usize,
}

struct Lane {
    pair: QueuePair,
    sent: Cursor,
    received: Cursor,
    /// The next receive to post.
    offered: Cursor,
    /// How many completions of the present turn have come.
    completed: usize,
}

/// The plan, with what the loops would otherwise work out for each message.
#[derive(Clone, Copy)]
struct Layout {
    plan: Plan,
    batch: usize,
    slots: usize,
}

impl Layout {
    #[inline]
    fn advance(&self, lane: usize, cursor: &mut Cursor) -> Place {
        let Self { plan, slots, .. } = self;
        if plan.watches_memory() {
            // A Write is seen only if its last byte differs from the one before.
            loop {
                let start = Pattern::start(lane, cursor.message);
                cursor.message += 1;
                let last_byte = Pattern(plan.seed).byte(start + plan.size - 1);
                if std::mem::replace(&mut cursor.last_byte, last_byte) != last_byte {
                    return Place { start, slot: 0 };
                }
            }
        }
        if !plan.verify {
            return Place { start: 0, slot: 0 };
        }
        let slot = (lane * slots + cursor.slot) * plan.size;
        let start = Pattern::start(lane, cursor.message);
        cursor.message += 1;
        cursor.slot = (cursor.slot + 1) % slots;
        Place { start, slot }
    }

    #[inline]
    fn message(&self, memory: Span, at: usize) -> Span {
        memory.slice(at as u64, self.plan.size as u64)
    }
}

pub struct RdmaTraffic {
    endpoint: Endpoint,
    completions: CompletionQueue,
    layout: Layout,
    side: Side,
    /// Whether payload lands in this end's memory.
    has_sink: bool,
    /// Before the memory, so that no connection outlives what it uses.
    lanes: Vec<Lane>,
    memory: Memory,
    peer: Spans,
    work: VecDeque<Work>,
    polled: Vec<Completion>,
    wrong_bytes: u64,
}

impl RdmaTraffic {
    pub fn new(endpoint: &Endpoint, plan: Plan, side: Side) -> Result<Self> {
        let domain = endpoint.protection_domain();
        let memory = Memory::new(endpoint, &domain, plan, side)?;
        let mut traffic = Self {
            endpoint: endpoint.clone(),
            completions: endpoint.completion_queue(MAX_COMPLETIONS)?,
            layout: Layout { plan, batch: plan.batch(), slots: plan.batch() * plan.window() },
            side,
            has_sink: plan.has_source(side.other()),
            lanes: Vec::new(),
            peer: memory.spans(),
            memory,
            work: VecDeque::with_capacity(plan.batch() + 1),
            polled: Vec::with_capacity(COMPLETIONS_AT_ONCE),
            wrong_bytes: 0,
        };
        (0..plan.connections).try_for_each(|_| traffic.add_lane(&domain))?;
        Ok(traffic)
    }

    pub fn spans(&self) -> Spans {
        self.memory.spans()
    }

    pub fn set_peer(&mut self, peer: Spans) -> Result<(), &'static str> {
        if !peer.suit(&self.layout.plan, self.side.other()) {
            return Err("the peer's memory does not suit the test");
        }
        self.peer = peer;
        Ok(())
    }

    /// The terms on which lanes connect, which both ends state since MPA revision 1 carries none.
    pub fn handshake(&self) -> Handshake {
        let plan = &self.layout.plan;
        let depth = if plan.op.has_response() { plan.depth.min(MAX_READ_DEPTH.into()) } else { 1 };
        Handshake::new().read_depths(depth as u16, depth as u16)
    }

    /// The queue pair of a lane, which has its receives posted.
    pub fn pair(&self, lane: usize) -> Option<&QueuePair> {
        self.lanes.get(lane).map(|lane| &lane.pair)
    }

    pub fn pairs(&self) -> impl Iterator<Item = &QueuePair> {
        self.lanes.iter().map(|lane| &lane.pair)
    }

    fn add_lane(&mut self, domain: &ProtectionDomain) -> Result<()> {
        let (plan, index) = (self.layout.plan, self.lanes.len());
        let is_told = !plan.op.has_response() && !plan.watches_memory();
        let receives = if is_told && index < plan.active_lanes() {
            plan.window() * self.completions_in_turn()
        } else {
            0
        };
        let options = QueuePairOptions::new(&self.completions)
            .send_depth(plan.depth + plan.window())
            .receive_depth(receives);
        let (pair, start) = (domain.queue_pair(options)?, Cursor::default());
        self.lanes.push(Lane { pair, sent: start, received: start, offered: start, completed: 0 });
        (0..receives).try_for_each(|_| self.offer_receive(index))
    }

    #[inline]
    fn completions_in_turn(&self) -> usize {
        if self.receives_payload() { self.layout.batch } else { 1 }
    }

    #[inline]
    fn receives_payload(&self) -> bool {
        self.layout.plan.op == Op::Send && self.has_sink
    }

    #[inline]
    fn offer_receive(&mut self, index: usize) -> Result<()> {
        if !self.receives_payload() {
            return Ok(self.lanes[index].pair.post_receive(index as u64, ())?);
        }
        let lane = &mut self.lanes[index];
        let Place { slot, .. } = self.layout.advance(index, &mut lane.offered);
        let memory = self.layout.message(self.memory.spans().sink, slot);
        Ok(lane.pair.post_receive(index as u64, memory)?)
    }

    /// Checks the next `count` messages that have landed here.
    fn check(&mut self, index: usize, count: usize) {
        let cursor = &mut self.lanes[index].received;
        for _ in 0..count {
            let message = cursor.message;
            let Place { start, slot } = self.layout.advance(index, cursor);
            self.wrong_bytes += match self.layout.plan.op {
                Op::Atomic => self.memory.wrong_sum(slot, message),
                _ => self.memory.wrong_bytes(slot, start),
            };
        }
    }

    #[inline]
    fn watch(&mut self, turns: &mut Vec<usize>) -> Result<bool> {
        let moved = self.endpoint.progress();
        let (last_byte, cursor) = (self.memory.last_byte(), &mut self.lanes[0].received);
        if last_byte == cursor.last_byte {
            // With no work outstanding, nothing else would tell that the connection has failed.
            let failure = if moved { self.lanes[0].pair.error() } else { None };
            return failure.map_or(Ok(moved), |error| Err(error.into()));
        }
        if self.layout.plan.verify {
            self.check(0, 1);
        } else {
            self.layout.advance(0, cursor);
        }
        if self.lanes[0].received.last_byte != last_byte {
            return Err(Failure::new("a Write arrived with the wrong last byte"));
        }
        turns.push(0);
        Ok(true)
    }

    #[inline]
    fn take(&mut self, completion: &Completion, turns: &mut Vec<usize>) -> Result<()> {
        let (Layout { plan, batch, .. }, index) = (self.layout, completion.id() as usize);
        if let Err(flushed) = completion.result() {
            return Err(match self.lanes[index].pair.error() {
                Some(cause) => cause.into(),
                None if flushed.kind() == placewire::ErrorKind::Flushed => closed_early(),
                None => flushed.into(),
            });
        }
        if self.receives_payload() {
            self.wrong_bytes += (plan.size - completion.byte_len()) as u64;
        }
        if plan.verify && self.has_sink {
            self.check(index, if self.receives_payload() { 1 } else { batch });
        }
        if !plan.op.has_response() {
            self.offer_receive(index)?;
        }
        self.lanes[index].completed += 1;
        if self.lanes[index].completed == self.completions_in_turn() {
            self.lanes[index].completed = 0;
            turns.push(index);
        }
        Ok(())
    }
}

impl Traffic for RdmaTraffic {
    #[inline]
    fn launch(&mut self, index: usize) -> Result<()> {
        let (layout, own, peer) = (&self.layout, self.memory.spans(), self.peer);
        let (Layout { plan, batch, .. }, lane) = (layout, &mut self.lanes[index]);
        let empty_send = || Work::send(()).id(index as u64).signalled(false);
        if self.side == Side::Listener && !plan.latency {
            return Ok(lane.pair.post(empty_send())?);
        }
        for number in 1..=*batch {
            let Place { start, slot } = layout.advance(index, &mut lane.sent);
            let work = match plan.op {
                Op::Write => {
                    Work::write(layout.message(own.source, start), layout.message(peer.sink, slot))
                }
                Op::Read => {
                    Work::read(layout.message(own.sink, slot), layout.message(peer.source, start))
                }
                Op::Atomic => {
                    let word = layout.message(peer.sink, index * plan.size);
                    Work::fetch_add(layout.message(own.sink, slot), word, ADDEND)
                }
                Op::Send | Op::Stream => Work::send(layout.message(own.source, start)),
            };
            let signalled = plan.op.has_response() && number == *batch;
            self.work.push_back(work.id(index as u64).signalled(signalled));
        }
        if plan.op == Op::Write && !plan.latency {
            self.work.push_back(empty_send());
        }
        Ok(lane.pair.post_all(&mut self.work)?)
    }

    #[inline]
    fn collect(&mut self, turns: &mut Vec<usize>) -> Result<bool> {
        if self.layout.plan.watches_memory() {
            return self.watch(turns);
        }
        if self.layout.plan.op.has_response() && self.side == Side::Listener {
            return Ok(self.endpoint.progress());
        }
        if self.completions.poll_many(&mut self.polled, COMPLETIONS_AT_ONCE) == 0 {
            return Ok(false);
        }
        let mut polled = std::mem::take(&mut self.polled);
        let taken = polled.iter().try_for_each(|completion| self.take(completion, turns));
        if taken.is_ok() {
            polled.clear();
        }
        self.polled = polled;
        taken.map(|()| true)
    }

    fn wrong_bytes(&self) -> u64 {
        self.wrong_bytes
    }

    fn failures(&mut self) -> u64 {
        self.completions.poll_many(&mut self.polled, usize::MAX);
        self.polled.iter().filter(|completion| completion.result().is_err()).count() as u64
    }
}
