//! A started DPDK port, behind a safe interface.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::time::Instant;
use std::{io, slice, thread};

use placewire_sys::fork;

use super::cutter::Cutter;
use super::driver::{Driver, Segmentation};
use super::eal::PortOwner;
use super::error::Cause;
use super::memif::BurstLock;
use super::shim::{self, BURST, check, pw_bytes, pw_delivery, pw_offloads, rte_mbuf};
use crate::port::ETHERNET_HEADER;
use crate::port::lent::Batch;
use crate::timing::{LINK_UP_TIMEOUT, POLL_INTERVAL, TX_TIMEOUT};
use crate::{Checksum, LargeFrame};

/// Ethernet, IPv6, and TCP with timestamps.
const LARGE_HEADERS: usize = ETHERNET_HEADER + 72;

pub(super) struct Device {
    raw: NonNull<shim::pw_device>,
    pub max_frame: usize,
    pub offloads: pw_offloads,
    segmentation: Segmentation,
    /// What is left of a large frame, which goes before any later one.
    cutter: Cutter,
    /// Frames that the driver refused to prepare.
    pub refused: u64,
    /// What is known of a checksum that the device has not found good.
    unverified: Checksum,
    pub batch: Batch,
    burst: [*mut rte_mbuf; BURST as usize],
    /// The part of the burst that the batch was made from. What follows waits, up to `received`.
    lent: Range<usize>,
    received: usize,
    /// The length of the last reservation.
    reserved: Option<usize>,
    pending: u32,
    /// With the [peer's number](BurstLock::peer), since the next peer gets the whole time.
    stalled_since: Option<(Instant, u32)>,
    memif: Option<BurstLock>,
    generation: u32,
    owner: PortOwner,
}

// SAFETY: the owner makes this the port's only user, and the shim works on any one thread at a time.
unsafe impl Send for Device {}

impl Device {
    pub fn start(
        owner: PortOwner,
        driver: &Driver,
        mtu: usize,
        is_ipv6: bool,
    ) -> Result<Self, Cause> {
        let mut device = Self {
            // SAFETY: the owner shows that DPDK is running, with one port that nobody has open.
            raw: NonNull::new(unsafe { shim::pw_open() }).ok_or(Cause::NoMemory)?,
            max_frame: mtu.saturating_add(ETHERNET_HEADER),
            offloads: pw_offloads {
                fills_checksums: false,
                verifies_checksums: false,
                merges: false,
                large_frame: 0,
            },
            segmentation: driver.segmentation(),
            cutter: Cutter::new(),
            refused: 0,
            unverified: if driver.is_virtual {
                Checksum::MayBeUnfinished
            } else {
                Checksum::Unverified
            },
            batch: Batch::new(),
            burst: [ptr::null_mut(); BURST as usize],
            lent: 0..0,
            received: 0,
            reserved: None,
            pending: 0,
            stalled_since: None,
            memif: None,
            generation: fork::generation(),
            owner,
        };
        let raw = device.raw.as_ptr();
        if driver.is_memif() {
            // SAFETY: the device is open, and `drop` leaves its closing to the lock.
            let memif = unsafe { BurstLock::new(raw, driver.memif_socket()) };
            device.memif = Some(memif.map_err(|error| start_failure(driver, error))?);
        }
        // Checked only once there is a device to drop, since an unclosed port may leave a socket.
        let settings = driver.settings_for(mtu, is_ipv6)?;
        // SAFETY: the device is open, and not yet started.
        check(unsafe { shim::pw_start(raw, settings, &mut device.offloads) })
            .map_err(|error| start_failure(driver, error))?;
        let deadline = Instant::now() + LINK_UP_TIMEOUT;
        while !driver.waits_for_peer() && !device.link_is_up() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        if settings.is_zero_copy {
            device.owner.restore_memory_file();
        }
        Ok(device)
    }

    pub fn large_payload(&self) -> usize {
        usize::from(self.offloads.large_frame).saturating_sub(LARGE_HEADERS)
    }

