//! One queue of an interface: its socket, its memory, and the receiving of frames.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use placewire_sys::socket::set_option;
use rustix::io::Errno;
use rustix::net::xdp::{self, SocketAddrXdp, SocketAddrXdpFlags, XdpDesc, XdpDescOptions};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};

use super::error::Cause;
use super::shared::{CHUNK, Chunks, Ring};

/// The start of each received chunk, which the kernel keeps for itself.
const HEADROOM: usize = 256;
pub(super) const CHUNK_DATA: usize = CHUNK - HEADROOM;
/// The kernel spreads a frame over no more chunks, even one that it has not cut to the MTU.
const MOST_CHUNKS_IN_A_FRAME: usize = 46;
const BATCH: usize = 64;
const SO_PREFER_BUSY_POLL: c_int = 69;
const SO_BUSY_POLL_BUDGET: c_int = 70;
const BUSY_POLL_MICROSECONDS: c_int = 20;

/// How a socket is bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub zero_copy: bool,
    pub multi_buffer: bool,
}

impl Binding {
    fn flags(self) -> SocketAddrXdpFlags {
        let mut flags = match self.zero_copy {
            true => SocketAddrXdpFlags::XDP_ZEROCOPY | SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP,
            false => SocketAddrXdpFlags::XDP_COPY,
        };
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, self.multi_buffer);
        flags
    }
}

const CACHE_LINE: usize = 64;

/// The part of a queue's memory that is for sending.
pub(super) struct Outbox {
    pub completions: Ring<u64>,
    pub memory: Chunks,
    /// So many of the first chunks are for sending, no more than the completion ring holds.
    pub chunks: usize,
}

/// What [`Queue::open`] is to bind, and how.
pub(super) struct Plan<'a> {
    pub interface: u32,
    pub queue: u32,
    /// A power of two.
    pub ring: u32,
    pub transmit_chunks: u32,
    /// In the order of preference.
    pub bindings: &'a [Binding],
}

pub(super) struct Queue {
    pub binding: Binding,
    ring: Ring<XdpDesc>,
    fill: Ring<u64>,
    memory: Chunks,
    socket: OwnedFd,
    /// Chunks come back in the order in which they were given.
    likely_next: usize,
    busy_poll: bool,
}

/// Working space for [`Queue::receive`], which all queues share.
pub(super) struct Batch {
    pieces: Vec<XdpDesc>,
    joined: Vec<u8>,
}

impl Batch {
    pub fn new() -> Self {
        Self {
            pieces: Vec::with_capacity(BATCH + MOST_CHUNKS_IN_A_FRAME),
            joined: Vec::with_capacity(MOST_CHUNKS_IN_A_FRAME * CHUNK_DATA),
        }
    }
}

#[inline]
fn is_continued(piece: &XdpDesc) -> bool {
    piece.options.contains(XdpDescOptions::XDP_PKT_CONTD)
}

