//! Sends frames on one queue.
//!
//! The chunk that came back last is used first, so frames are written to memory that is still in
//! the cache.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use placewire_sys::fork::Private;
use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use xsk_rs::{CompQueue, FrameDesc, TxQueue, Umem};

use super::settings::Config;
use super::socket::Socket;
use crate::port::error::Cause;
use crate::timing::TX_TIMEOUT;

/// It has to be dropped before the socket that it was opened with.
pub(super) struct Transmitter {
    pub ring: TxQueue,
    completion: CompQueue,
    umem: Umem,
    _socket: Option<Private<Socket>>,
    config: Config,
    zero_copy: bool,

    free: Vec<FrameDesc>,
    /// How many chunks the longest frame takes.
    max_frags: usize,
    completed: Box<[FrameDesc]>,
    /// Where the last reservation's chunks start in `free`, and its length.
    reserved: Option<(usize, usize)>,
    /// A frame of several chunks is built here, since xsk-rs leaves headroom between them. It also
    /// takes the frames that a dead link would lose, so that nobody waits for room in a loop.
    bounce_buffer: Box<[u8]>,
    needs_kick: bool,
    is_down: bool,
    stalled_since: Option<Instant>,
}

impl Transmitter {
    /// The rings and the chunks must have come with `first`, and be used for nothing else.
    pub fn open(
        config: Config,
        first: &Socket,
        (mut ring, completion): (TxQueue, CompQueue),
        free: Vec<FrameDesc>,
    ) -> Result<Self, Cause> {
        // When the kernel copies, it often receives on another core, and one socket for both ways
        // would bounce between them. A zero-copy driver takes batches only from a single socket.
        let mut socket = None;
        if !first.is_zero_copy() {
            let second = first.share(&config)?;
            (socket, ring) = (Some(second.0), second.1);
        }
        Ok(Self {
            ring,
            completion,
            umem: first.umem.clone(),
            _socket: socket,
            config,
            zero_copy: first.is_zero_copy(),
            max_frags: config.max_frame.div_ceil(config.chunk_data),
            completed: free.clone().into(),
            free,
            reserved: None,
            bounce_buffer: vec![0; config.max_frame].into(),
            needs_kick: false,
            is_down: false,
            stalled_since: None,
        })
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.free.len() < self.max_frags
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.reserved = None;
        if len > self.config.max_frame {
            return None;
        }
        if (self.is_down || self.is_full()) && self.is_dead() {
            return Some(&mut self.bounce_buffer[..len]);
        }
        if self.is_full() {
            return None;
        }
        if len > self.config.chunk_data {
            self.reserved = Some((self.free.len() - self.max_frags, len));
            return Some(&mut self.bounce_buffer[..len]);
        }
        let last = self.free.len() - 1;
        self.reserved = Some((last, len));
        // SAFETY: the kernel does not have a free chunk.
        Some(unsafe { resize(&self.umem, &mut self.free[last], len) })
    }

    /// Looks for free chunks, and tells whether it is futile to wait for some.
    #[cold]
    fn is_dead(&mut self) -> bool {
        if self.is_down {
            self.kick();
        }
        self.reclaim();
        self.is_down || (self.is_full() && self.has_stalled())
    }

    fn has_stalled(&mut self) -> bool {
        self.stalled_since.get_or_insert_with(Instant::now).elapsed() > TX_TIMEOUT
    }

    /// True if a frame was queued.
    #[inline]
    pub fn commit(&mut self, len: usize) -> bool {
        let Some((start, most)) = self.reserved.take_if(|(_, most)| (1..=*most).contains(&len))
        else {
            return false;
        };
        let (chunk_data, mut end) = (self.config.chunk_data, start);
        let mut rest = &self.bounce_buffer[..len];
        while !rest.is_empty() {
            let (frag, after) = rest.split_at(rest.len().min(chunk_data));
            let chunk = &mut self.free[end];
            chunk.set_options(if after.is_empty() { 0 } else { libc::XDP_PKT_CONTD });
            // SAFETY: the kernel does not have a free chunk.
            let room = unsafe { resize(&self.umem, chunk, frag.len()) };
            if most > chunk_data {
                room.copy_from_slice(frag);
            }
            (rest, end) = (after, end + 1);
        }
        // SAFETY: the chunks are of this UMEM, and are not free again until they are completed.
        let queued = unsafe { self.ring.produce(&self.free[start..end]) };
        self.free.drain(start..start + queued);
        self.needs_kick = true;
        queued > 0
    }

    #[inline]
    pub fn flush(&mut self) -> bool {
        if self.needs_kick {
            self.kick();
            self.reclaim();
        }
        !(self.needs_kick || self.is_full()) || self.is_down || self.reclaim_or_give_up()
    }

    #[cold]
    fn reclaim_or_give_up(&mut self) -> bool {
        self.reclaim();
        !(self.needs_kick || self.is_full()) || self.has_stalled()
    }

    /// Asks the kernel to send, for as long as it makes progress. `TxQueue::wakeup` would hide the
    /// errors that tell of a dead link.
    fn kick(&mut self) {
        // SAFETY: the ring keeps its socket open.
        let socket = unsafe { BorrowedFd::borrow_raw(self.ring.fd().as_raw_fd()) };
        let mut left = usize::MAX;
        for _ in 0..=self.config.transmit_chunks {
            let result = net::send(socket, &[], SendFlags::DONTWAIT);
            self.is_down = matches!(result, Err(Errno::NETDOWN | Errno::NXIO));
            let before = left;
            left = self.config.transmit_chunks - self.ring.nb_free_exact() as usize;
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
        // SAFETY: the descriptors are only written.
        let count = unsafe { self.completion.consume(&mut self.completed) };
        if count > 0 {
            self.free.extend_from_slice(&self.completed[..count]);
            self.stalled_since = None;
        }
    }
}

/// Sets the length of a chunk's data, and returns that.
///
/// # Safety
/// The chunk must be of `umem`, and in no ring.
#[inline]
unsafe fn resize<'a>(umem: &'a Umem, chunk: &'a mut FrameDesc, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller has the chunk alone. The bytes are the UMEM's, so they outlive `data`.
    unsafe {
        let mut data = umem.data_mut(chunk);
        data.cursor().set_pos(len);
        &mut *std::ptr::from_mut(data.contents_mut())
    }
}
