//! One queue of an interface: its socket, its memory, and the receiving of frames.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::c_int;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{fs, ptr, slice};

use rustix::mm::{Advice, madvise};
use rustix::net::{self, RecvFlags};
use xsk_rs::config::{BindFlags, FrameSize, LibxdpFlags, QueueSize, SocketConfig, UmemConfig};
use xsk_rs::{CompQueue, FillQueue, FrameDesc, RxQueue, Socket, TxQueue, Umem};

use super::error::Cause;

pub(super) const CHUNK: usize = 4096;
/// The start of each chunk, which the kernel keeps for itself.
pub(super) const HEADROOM: usize = 256;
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
    fn flags(self) -> BindFlags {
        let mut flags = match self.zero_copy {
            true => BindFlags::XDP_ZEROCOPY | BindFlags::XDP_USE_NEED_WAKEUP,
            false => BindFlags::XDP_COPY,
        };
        flags.set(BindFlags::XDP_USE_SG, self.multi_buffer);
        flags
    }
}

const CACHE_LINE: usize = 64;

/// The chunks that a socket shares with the kernel.
#[derive(Clone)]
pub(super) struct Memory {
    pub umem: Umem,
    start: usize,
    len: usize,
}

impl Memory {
    fn new(ring: QueueSize, chunks: NonZeroU32) -> io::Result<(Self, Vec<FrameDesc>)> {
        // The kernel tells that it has taken a chunk only after it has handed the frame over. With
        // no room to spare, a chunk that came straight back would find the fill ring full.
        let fill = QueueSize::new(2 * ring.get()).map_err(io::Error::other)?;
        let config = UmemConfig::builder()
            .frame_size(FrameSize::new(CHUNK as u32).map_err(io::Error::other)?)
            .fill_queue_size(fill)
            .comp_queue_size(ring)
            .build()
            .map_err(io::Error::other)?;
        let (umem, chunks) = Umem::new(config, chunks, false).map_err(os_error)?;
        // SAFETY: the chunk is of this UMEM, and the kernel has not been given it.
        let first = unsafe { umem.data(&chunks[0]) }.contents().as_ptr().expose_provenance();
        Ok((Self { umem, start: first - chunks[0].addr(), len: chunks.len() * CHUNK }, chunks))
    }

    /// Asks for the cache line at the offset `at`, which need not be valid.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn prefetch(&self, at: usize) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(ptr::without_provenance(self.start + at));
        }
    }

    /// `len` bytes from the offset `at`. Unlike a view of xsk-rs, they may span chunks.
    ///
    /// # Safety
    /// Their chunks must be in no ring, and in no other live slice.
    #[inline]
    pub unsafe fn bytes(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at <= self.len && len <= self.len - at);
        // SAFETY: the range lies in the mapping that `umem` keeps, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.start + at), len) }
    }
}

fn os_error(error: impl Error) -> io::Error {
    let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    let code = source.and_then(io::Error::raw_os_error);
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}

/// What a socket needs to send.
pub(super) struct TransmitParts {
    pub ring: TxQueue,
    pub completions: CompQueue,
    pub memory: Memory,
    /// Consecutive chunks, no more than either ring holds.
    pub chunks: Vec<FrameDesc>,
}

/// What [`Queue::open`] is to bind, and how.
pub(super) struct Plan<'a> {
    pub interface: &'a str,
    pub queue: u32,
    pub ring: QueueSize,
    pub transmit_chunks: u32,
    /// In the order of preference.
    pub bindings: &'a [Binding],
}

pub(super) struct Queue {
    pub binding: Binding,
    ring: RxQueue,
    fill: FillQueue,
    memory: Memory,
    busy_poll: bool,
}

/// Working space for [`Queue::receive`], which all queues share.
pub(super) struct Batch {
    pieces: Box<[FrameDesc]>,
    joined: Vec<u8>,
}

impl Batch {
    pub fn new() -> Self {
        Self {
            pieces: vec![FrameDesc::default(); BATCH + MOST_CHUNKS_IN_A_FRAME].into(),
            joined: Vec::with_capacity(MOST_CHUNKS_IN_A_FRAME * CHUNK_DATA),
        }
    }
}

impl Queue {
    pub fn open(plan: &Plan<'_>) -> Result<(Self, TransmitParts), Cause> {
        let receive_chunks = plan.ring.get() as usize;
        let count = NonZeroU32::MIN.saturating_add(plan.ring.get() + plan.transmit_chunks - 1);
        let (memory, mut chunks) =
            Memory::new(plan.ring, count).map_err(|error| match error.raw_os_error() {
                Some(libc::ENOBUFS) => Cause::LockedMemory { needed: count.get() as usize * CHUNK },
                _ => Cause::of("registering memory", error),
            })?;
        let (binding, transmit, ring, (mut fill, completions)) = bind(plan, &memory.umem)?;
        // SAFETY: the chunks are of this socket's UMEM, and are used again only once received.
        unsafe { fill.produce(&chunks[..receive_chunks]) };
        let chunks = chunks.split_off(receive_chunks);
        let parts = TransmitParts { ring: transmit, completions, memory: memory.clone(), chunks };
        let queue = Self { binding, ring, fill, memory, busy_poll: false };
        withhold_rings(queue.as_fd())?;
        Ok((queue, parts))
    }

