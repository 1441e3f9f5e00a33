//! Where bytes that came in order wait for their owner, from one batch of frames to the next.
//!
//! All flows share it and each batch starts it afresh, so it stays in the cache, as a flow's own
//! ring cannot. What an owner leaves here goes on to smoltcp.

use std::ops::Range;

use super::socket::HEADROOM;

/// More than a batch of jumbo frames. Only what a batch fills is ever touched.
const CAPACITY: usize = 512 * 1024;

pub(super) struct Inbox {
    bytes: Box<[u8]>,
    end: usize,
    /// The flows that may have bytes here.
    pub users: Vec<usize>,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { bytes: vec![0; CAPACITY].into(), end: 0, users: Vec::with_capacity(256) }
    }

    /// Adds `payload` to a flow's `run`. False if it is full, or another's run has come between.
    #[inline]
    pub(super) fn append(&mut self, run: &mut Range<usize>, payload: &[u8]) -> bool {
        let (start, at) = match run.end {
            _ if run.start == run.end => (self.end + HEADROOM, self.end + HEADROOM),
            end if end == self.end => (run.start, end),
            _ => return false,
        };
        let Some(room) = self.bytes.get_mut(at..at + payload.len()) else { return false };
        room.copy_from_slice(payload);
        self.end = at + payload.len();
        *run = start..self.end;
        true
    }

    /// Each run has [`HEADROOM`] spare bytes before it.
    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Call it once no flow has a run left.
    #[inline]
    pub(super) fn rewind(&mut self) {
        self.end = 0;
    }
}
