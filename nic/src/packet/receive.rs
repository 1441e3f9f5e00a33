//! Receives from a packet socket's ring.
//!
//! A frame that fits a slot needs no system call. A large one is read from the socket's queue, so
//! that on a virtual link this core copies it, and not the sender's.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{
    TP_STATUS_COPY, TP_STATUS_CSUM_VALID, TP_STATUS_CSUMNOTREADY, TP_STATUS_KERNEL, TP_STATUS_USER,
    tpacket2_hdr,
};
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use placewire_sys::fork::{self, Private};
use placewire_sys::packet;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::Socket;

use crate::port::lent::{Batch, MAX_FRAMES, prefetch};
use crate::{Checksum, Frame};

/// For a TCP window of 1 MiB in frames of MTU 1500.
const SLOTS: usize = 1024;
const SLOT_LEN: usize = 2048;
/// The kernel doubles it, for its own bookkeeping.
const RECEIVE_BUFFER: usize = 8 << 20;
/// A batch ends once its large frames have this much, so that they are placed while in the cache.
const ENOUGH: usize = 128 << 10;
/// `GSO_MAX_SIZE`, with BIG TCP.
const LONGEST_FRAME: usize = 512 << 10;

/// A forked child must call none of its methods.
pub(super) struct Receiver {
    pub socket: Private<Socket>,
    ring: ManuallyDrop<MmapRaw>,
    /// The large frames of the batch.
    large: MmapMut,
    batch: Batch,
    /// The slots before `next` that the kernel has yet to get back.
    lent: usize,
    next: usize,
    dropped: Cell<u64>,
    generation: u32,
}

impl Receiver {
    /// Its socket is yet to be filtered and bound.
    pub fn open() -> io::Result<Self> {
        let socket = packet::open()?;
        packet::add_ring(&socket, (SLOTS, SLOT_LEN), RECEIVE_BUFFER)?;
        let ring = MmapOptions::new().len(SLOTS * SLOT_LEN).map_raw(socket.as_raw_fd())?;
        ring.advise(Advice::DontFork)?;
        Ok(Self {
            socket,
            ring: ManuallyDrop::new(ring),
            large: MmapMut::map_anon(ENOUGH + LONGEST_FRAME)?,
            batch: Batch::new(),
            lent: 0,
            next: 0,
            dropped: Cell::new(0),
            generation: fork::generation(),
        })
    }

    #[inline]
    fn slot(&self, index: usize) -> *mut u8 {
        self.ring.as_mut_ptr().wrapping_add(index % SLOTS * SLOT_LEN)
    }

    #[inline]
    fn status(&self, index: usize) -> &AtomicU32 {
        // SAFETY: a slot is aligned, starts with its status, and is mapped for as long as `self`.
        unsafe { AtomicU32::from_ptr(self.slot(index).cast()) }
    }

    /// Lends the next frames for which `is_ours` holds. It is shown at least their headers.
    #[inline]
    pub fn receive(&mut self, mut is_ours: impl FnMut(&[u8]) -> bool) -> usize {
        self.release();
        let mut used = 0;
        while self.lent < MAX_FRAMES && used < ENOUGH {
            let (slot, status) =
                (self.slot(self.next), self.status(self.next).load(Ordering::Acquire));
            if status & TP_STATUS_USER == 0 {
                break;
            }
            (self.next, self.lent) = (self.next.wrapping_add(1), self.lent + 1);
            prefetch(slot.addr() + 64, 192);
            // SAFETY: the slot is ours until `release`, and the kernel has put the frame within it.
            let (head, len) = unsafe {
                let header = &*slot.cast::<tpacket2_hdr>();
                (
                    std::slice::from_raw_parts(
                        slot.add(header.tp_mac.into()),
                        header.tp_snaplen as usize,
                    ),
                    header.tp_len as usize,
                )
            };
            // One that is not ready was made on this host, or merged from segments that were checked.
            let checksum = match status & (TP_STATUS_CSUMNOTREADY | TP_STATUS_CSUM_VALID) {
                0 => Checksum::Unverified,
                _ => Checksum::Verified,
            };
            let (is_ours, mut bytes) = (is_ours(head), head);
            if status & TP_STATUS_COPY != 0 {
                let room =
                    &mut self.large[used..used + if is_ours { len.min(LONGEST_FRAME) } else { 0 }];
                let read = read_queued(&self.socket, room);
                (bytes, used) = (&room[..read], used + read.next_multiple_of(64));
            }
            if is_ours && bytes.len() == len {
                // SAFETY: neither the slot nor that part of `large` changes before `release`.
                unsafe { self.batch.push(bytes, true, checksum) };
            } else {
                *self.dropped.get_mut() += u64::from(is_ours);
            }
        }
        if self.batch.len() == 0 {
            self.release();
        }
        self.batch.len()
    }

    #[inline]
    pub fn frame(&self, index: usize) -> Frame<'_> {
        self.batch.frame(index)
    }

    #[inline]
    pub fn release(&mut self) {
        self.batch.clear();
        for back in (1..=std::mem::take(&mut self.lent)).rev() {
            self.status(self.next.wrapping_sub(back)).store(TP_STATUS_KERNEL, Ordering::Release);
        }
    }

    #[inline]
    pub fn is_silent(&self) -> bool {
        if self.status(self.next).load(Ordering::Relaxed) & TP_STATUS_USER == 0 {
            return self.lent == 0;
        }
        prefetch(self.slot(self.next).addr() + 64, 192);
        false
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.update(|dropped| dropped + u64::from(packet::take_drops(&self.socket)));
        self.dropped.get()
    }
}

/// Takes the first frame off the socket's queue, which has to keep in step with the ring.
#[inline]
fn read_queued(socket: &Socket, room: &mut [u8]) -> usize {
    loop {
        match recv(socket, &mut *room, RecvFlags::empty()) {
            // It is told once, in the place of a frame, that the link has been down.
            Err(Errno::NETDOWN) => {}
            read => return read.map_or(0, |(len, _)| len),
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // A child may have mapped something else at those addresses.
        if self.generation == fork::generation() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.ring) };
        }
    }
}
