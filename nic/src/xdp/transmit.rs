//! Sends frames through one socket.
//!
//! A frame is built in a *slot*: as many consecutive chunks as the longest frame needs. The slot
//! that came back last is used first, so frames are written to memory that is still in cache.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use xsk_rs::FrameDesc;

use super::queue::{CHUNK, CHUNK_DATA, HEADROOM, TransmitParts};

/// A device that has sent nothing for this long is treated as down.
const STALL_LIMIT: Duration = Duration::from_secs(1);
const COMPLETION_BATCH: usize = 64;

pub(super) struct Transmitter {
    parts: TransmitParts,
    zero_copy: bool,
    max_frame: usize,
    chunks_per_slot: usize,
    /// The first chunk of each free slot, as an index into `parts.chunks`.
    free: Vec<usize>,
    /// For each chunk, the first chunk of its slot.
    slot_of: Vec<u16>,
    /// For the first chunk of each slot, how many of the slot's chunks the kernel has.
    in_flight: Vec<u8>,
    completed: Box<[FrameDesc]>,
    ring_size: u32,
    /// The slot and the length of the last reservation. One in `discard` has no slot.
    reserved: Option<(usize, usize)>,
    needs_kick: bool,
    is_down: bool,
    stalled_since: Option<Instant>,
    /// Takes the frames that a dead link would lose, so that nobody waits for it in a loop.
    discard: Box<[u8]>,
}

impl Transmitter {
    pub fn new(mut parts: TransmitParts, zero_copy: bool, max_frame: usize) -> Self {
        let (chunks, chunks_per_slot) = (parts.chunks.len(), max_frame.div_ceil(CHUNK_DATA));
        Self {
            zero_copy,
            max_frame,
            chunks_per_slot,
            free: (0..chunks / chunks_per_slot).rev().map(|slot| slot * chunks_per_slot).collect(),
            slot_of: (0..chunks).map(|chunk| (chunk - chunk % chunks_per_slot) as u16).collect(),
            in_flight: vec![0; chunks],
            completed: vec![FrameDesc::default(); COMPLETION_BATCH].into(),
            ring_size: parts.ring.nb_free_exact(),
            reserved: None,
            needs_kick: false,
            is_down: false,
            stalled_since: None,
            discard: vec![0; max_frame].into(),
            parts,
        }
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if let Some((slot, _)) = self.reserved.take() {
            self.free.push(slot);
        }
        if len > self.max_frame {
            return None;
        }
        if (self.is_down || self.free.is_empty()) && self.is_dead() {
            return Some(&mut self.discard[..len]);
        }
        let slot = self.free.pop()?;
        self.reserved = Some((slot, len));
        // SAFETY: the kernel has no chunk of a free slot, and a slot holds `max_frame` bytes.
        Some(unsafe { self.parts.memory.bytes(self.parts.chunks[slot].addr(), len) })
    }

    /// Looks for free slots, and tells whether it is futile to wait for one.
    #[cold]
    fn is_dead(&mut self) -> bool {
        if self.is_down {
            self.kick();
        }
        self.reclaim();
        self.is_down || (self.free.is_empty() && self.has_stalled())
    }

    fn has_stalled(&mut self) -> bool {
        self.stalled_since.get_or_insert_with(Instant::now).elapsed() > STALL_LIMIT
    }

    /// True if a frame was queued.
    #[inline]
    pub fn commit(&mut self, len: usize) -> bool {
        let Some((slot, _)) = self.reserved.take_if(|(_, most)| (1..=*most).contains(&len)) else {
            return false;
        };
        let count = len.div_ceil(CHUNK_DATA);
        if count > 1 {
            self.spread(slot, len);
        }
        let pieces = &mut self.parts.chunks[slot..slot + count];
        let mut left = len;
        for piece in pieces.iter_mut() {
            let here = left.min(CHUNK_DATA);
            left -= here;
            piece.set_options(if left > 0 { libc::XDP_PKT_CONTD } else { 0 });
            // SAFETY: the chunk is of this UMEM, and of a slot that the kernel does not have.
            unsafe { self.parts.memory.umem.data_mut(piece) }.cursor().set_pos(here);
        }
        // SAFETY: the slot is not touched again until each of these chunks has been completed.
        let queued = unsafe { self.parts.ring.produce(pieces) };
        debug_assert_eq!(queued, count, "the ring has room for every chunk");
        self.in_flight[slot] = count as u8;
        self.needs_kick = true;
        true
    }

    /// Moves each later piece of a frame past its chunk's headroom, which a descriptor of xsk-rs
    /// cannot address.
    fn spread(&mut self, slot: usize, len: usize) {
        let (start, room) = (self.parts.chunks[slot].addr(), self.chunks_per_slot * CHUNK);
        // SAFETY: this is the reserved slot, which the kernel does not have.
        let bytes = unsafe { self.parts.memory.bytes(start, room - HEADROOM) };
        for piece in (1..len.div_ceil(CHUNK_DATA)).rev() {
            bytes.copy_within(piece * CHUNK_DATA..len.min((piece + 1) * CHUNK_DATA), piece * CHUNK);
        }
    }

    #[inline]
    pub fn flush(&mut self) -> bool {
        if self.needs_kick {
            self.kick();
            self.reclaim();
        }
        let is_waiting = self.needs_kick || (self.free.is_empty() && self.reserved.is_none());
        !is_waiting || self.is_down || self.reclaim_or_give_up()
    }

    #[cold]
    fn reclaim_or_give_up(&mut self) -> bool {
        self.reclaim();
        (!self.needs_kick && !self.free.is_empty()) || self.has_stalled()
    }

    /// Asks the kernel to send, for as long as it makes progress.
    fn kick(&mut self) {
        if self.zero_copy && !self.is_down && !self.parts.ring.needs_wakeup() {
            self.needs_kick = false;
            return;
        }
        // SAFETY: the ring keeps its socket open.
        let socket = unsafe { BorrowedFd::borrow_raw(self.parts.ring.fd().as_raw_fd()) };
        let mut room = 0;
        for _ in 0..=self.ring_size {
            let result = net::send(socket, &[], SendFlags::DONTWAIT);
            self.is_down = matches!(result, Err(Errno::NETDOWN | Errno::NXIO));
            let before = std::mem::replace(&mut room, self.parts.ring.nb_free_exact());
            // A zero-copy driver empties the ring in its own time.
            self.needs_kick = room < self.ring_size && !(self.zero_copy && result.is_ok());
            // EBUSY tells of one frame that the device dropped, as it does without a carrier.
            let has_progressed = room > before || (result == Err(Errno::BUSY) && !self.zero_copy);
            if !self.needs_kick || self.is_down || !has_progressed {
                return;
            }
        }
    }

    fn reclaim(&mut self) {
        let first = self.parts.chunks[0].addr() / CHUNK;
        loop {
            // SAFETY: the ring only writes to the descriptors.
            let count = unsafe { self.parts.completions.consume(&mut self.completed) };
            for chunk in &self.completed[..count] {
                let slot = usize::from(self.slot_of[chunk.addr() / CHUNK - first]);
                self.in_flight[slot] -= 1;
                if self.in_flight[slot] == 0 {
                    self.free.push(slot);
                }
                self.stalled_since = None;
            }
            if count < COMPLETION_BATCH {
                return;
            }
        }
    }
}
