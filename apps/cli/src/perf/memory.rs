//! One end's registered memory: where each message comes from, where it lands, and its check.

use placewire::{Access, Buffer, Endpoint, MemoryRegion, ProtectionDomain, Span};

use super::pattern::{Pattern, STARTS, differences};
use super::plan::{Op, Plan, Side};
use crate::failure::Result;

/// What each atomic adds. It changes every byte of the word.
pub const ADDEND: u64 = 0x0123_4567_89ab_cdef;

/// How much is checked at a time, which fits the first-level cache twice.
const CHECK_STEP: usize = 16 << 10;

/// Long work on memory drives the connections this often, so that no peer gives us up.
const PROGRESS_STEP: usize = 1 << 20;

/// The names of one end's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spans {
    pub source: Span,
    pub sink: Span,
}

pub struct Memory {
    endpoint: Endpoint,
    plan: Plan,
    source: MemoryRegion,
    sink: MemoryRegion,
    found: Vec<u8>,
    expected: Vec<u8>,
}

impl Memory {
    pub fn new(
        endpoint: &Endpoint,
        domain: &ProtectionDomain,
        plan: Plan,
        side: Side,
    ) -> Result<Self> {
        let mut source = Buffer::zeroed(source_len(&plan, side));
        for (index, step) in source.chunks_mut(PROGRESS_STEP).enumerate() {
            Pattern(plan.seed).fill(index * PROGRESS_STEP, step);
            endpoint.progress();
        }
        let (source_access, sink_access) = match (plan.op, side) {
            (Op::Write, _) => (Access::NONE, Access::REMOTE_WRITE),
            (Op::Read, Side::Listener) => (Access::REMOTE_READ, Access::NONE),
            (Op::Atomic, Side::Listener) => (Access::NONE, Access::REMOTE_ATOMIC),
            _ => (Access::NONE, Access::LOCAL_WRITE),
        };
        Ok(Self {
            endpoint: endpoint.clone(),
            plan,
            source: domain.register(source, source_access)?,
            sink: domain.register(Buffer::zeroed(plan.sink_len(side)), sink_access)?,
            found: vec![0; CHECK_STEP],
            expected: vec![0; CHECK_STEP],
        })
    }

    #[inline]
    pub fn spans(&self) -> Spans {
        Spans { source: self.source.span(), sink: self.sink.span() }
    }

    /// The last byte of the only slot.
    #[inline]
    pub fn last_byte(&self) -> u8 {
        let mut byte = [0];
        self.sink.read_at(self.plan.size - 1, &mut byte);
        byte[0]
    }

    /// How many bytes of the message in the slot at `slot` are not those from `start` on.
    pub fn wrong_bytes(&mut self, slot: usize, start: usize) -> u64 {
        let mut wrong = 0;
        for at in (0..self.plan.size).step_by(CHECK_STEP) {
            let len = CHECK_STEP.min(self.plan.size - at);
            self.sink.read_at(slot + at, &mut self.found[..len]);
            Pattern(self.plan.seed).fill(start + at, &mut self.expected[..len]);
            wrong += differences(&self.found[..len], &self.expected[..len]);
            if (at + len).is_multiple_of(PROGRESS_STEP) {
                self.endpoint.progress();
            }
        }
        wrong
    }

    /// How many bytes of the word at `slot` are not the sum of `additions` atomics.
    pub fn wrong_sum(&self, slot: usize, additions: u64) -> u64 {
        let mut found = [0; 8];
        self.sink.read_at(slot, &mut found);
        differences(&found, &additions.wrapping_mul(ADDEND).to_ne_bytes())
    }
}

impl Spans {
    /// Whether they are as long as the memory that `side` needs for `plan`.
    pub fn suit(&self, plan: &Plan, side: Side) -> bool {
        self.source.len == source_len(plan, side) as u64
            && self.sink.len == plan.sink_len(side) as u64
    }
}

fn source_len(plan: &Plan, side: Side) -> usize {
    if plan.has_source(side) { plan.size + STARTS * 8 } else { 0 }
}
