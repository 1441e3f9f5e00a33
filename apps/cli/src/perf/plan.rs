//! What a test does, and what follows from that for each end.

use std::hash::{BuildHasher, RandomState};

use crate::units::show_size;

pub const MAX_SIZE: usize = 2 << 30;
pub const MAX_DEPTH: usize = 8192;
pub const MAX_CONNECTIONS: usize = 10_000;

/// By default this much is in flight over all connections, within [`DEFAULT_MESSAGES`].
const DEFAULT_BYTES: usize = 2 << 20;
const DEFAULT_MESSAGES: usize = 2048;

/// At depth 1, connections take turns rather than have more than this in flight together.
const MANY_LANES_BYTES: usize = 16 << 20;

/// The depth is cut into this many batches, so that the link stays full while one is answered.
const BATCHES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Write,
    Read,
    Send,
    Atomic,
    Stream,
}

impl Op {
    pub const ALL: [Self; 5] = [Self::Write, Self::Read, Self::Send, Self::Atomic, Self::Stream];

    pub fn name(self) -> &'static str {
        ["write", "read", "send", "atomic", "stream"][self as usize]
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let named = Self::ALL.into_iter().find(|op| op.name().eq_ignore_ascii_case(text.trim()));
        named.ok_or("choose from write, read, send, atomic and stream")
    }

    /// Whether the listener's stack answers it, with no help from the listener's program.
    pub fn has_response(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Listener,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Listener,
            Self::Listener => Self::Client,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub op: Op,
    pub latency: bool,
    pub verify: bool,
    pub size: usize,
    pub depth: usize,
    pub connections: usize,
    /// Makes this test's bytes unlike those of any other.
    pub seed: u64,
}

pub fn unpredictable() -> u64 {
    RandomState::new().hash_one(())
}

impl Plan {
    /// A plan with the default depth, which verifies nothing.
    pub fn new(op: Op, latency: bool, size: Option<usize>, connections: usize) -> Self {
        let size = match (op, latency) {
            (Op::Atomic, _) => 8,
            (_, true) => size.unwrap_or(64),
            (_, false) => size.unwrap_or(64 << 10),
        };
        let least = if size <= 16 << 20 { BATCHES } else { 1 };
        let in_flight = (DEFAULT_BYTES / size.max(1)).clamp(least, DEFAULT_MESSAGES);
        let depth = if latency { 1 } else { in_flight.div_ceil(connections) };
        Self { op, latency, verify: false, size, depth, connections, seed: unpredictable() }
    }

    /// The listener checks too, and relies on nothing else about a plan.
    pub fn check(&self) -> Result<(), String> {
        let Self { op, latency, size, depth, connections, .. } = *self;
        Err(if size > MAX_SIZE {
            format!("a message has at most {}", show_size(MAX_SIZE))
        } else if !(1..=MAX_DEPTH).contains(&depth) || latency && depth > 1 {
            format!("the depth must be from 1 to {MAX_DEPTH}, and 1 for latency")
        } else if !(1..=MAX_CONNECTIONS).contains(&connections) {
            format!("a test has from 1 to {MAX_CONNECTIONS} connections")
        } else if op == Op::Atomic && size != 8 {
            "an atomic has 8 bytes".into()
        } else if op == Op::Stream && size == 0 {
            "a stream has no empty messages; use a size of 1 or more".into()
        } else if self.watches_memory() && size == 0 {
            "an empty Write cannot be seen to arrive; use a size of 1 or more".into()
        } else {
            return Ok(());
        })
    }

    /// How many messages are posted, and answered, together.
    pub fn batch(&self) -> usize {
        (self.depth / BATCHES).max(1)
    }

    /// How many batches a lane has in flight.
    pub fn window(&self) -> usize {
        self.depth / self.batch()
    }

    /// How many batches all lanes have in flight.
    pub fn batches_in_flight(&self) -> usize {
        match self.depth {
            1 => self.active_lanes().min((MANY_LANES_BYTES / self.size.max(1)).max(BATCHES)),
            _ => self.active_lanes() * self.window(),
        }
    }

    /// How many lanes carry traffic. The others only stay open.
    pub fn active_lanes(&self) -> usize {
        if self.latency { 1 } else { self.connections }
    }

    /// Whether each end learns of a message by watching its last byte change.
    pub fn watches_memory(&self) -> bool {
        self.latency && self.op == Op::Write
    }

    /// Whether the payload of RDMA messages comes out of this side's memory.
    pub fn has_source(&self, side: Side) -> bool {
        match (self.op, side) {
            (Op::Write | Op::Send, Side::Client) | (Op::Read | Op::Atomic, Side::Listener) => true,
            (Op::Write | Op::Send, Side::Listener) => self.latency,
            _ => false,
        }
    }

    /// The size of the memory in which this side's RDMA messages land. A message that is to be
    /// checked needs a slot to itself. All others share one, which stays in the cache.
    pub fn sink_len(&self, side: Side) -> usize {
        match (self.op, side) {
            (Op::Atomic, Side::Listener) => self.size * self.connections,
            _ if !self.has_source(side.other()) => 0,
            _ if self.verify => self.size * self.depth * self.active_lanes(),
            _ => self.size,
        }
    }

    /// About how much memory this side needs for messages, queues and TCP's share of what is in
    /// flight.
    pub fn memory(&self, side: Side) -> usize {
        const TEST: usize = 1 << 20;
        const CONNECTION: usize = 16 << 10;
        const QUEUE_ENTRY: usize = 512;
        const TCP_BUFFER: usize = 1 << 20;
        let source = if self.has_source(side) { self.size } else { 0 };
        let lane = self.depth * QUEUE_ENTRY + (self.depth * self.size).min(TCP_BUFFER);
        TEST + source
            + self.sink_len(side)
            + self.connections * CONNECTION
            + self.active_lanes() * lane
    }

    /// Says why this side cannot have its memory, if so, and only the cures that would help.
    pub fn check_memory(&self, side: Side, free: usize, limit: usize) -> Result<(), String> {
        let needed = self.memory(side);
        if needed <= free {
            return Ok(());
        }
        let saves_much = |other: Self| other.memory(side) <= needed - needed / 8;
        let cures = [
            (needed <= limit, "wait for the other tests to end"),
            (self.op != Op::Atomic && saves_much(Self { size: 1, ..*self }), "use a smaller size"),
            (saves_much(Self { depth: 1, ..*self }), "lower --depth"),
            (saves_much(Self { connections: 1, ..*self }), "lower --connections"),
            (saves_much(Self { verify: false, ..*self }), "leave out --verify"),
        ];
        let cures = Vec::from_iter(cures.iter().filter(|cure| cure.0).map(|cure| cure.1));
        let cure = if cures.is_empty() { "lower --threads".into() } else { cures.join(", or ") };
        let (needed, free, limit) = (needed.div_ceil(1 << 20), free >> 20, limit >> 20);
        Err(format!(
            "the test needs {needed} MiB of memory, and {free} of the {limit} MiB allowed are free; {cure}"
        ))
    }
}

/// The most memory that the tests of one process may use together: 4 GiB, or half of the machine's.
pub fn memory_limit() -> usize {
    let kibibytes = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok()
    });
    kibibytes.map_or(usize::MAX, |total| total * 1024 / 2).min(4 << 30)
}
