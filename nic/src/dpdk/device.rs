//! A started DPDK port, behind a safe interface.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};
use std::{io, slice, thread};

use placewire_sys::fork;

use super::driver::{Driver, Sizes};
use super::eal::Claim;
use super::error::Cause;
use super::memif::Gate;
use super::packet::{self, ETHERNET_HEADER};
use super::shim::{self, BURST, Frame, check};

/// An adapter may take several seconds to agree on a speed.
const LINK_PATIENCE: Duration = Duration::from_secs(10);
/// A device that has taken nothing for this long is treated as down.
const STALL_LIMIT: Duration = Duration::from_secs(1);
const LONGEST_CHAIN: usize = 65_535 + ETHERNET_HEADER;

pub(super) struct Device {
    raw: NonNull<shim::Device>,
    pub max_frame: usize,
    pub offloads_checksums: bool,
    /// Frames that the driver refused to prepare.
    pub refused: u64,
    burst: [Frame; BURST],
    joined: Box<[u8]>,
    /// The start and the length of the last reservation.
    reserved: Option<(*mut u8, usize)>,
    pending: u32,
    stalled_since: Option<Instant>,
    gate: Option<Gate>,
    generation: u32,
    _claim: Claim,
}

// SAFETY: the claim makes this the port's only user, and the shim works on any one thread at a time.
unsafe impl Send for Device {}

impl Device {
    pub fn start(claim: Claim, driver: &Driver, mtu: usize, is_ipv6: bool) -> Result<Self, Cause> {
        let mut device = Self {
            // SAFETY: the claim shows that DPDK is running, with one port that nobody has open.
            raw: NonNull::new(unsafe { shim::pw_open() }).ok_or(Cause::NoMemory)?,
            max_frame: mtu.saturating_add(ETHERNET_HEADER),
            offloads_checksums: false,
            refused: 0,
            burst: [Frame { data: ptr::null_mut(), len: 0, checksum_is_good: false }; BURST],
            joined: vec![0; LONGEST_CHAIN].into(),
            reserved: None,
            pending: 0,
            stalled_since: None,
            gate: None,
            generation: fork::generation(),
            _claim: claim,
        };
        let raw = device.raw.as_ptr();
        if driver.is_memif() {
            // SAFETY: the device is open, and `drop` leaves its closing to the gate.
            let gate = unsafe { Gate::new(raw, driver.memif_socket()) };
            device.gate = Some(gate.map_err(|error| start_failure(driver, error))?);
        }
        // Checked only once there is a device to drop, since an unclosed port may leave a socket.
        let Sizes { mtu, buffer } = driver.sizes_for(mtu, is_ipv6)?;
        // SAFETY: the device is open, and not yet started.
        check(unsafe { shim::pw_start(raw, mtu, buffer, &mut device.offloads_checksums) })
            .map_err(|error| start_failure(driver, error))?;
        let deadline = Instant::now() + LINK_PATIENCE;
        while !driver.waits_for_peer() && !device.link_is_up() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(device)
    }

    /// A forked child shares the buffers and the adapter with its parent, and must not touch them.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    fn link_is_up(&self) -> bool {
        // SAFETY: the device is started.
        self.gate
            .as_ref()
            .map_or_else(|| unsafe { shim::pw_link_is_up(self.raw.as_ptr()) }, Gate::is_open)
    }

    pub fn dropped(&self) -> u64 {
        // SAFETY: the device is started, and is this process's own.
        if self.is_inherited() { 0 } else { unsafe { shim::pw_dropped(self.raw.as_ptr()) } }
    }

    /// Shows each frame of one burst, and whether the device found its checksum good.
    #[inline]
    pub fn receive(&mut self, mut on_frame: impl FnMut(&mut [u8], bool)) {
        if self.is_inherited() {
            return;
        }
        let raw = self.raw.as_ptr();
        // SAFETY: the device is started, and no slice of the last burst is left.
        let receive = || unsafe { shim::pw_receive(raw, &mut self.burst) };
        let count = if_connected(self.gate.as_ref(), receive).unwrap_or(0);
        for (index, frame) in (0..count).zip(&self.burst) {
            let bytes = if frame.data.is_null() {
                let (out, room) = (self.joined.as_mut_ptr(), self.joined.len() as u32);
                // SAFETY: the index is within the burst, and `out` has that much room.
                let len = unsafe { shim::pw_join(raw, index, out, room) };
                &mut self.joined[..len as usize]
            } else {
                // SAFETY: the buffer is ours until the next burst.
                unsafe { slice::from_raw_parts_mut(frame.data, frame.len as usize) }
            };
            on_frame(bytes, frame.checksum_is_good);
        }
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.reserved = None;
        if len > self.max_frame || self.is_inherited() {
            return None;
        }
        if self.pending as usize == BURST {
            self.flush();
        }
        // SAFETY: the device is started.
        let start = NonNull::new(unsafe { shim::pw_reserve(self.raw.as_ptr()) })?.as_ptr();
        self.reserved = Some((start, len));
        // SAFETY: the buffer holds `max_frame` bytes, and is ours until it is committed.
        Some(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// True if a frame was queued. The device finishes a TCP checksum if it can and `is_ours`.
    #[inline]
    pub fn commit(&mut self, len: usize, is_ours: bool) -> bool {
        let reserved = self.reserved.take_if(|(_, most)| (1..=*most).contains(&len));
        let Some((start, _)) = reserved.filter(|_| !self.is_inherited()) else { return false };
        // SAFETY: this is the reserved buffer, and the caller's slice of it has ended.
        let frame = unsafe { slice::from_raw_parts_mut(start, len) };
        let offload = (is_ours && self.offloads_checksums).then(|| packet::seed_checksum(frame));
        let (ip_header, is_ipv6) = offload.flatten().unwrap_or((0, false));
        // SAFETY: a buffer is reserved, which the shim allows only with room to queue it.
        let is_queued =
            unsafe { shim::pw_commit(self.raw.as_ptr(), len as u16, ip_header, is_ipv6) };
        self.pending += u32::from(is_queued);
        self.refused += u64::from(!is_queued);
        is_queued
    }

    #[inline]
    pub fn flush(&mut self) -> bool {
        if self.pending == 0 || self.is_inherited() {
            return true;
        }
        // SAFETY: the device is started.
        let flush = || unsafe { shim::pw_flush(self.raw.as_ptr()) };
        let left = if_connected(self.gate.as_ref(), flush).unwrap_or(self.pending);
        if left < std::mem::replace(&mut self.pending, left) {
            self.stalled_since = None;
        } else if self.is_dead() {
            // The frames are lost, as on a dead wire, so that nobody waits for room in a loop.
            // SAFETY: the device is started.
            unsafe { shim::pw_discard_pending(self.raw.as_ptr()) };
            self.pending = 0;
        }
        self.pending == 0
    }

    #[cold]
    fn is_dead(&mut self) -> bool {
        !self.link_is_up()
            || self.stalled_since.get_or_insert_with(Instant::now).elapsed() > STALL_LIMIT
    }
}

#[inline]
fn if_connected(gate: Option<&Gate>, burst: impl FnOnce() -> u32) -> Option<u32> {
    match gate {
        Some(gate) => gate.enter().map(|_guard| burst()),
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
        match self.gate.take() {
            _ if self.is_inherited() => {}
            Some(gate) => gate.close_device(),
            // SAFETY: the device is open, and is not used again.
            None => unsafe { shim::pw_close(self.raw.as_ptr()) },
        }
    }
}