impl Queue {
    pub fn open(plan: &Plan<'_>) -> Result<(Self, Outbox), Cause> {
        let socket = new_socket()?;
        let (chunks, count) =
            (plan.transmit_chunks as usize, (plan.transmit_chunks + plan.ring) as usize);
        let memory = Chunks::register(socket.as_fd(), count).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENOBUFS) => Cause::LockedMemory { needed: count * CHUNK },
                _ => Cause::of("registering memory", error),
            }
        })?;
        let (ring, [mut fill, completions]) =
            make_rings(socket.as_fd(), plan.ring).map_err(|e| Cause::of("making its rings", e))?;
        // SAFETY: the ring is empty and large enough, and a chunk is used again only once received.
        (chunks..count).for_each(|chunk| unsafe { fill.push((chunk * CHUNK) as u64) });
        fill.publish();
        let binding = bind(socket.as_fd(), plan)?;
        let outbox = Outbox { completions, memory: memory.clone(), chunks };
        Ok((Self { binding, ring, fill, memory, socket, likely_next: 0, busy_poll: false }, outbox))
    }

    /// Makes [`Queue::receive`] run the driver, in place of its interrupts.
    pub fn prefer_busy_polling(&mut self) -> io::Result<()> {
        prefer_busy_polling(self.as_fd())?;
        self.busy_poll = true;
        Ok(())
    }

    #[inline]
    pub fn receive(&mut self, batch: &mut Batch, on_frame: &mut dyn FnMut(&mut [u8])) -> usize {
        batch.pieces.clear();
        match self.ring.take(BATCH, &mut batch.pieces) {
            0 if self.busy_poll => self.run_driver(),
            0 => {}
            _ => return self.deliver(batch, on_frame),
        }
        self.wake_starved_driver();
        0
    }

    /// If a frame has come it asks for it at once, by a guess at its place, so that the misses of
    /// its descriptor and of its bytes overlap with each other and with the caller's preparations.
    #[inline]
    pub fn is_silent(&self) -> bool {
        if self.ring.waiting() == 0 {
            return !self.busy_poll;
        }
        self.ring.prefetch_next();
        (0..3).for_each(|line| self.memory.prefetch(self.likely_next + line * CACHE_LINE));
        false
    }

    fn deliver(
        &mut self,
        Batch { pieces, joined }: &mut Batch,
        on_frame: &mut dyn FnMut(&mut [u8]),
    ) -> usize {
        // The kernel publishes whole frames, so the rest of the last one is in the ring.
        while pieces.last().is_some_and(is_continued) && self.ring.take(1, pieces) == 1 {}
        // Another core wrote the frames, so each line is a miss. Asked for together they overlap,
        // where parsing the headers would meet them one by one.
        for piece in pieces.iter() {
            let lines = (0..piece.len as usize).step_by(CACHE_LINE).take(4);
            lines.for_each(|line| self.memory.prefetch(piece.addr as usize + line));
        }
        let mut frames = 0;
        joined.clear();
        for piece in pieces.iter() {
            // SAFETY: a received chunk is ours until it is put in the fill ring, below.
            let bytes = unsafe { self.memory.bytes(piece.addr as usize, piece.len as usize) };
            if is_continued(piece) {
                joined.extend_from_slice(bytes);
                continue;
            }
            if joined.is_empty() {
                on_frame(bytes);
            } else {
                joined.extend_from_slice(bytes);
                on_frame(joined);
                joined.clear();
            }
            frames += 1;
        }
        // SAFETY: the fill ring has room for all chunks, and no slice of these is left.
        pieces.iter().for_each(|piece| unsafe { self.fill.push(piece.addr & !(CHUNK as u64 - 1)) });
        self.fill.publish();
        self.likely_next = pieces.last().map_or(0, |last| last.addr as usize + CHUNK);
        self.wake_starved_driver();
        frames
    }

    #[inline]
    fn wake_starved_driver(&self) {
        if self.binding.zero_copy && self.fill.needs_wakeup() {
            self.run_driver();
        }
    }

    fn run_driver(&self) {
        // It fails only while the link is down, when there is nothing to receive.
        let _ = net::recv(self, &mut [0u8; 0], RecvFlags::DONTWAIT);
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn new_socket() -> Result<OwnedFd, Cause> {
    net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)
        .map_err(|error| Cause::of("opening a socket", error.into()))
}

/// The frames that a socket lost for want of room, and the descriptors that it refused.
pub(super) fn losses(socket: BorrowedFd<'_>) -> (u64, u64) {
    sockopt::xdp_statistics(socket).map_or((0, 0), |it| {
        (it.rx_dropped + it.rx_ring_full.unwrap_or(0), it.rx_invalid_descs + it.tx_invalid_descs)
    })
}

/// The ring of received frames, and those of empty chunks for receiving and for sending.
fn make_rings(socket: BorrowedFd<'_>, size: u32) -> io::Result<(Ring<XdpDesc>, [Ring<u64>; 2])> {
    // The kernel tells that it has taken a chunk only after it has handed the frame over. With no
    // room to spare, a chunk that came straight back would find the fill ring full.
    let fill_size = 2 * size;
    sockopt::set_xdp_rx_ring_size(socket, size)?;
    sockopt::set_xdp_umem_fill_ring_size(socket, fill_size)?;
    sockopt::set_xdp_umem_completion_ring_size(socket, size)?;
    let at = sockopt::xdp_mmap_offsets(socket)?;
    // SAFETY: the rings were just made with these sizes, and linux/if_xdp.h gives their entries.
    unsafe {
        Ok((
            Ring::map(socket, xdp::XDP_PGOFF_RX_RING, at.rx, size)?,
            [
                Ring::map(socket, xdp::XDP_UMEM_PGOFF_FILL_RING, at.fr, fill_size)?,
                Ring::map(socket, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, size)?,
            ],
        ))
    }
}

fn bind(socket: BorrowedFd<'_>, plan: &Plan<'_>) -> Result<Binding, Cause> {
    let mut refusal = Errno::OPNOTSUPP;
    for &binding in plan.bindings {
        refusal = match net::bind(
            socket,
            &SocketAddrXdp::new(binding.flags(), plan.interface, plan.queue),
        ) {
            Ok(()) => return Ok(binding),
            Err(Errno::BUSY) => return Err(Cause::QueueBusy { queue: plan.queue }),
            Err(error) => error,
        };
    }
    Err(Cause::of("binding a socket", refusal.into()))
}

/// Makes each system call on `socket` run the driver itself, where it would have woken it.
pub(super) fn prefer_busy_polling(socket: BorrowedFd<'_>) -> io::Result<()> {
    let set =
        |option, value: c_int| set_option(socket, libc::SOL_SOCKET, option, &value.to_ne_bytes());
    set(SO_PREFER_BUSY_POLL, 1)?;
    set(libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS)?;
    set(SO_BUSY_POLL_BUDGET, BATCH as c_int)
}