    /// A forked child shares the buffers and the adapter with its parent, and must not touch them.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    fn link_is_up(&self) -> bool {
        // SAFETY: the device is started.
        self.memif.as_ref().map_or_else(
            || unsafe { shim::pw_link_is_up(self.raw.as_ptr()) },
            BurstLock::is_link_up,
        )
    }

    pub fn dropped(&self) -> u64 {
        // SAFETY: the device is started, and is this process's own.
        if self.is_inherited() { 0 } else { unsafe { shim::pw_dropped(self.raw.as_ptr()) } }
    }

    /// Makes a new batch, of the frames for which `keep` is true. The others go to `pass_on`.
    #[inline]
    pub fn receive(
        &mut self,
        mut keep: impl FnMut(&[u8]) -> bool,
        pass_on: impl Fn(&[u8], &pw_delivery),
    ) {
        self.release();
        if self.is_inherited() {
            return;
        }
        if self.lent.end == self.received {
            // SAFETY: the device is started.
            let receive =
                || unsafe { shim::pw_receive(self.raw.as_ptr(), self.burst.as_mut_ptr()) };
            self.received = if_connected(self.memif.as_ref(), receive).unwrap_or(0) as usize;
            self.lent = 0..0;
        }
        while self.lent.end < self.received && !self.batch.is_full() {
            self.lend_next();
            let frame = self.batch.frame(self.batch.len() - 1).bytes;
            if !keep(frame) {
                let (buffer, most) = (self.burst[self.lent.end - 1], self.max_frame as u32);
                // SAFETY: the device is started, and the frame's buffers are ours until `release`.
                pass_on(frame, &unsafe { shim::pw_delivery(self.raw.as_ptr(), buffer, most) });
                self.batch.pop();
            }
        }
    }

    #[inline]
    fn lend_next(&mut self) {
        // SAFETY: the frame's buffers are ours until `release`, which first clears the batch.
        unsafe {
            let mut segment = shim::pw_segment(self.burst[self.lent.end]);
            let is_verified = self.offloads.verifies_checksums && segment.is_verified;
            let checksum = if is_verified { Checksum::Verified } else { self.unverified };
            loop {
                let bytes = slice::from_raw_parts(segment.data, segment.len.into());
                self.batch.push(bytes, segment.next.is_null(), checksum);
                if segment.next.is_null() {
                    break;
                }
                segment = shim::pw_segment(segment.next);
            }
        }
        self.lent.end += 1;
    }

    #[inline]
    pub fn release(&mut self) {
        self.batch.clear();
        if !self.lent.is_empty() && !self.is_inherited() {
            let frames = &mut self.burst[self.lent.clone()];
            // SAFETY: these are ours, and no slice of them is left.
            unsafe { shim::pw_free(self.raw.as_ptr(), frames.as_mut_ptr(), frames.len() as u32) };
            self.lent.start = self.lent.end;
        }
    }

    /// Whether another frame can be queued.
    #[inline]
    fn make_room(&mut self) -> bool {
        let has_room = |this: &Self| this.pending < BURST && this.cutter.is_empty();
        !self.is_inherited() && (has_room(self) || self.flush() || has_room(self))
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.reserved = None;
        if len > self.max_frame || !self.make_room() {
            return None;
        }
        // SAFETY: the device is started.
        let start = NonNull::new(unsafe { shim::pw_reserve(self.raw.as_ptr()) })?.as_ptr();
        self.reserved = Some(len);
        // SAFETY: the buffer holds `max_frame` bytes, and is ours until it is committed.
        Some(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// True if a frame was queued. The device finishes a TCP checksum if it can and `is_ours`.
    #[inline]
    pub fn commit(&mut self, len: usize, is_ours: bool) -> bool {
        if self.is_inherited() || self.reserved.take_if(|most| (1..=*most).contains(&len)).is_none()
        {
            return false;
        }
        // SAFETY: `reserved` shows a reservation of that length, with no frame queued since.
        unsafe { self.queue_reserved(len, is_ours && self.offloads.fills_checksums) }
    }

    /// # Safety
    /// The shim must have reserved a buffer since a frame was last queued, and `len` must fit it.
    #[inline]
    unsafe fn queue_reserved(&mut self, len: usize, offload: bool) -> bool {
        // SAFETY: a buffer is reserved, which the shim allows only with room to queue it.
        let is_queued = unsafe { shim::pw_commit(self.raw.as_ptr(), len as u16, offload) };
        self.pending += u32::from(is_queued);
        self.refused += u64::from(!is_queued);
        is_queued
    }

    /// False, with nothing done, while the ring is full.
    #[inline]
    pub fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        let LargeFrame { headers, tcp_at, payload: [first, second], segment } = frame;
        let len = headers.len() + first.len() + second.len();
        assert!(
            (ETHERNET_HEADER + 1..headers.len()).contains(&tcp_at)
                && (1..=self.max_frame.saturating_sub(headers.len())).contains(&segment)
                && self.large_payload() > 0
                && first.len() + second.len() <= self.large_payload(),
            "the port cannot take this large frame"
        );
        self.reserved = None;
        if !self.make_room() {
            return false;
        }
        let parts =
            [headers, first, second].map(|it| pw_bytes { data: it.as_ptr(), len: it.len() as u32 });
        // Further options can make it too long for the driver.
        if len <= self.offloads.large_frame.into()
            && self.segmentation.takes(&frame)
            // SAFETY: the device cuts frames of this length, the burst has room, and the parts are
            // live slices, of which the first reaches past `tcp_at`.
            && unsafe {
                shim::pw_send_large(self.raw.as_ptr(), parts.as_ptr(), tcp_at as u16, segment as u16)
            }
        {
            self.pending += 1;
        } else {
            self.cutter.load(frame);
        }
        true
    }

    /// Queues as many of the cutter's segments as there is room for.
    #[cold]
    fn queue_segments(&mut self) {
        while !self.cutter.is_empty()
            // SAFETY: the device is started.
            && let Some(start) = NonNull::new(unsafe { shim::pw_reserve(self.raw.as_ptr()) })
        {
            let len = self.cutter.next_len();
            // SAFETY: the buffer is reserved, and holds `max_frame` bytes, which no segment exceeds.
            unsafe {
                self.cutter.write_next(slice::from_raw_parts_mut(start.as_ptr(), len));
                self.queue_reserved(len, true);
            }
        }
    }

    #[inline]
    pub fn flush(&mut self) -> bool {
        if self.is_inherited() {
            return true;
        }
        while !self.cutter.is_empty() {
            self.queue_segments();
            if self.pending == 0 || !self.flush_burst() {
                return self.pending == 0 && self.cutter.is_empty();
            }
        }
        self.pending == 0 || self.flush_burst()
    }

    #[inline]
    fn flush_burst(&mut self) -> bool {
        // SAFETY: the device is started.
        let flush = || unsafe { shim::pw_flush(self.raw.as_ptr()) };
        let left = if_connected(self.memif.as_ref(), flush).unwrap_or(self.pending);
        if left < std::mem::replace(&mut self.pending, left) {
            self.stalled_since = None;
        } else if self.is_dead() {
            // The frames are lost, as on a dead wire, so that nobody waits for room in a loop.
            // SAFETY: the device is started.
            unsafe { shim::pw_discard_pending(self.raw.as_ptr()) };
            self.pending = 0;
            self.cutter.discard();
        }
        self.pending == 0
    }

    #[cold]
    fn is_dead(&mut self) -> bool {
        if !self.link_is_up() {
            self.stalled_since = None;
            return true;
        }
        let peer = self.memif.as_ref().map_or(0, BurstLock::peer);
        self.stalled_since.take_if(|stall| stall.1 != peer);
        self.stalled_since.get_or_insert_with(|| (Instant::now(), peer)).0.elapsed() > TX_TIMEOUT
    }
}

#[inline]
fn if_connected(memif: Option<&BurstLock>, burst: impl FnOnce() -> u32) -> Option<u32> {
    match memif {
        Some(memif) => memif.try_lock().map(|_guard| burst()),
        None => Some(burst()),
    }
}

fn start_failure(driver: &Driver, error: io::Error) -> Cause {
    let (error, cure) = match error.raw_os_error() {
        Some(libc::ENOMEM) => return Cause::NoMemory,
        // memif answers -1, which is no error number.
        Some(1) if driver.is_memif() => (
            io::ErrorKind::ConnectionRefused.into(),
            "start the end with `role=server` first, on the same socket",
        ),
        _ => (error, "see DPDK's own message for the cause"),
    };
    Cause::Start { name: driver.device.escape_debug().to_string(), error, cure }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.lent.end = self.received;
        self.release();
        match self.memif.take() {
            _ if self.is_inherited() => {}
            Some(memif) => memif.close_device(),
            // SAFETY: the device is open, and is not used again.
            None => unsafe { shim::pw_close(self.raw.as_ptr()) },
        }
    }
}