    /// Makes [`Queue::receive`] run the driver, in place of its interrupts.
    pub fn prefer_busy_polling(&mut self) -> io::Result<()> {
        self.set_option(libc::SOL_SOCKET, SO_PREFER_BUSY_POLL, 1)?;
        self.set_option(libc::SOL_SOCKET, libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS)?;
        self.set_option(libc::SOL_SOCKET, SO_BUSY_POLL_BUDGET, BATCH as c_int)?;
        self.busy_poll = true;
        Ok(())
    }

    fn set_option(&self, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
        let (socket, len) = (self.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
        // SAFETY: the pointer and the length are those of `value`.
        match unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    #[inline]
    pub fn receive(&mut self, batch: &mut Batch, on_frame: &mut dyn FnMut(&mut [u8])) -> usize {
        // SAFETY: the ring only writes to the descriptors.
        match unsafe { self.ring.consume(&mut batch.pieces[..BATCH]) } {
            0 if self.busy_poll => self.run_driver(),
            0 => {}
            count => return self.deliver(batch, count, on_frame),
        }
        self.wake_starved_driver();
        0
    }

    fn deliver(
        &mut self,
        Batch { pieces, joined }: &mut Batch,
        mut count: usize,
        on_frame: &mut dyn FnMut(&mut [u8]),
    ) -> usize {
        // The kernel publishes whole frames, so the rest of the last one is in the ring.
        while pieces[count - 1].has_more_frames()
            && let Some(next) = pieces.get_mut(count)
            // SAFETY: the ring only writes to the descriptor.
            && unsafe { self.ring.consume_one(next) } == 1
        {
            count += 1;
        }
        // Another core wrote the frames, so each line is a miss. Asked for together they overlap,
        // where parsing the headers would meet them one by one.
        for piece in &pieces[..count] {
            let lines = (0..piece.lengths().data()).step_by(CACHE_LINE).take(4);
            lines.for_each(|line| self.memory.prefetch(piece.addr() + line));
        }
        let mut frames = 0;
        joined.clear();
        for piece in &pieces[..count] {
            // SAFETY: a received chunk is ours until it is put in the fill ring, below.
            let bytes = unsafe { self.memory.bytes(piece.addr(), piece.lengths().data()) };
            if piece.has_more_frames() {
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
        self.refill(&pieces[..count]);
        // Chunks come in order, each on a page of its own. This takes the next one's TLB miss now,
        // by a line of its headroom, which the kernel will not have to take back.
        self.memory.prefetch((pieces[count - 1].addr() / CHUNK + 1) * CHUNK);
        frames
    }

    fn refill(&mut self, chunks: &[FrameDesc]) {
        // SAFETY: the chunks came from this socket, and no slice of them is left.
        let given = unsafe { self.fill.produce(chunks) };
        debug_assert_eq!(given, chunks.len(), "the fill ring has room for every chunk");
        self.wake_starved_driver();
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

    /// The frames lost for want of room, and the descriptors refused.
    pub fn losses(&self) -> (u64, u64) {
        self.ring.fd().xdp_statistics().map_or((0, 0), |s| {
            (s.rx_dropped() + s.rx_ring_full(), s.rx_invalid_descs() + s.tx_invalid_descs())
        })
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring keeps its socket open.
        unsafe { BorrowedFd::borrow_raw(self.ring.fd().as_raw_fd()) }
    }
}

type Rings = (Binding, TxQueue, RxQueue, (FillQueue, CompQueue));

fn bind(plan: &Plan<'_>, umem: &Umem) -> Result<Rings, Cause> {
    let interface = plan.interface.parse().map_err(io::Error::other)?;
    let mut refusal = io::Error::from(io::ErrorKind::Unsupported);
    for &binding in plan.bindings {
        let config = SocketConfig::builder()
            .rx_queue_size(plan.ring)
            .tx_queue_size(plan.ring)
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .bind_flags(binding.flags())
            .build();
        // SAFETY: the UMEM has no other socket, and libxdp loads no program that it might detach.
        refusal = match unsafe { Socket::new(config, umem, &interface, plan.queue) } {
            Ok((transmit, receive, Some(rings))) => return Ok((binding, transmit, receive, rings)),
            Ok((_, _, None)) => io::Error::from_raw_os_error(libc::EBUSY),
            Err(error) => os_error(error),
        };
        if refusal.raw_os_error() == Some(libc::EBUSY) {
            return Err(Cause::QueueBusy { queue: plan.queue });
        }
    }
    Err(Cause::of("binding a socket", refusal))
}

/// Leaves the rings of `socket` out of any child, where their mappings would keep it open.
///
/// xsk-rs does not tell where they are. Without `/proc` a child that never calls `exec` keeps them.
fn withhold_rings(socket: BorrowedFd<'_>) -> io::Result<()> {
    let name = format!("socket:[{}]", rustix::fs::fstat(socket)?.st_ino);
    let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
    for line in String::from_utf8_lossy(&maps).lines().filter(|line| line.ends_with(&name)) {
        let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16));
        if let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) {
            let rings = ptr::without_provenance_mut(start);
            // SAFETY: the advice changes nothing in this process, and no child uses the rings.
            unsafe { madvise(rings, end - start, Advice::LinuxDontFork) }?;
        }
    }
    Ok(())
}
