//! Sends frames, through a socket that shares a queue and its memory with the one that receives.
//! The kernel often receives on another core, and one socket for both would bounce between them.
//!
//! A frame is built in a *slot*: as many consecutive chunks as the longest frame needs. The slot
//! that came back last is used first, so frames are written to memory that is still in cache.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use placewire_sys::fork::Private;
use rustix::io::Errno;
use rustix::net::xdp::{
    self, SocketAddrXdp, SocketAddrXdpFlags, SocketAddrXdpWithSharedUmem, XdpDesc, XdpDescOptions,
};
use rustix::net::{self, SendFlags, sockopt};

use super::error::Cause;
use super::queue::{Outbox, Queue, new_socket};
use super::shared::{CHUNK, Ring};

/// A device that has sent nothing for this long is treated as down.
const STALL_LIMIT: Duration = Duration::from_secs(1);
const COMPLETION_BATCH: usize = 64;

pub(super) struct Transmitter {
    ring: Ring<XdpDesc>,
    outbox: Outbox,
    socket: Private<OwnedFd>,
    zero_copy: bool,
    max_frame: usize,

    /// The first chunk of each free slot.
    free: Vec<usize>,
    /// For each chunk, the first chunk of its slot.
    slot_of: Vec<u16>,
    /// For the first chunk of each slot, how many of the slot's chunks the kernel has.
    in_flight: Vec<u8>,
    completed: Vec<u64>,
    /// The slot and the length of the last reservation. One in `discard` has no slot.
    reserved: Option<(usize, usize)>,
    needs_kick: bool,
    is_down: bool,
    stalled_since: Option<Instant>,
    /// Takes the frames that a dead link would lose, so that nobody waits for it in a loop.
    discard: Box<[u8]>,
}

impl Transmitter {
    /// `first` must be queue 0 of `interface`, and `outbox` must have come with it.
    pub fn open(
        interface: u32,
        first: &Queue,
        outbox: Outbox,
        max_frame: usize,
    ) -> Result<Self, Cause> {
        let (chunks, chunks_per_slot) = (outbox.chunks, max_frame.div_ceil(CHUNK));
        let mut ring = None;
        // Mapped while forks are held back, since a child's copy would keep the queue bound.
        let socket = Private::open(|| {
            let socket = new_socket()?;
            let made = make_ring(socket.as_fd(), chunks as u32);
            ring = Some(made.map_err(|e| Cause::of("making its rings", e))?);
            Ok::<_, Cause>(socket)
        })?;
        let ring = ring.expect("the socket is opened with its ring");
        let addr = SocketAddrXdp::new(SocketAddrXdpFlags::XDP_SHARED_UMEM, interface, 0);
        net::bind(&*socket, &SocketAddrXdpWithSharedUmem { addr, shared_umem_fd: first.as_fd() })
            .map_err(|error| Cause::of("binding a socket", error.into()))?;
        Ok(Self {
            zero_copy: first.binding.zero_copy,
            max_frame,
            free: (0..chunks / chunks_per_slot).rev().map(|slot| slot * chunks_per_slot).collect(),
            slot_of: (0..chunks).map(|chunk| (chunk - chunk % chunks_per_slot) as u16).collect(),
            in_flight: vec![0; chunks],
            completed: Vec::with_capacity(COMPLETION_BATCH),
            reserved: None,
            needs_kick: false,
            is_down: false,
            stalled_since: None,
            discard: vec![0; max_frame].into(),
            ring,
            outbox,
            socket,
        })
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
        Some(unsafe { self.outbox.memory.bytes(slot * CHUNK, len) })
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
        for at in (0..len).step_by(CHUNK) {
            let mut options = XdpDescOptions::empty();
            options.set(XdpDescOptions::XDP_PKT_CONTD, at + CHUNK < len);
            let (addr, len) = ((slot * CHUNK + at) as u64, CHUNK.min(len - at) as u32);
            // SAFETY: the ring has room for all chunks, and the slot is not touched again until
            // each of these has been completed.
            unsafe { self.ring.push(XdpDesc { addr, len, options }) };
        }
        self.ring.publish();
        self.in_flight[slot] = len.div_ceil(CHUNK) as u8;
        self.needs_kick = true;
        true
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
        if self.zero_copy && !self.is_down && !self.ring.needs_wakeup() {
            self.needs_kick = false;
            return;
        }
        let mut left = u32::MAX;
        for _ in 0..=self.outbox.chunks {
            let result = net::send(&*self.socket, &[], SendFlags::DONTWAIT);
            self.is_down = matches!(result, Err(Errno::NETDOWN | Errno::NXIO));
            let before = std::mem::replace(&mut left, self.ring.untaken());
            // A zero-copy driver empties the ring in its own time.
            self.needs_kick = left > 0 && !(self.zero_copy && result.is_ok());
            // EBUSY tells of one frame that the device dropped, as it does without a carrier.
            let has_progressed = left < before || (result == Err(Errno::BUSY) && !self.zero_copy);
            if !self.needs_kick || self.is_down || !has_progressed {
                return;
            }
        }
    }

    fn reclaim(&mut self) {
        loop {
            let count = self.outbox.completions.take(COMPLETION_BATCH, &mut self.completed);
            for chunk in self.completed.drain(..) {
                let slot = usize::from(self.slot_of[chunk as usize / CHUNK]);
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

impl AsFd for Transmitter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn make_ring(socket: BorrowedFd<'_>, size: u32) -> io::Result<Ring<XdpDesc>> {
    sockopt::set_xdp_tx_ring_size(socket, size)?;
    let at = sockopt::xdp_mmap_offsets(socket)?;
    // SAFETY: the ring was just made with this size, and linux/if_xdp.h gives its entries.
    unsafe { Ring::map(socket, xdp::XDP_PGOFF_TX_RING, at.tx, size) }
}
