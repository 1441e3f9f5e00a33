//! What one session has received: chunks that came before their turn, and segments for DDP.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Violation;
use crate::iwarp::wire::chunk::SEGMENT;
use crate::memory::records::Records;

/// SCTP can hold back a whole socket but not one stream, so what a session cannot take yet waits
/// here, up to this much.
pub(super) const SESSION_LIMIT: usize = 16 << 20;

/// Once an endpoint's sessions hold this much together, each may hold only [`SCARCE_LIMIT`].
pub(super) const ENDPOINT_LIMIT: usize = 256 << 20;
pub(super) const SCARCE_LIMIT: usize = 512 << 10;

/// A sender keeps fewer chunks than this in flight (RFC 5043 §10).
const NUMBER_WINDOW: u16 = 32_768;

/// What an early chunk takes beyond its bytes, and what a word of hollow ones takes.
const EARLY_COST: usize = 96;

/// How many bytes all inboxes of an endpoint hold.
#[derive(Clone, Default)]
pub(crate) struct Budget(pub(super) Arc<AtomicUsize>);

pub(super) struct Inbox {
    /// How many chunks have had their turn. Its low bits are the next DDP-SSN.
    turn: u64,
    turn_at_last_look: u64,
    /// By turn, each with its payload protocol.
    early: BTreeMap<u64, (u32, Vec<u8>)>,
    /// The turns of early segments whose bodies were dropped, as bits in words of 64 turns.
    hollow: BTreeMap<u64, u64>,
    early_size: usize,
    pub(super) segments: Records,
    budget: Budget,
    charged: usize,
}

impl Inbox {
    pub(super) fn new(budget: Budget) -> Self {
        let (early, hollow, segments) = Default::default();
        let (turn, turn_at_last_look) = (0, 0);
        Self { turn, turn_at_last_look, early, hollow, early_size: 0, segments, budget, charged: 0 }
    }

    /// True if it is this chunk's turn, and then the caller acts on it. Otherwise it is kept.
    pub(super) fn sort(
        &mut self,
        number: u16,
        protocol: u32,
        body: &[u8],
    ) -> Result<bool, Violation> {
        match number.wrapping_sub(self.turn as u16) {
            0 => {
                self.turn += 1;
                Ok(true)
            }
            NUMBER_WINDOW.. => Err(Violation::Number),
            ahead => {
                let turn = self.turn + u64::from(ahead);
                let (word, bit) = place(turn);
                let is_hollow = self.hollow.get(&word).is_some_and(|bits| bits & bit != 0);
                if is_hollow || self.early.contains_key(&turn) {
                    return Err(Violation::Number);
                }
                if protocol == SEGMENT && body.is_empty() {
                    *self.hollow.entry(word).or_default() |= bit;
                } else {
                    self.early_size += EARLY_COST + body.len();
                    self.early.insert(turn, (protocol, body.into()));
                }
                Ok(false)
            }
        }
    }

    /// The early chunk whose turn has come.
    pub(super) fn next_early(&mut self) -> Option<(u32, Vec<u8>)> {
        let chunk = if let Some(chunk) = self.early.remove(&self.turn) {
            self.early_size -= EARLY_COST + chunk.1.len();
            chunk
        } else {
            let (word, bit) = place(self.turn);
            let bits = self.hollow.get_mut(&word).filter(|bits| **bits & bit != 0)?;
            *bits &= !bit;
            if *bits == 0 {
                self.hollow.remove(&word);
            }
            (SEGMENT, Vec::new())
        };
        self.turn += 1;
        Some(chunk)
    }

    pub(super) fn drop_early(&mut self) {
        (self.early, self.hollow, self.early_size) = Default::default();
    }

    /// Drops every segment. The early ones keep their turns, so that the session's end is found.
    pub(super) fn drop_segments(&mut self) {
        self.segments.clear();
        self.early.retain(|&turn, (protocol, body)| {
            if *protocol == SEGMENT {
                let (word, bit) = place(turn);
                *self.hollow.entry(word).or_default() |= bit;
                self.early_size -= EARLY_COST + body.len();
            }
            *protocol != SEGMENT
        });
    }

    /// Frees its spare room, if nothing has come since the last call.
    pub(super) fn free_if_idle(&mut self) {
        if std::mem::replace(&mut self.turn_at_last_look, self.turn) == self.turn {
            self.segments.free_unused();
        }
    }

    /// Brings the budget up to date. False if this inbox holds more than it may.
    pub(super) fn charge(&mut self) -> bool {
        let size = self.early_size + self.hollow.len() * EARLY_COST + self.segments.size();
        let change = size.wrapping_sub(std::mem::replace(&mut self.charged, size));
        let total = self.budget.0.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
        size <= if total > ENDPOINT_LIMIT { SCARCE_LIMIT } else { SESSION_LIMIT }
    }
}

/// The word and the bit of a turn in [`Inbox::hollow`].
fn place(turn: u64) -> (u64, u64) {
    (turn / 64, 1 << (turn % 64))
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.charged, Ordering::Relaxed);
    }
}
