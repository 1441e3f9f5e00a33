//! The AF_XDP port: every queue of an interface, shared with the kernel.
//!
//! An XDP program takes the steered TCP flows, and the kernel keeps all other traffic. Nothing
//! outlives the process, and a forked child gets a port that does nothing.

mod assess;
mod bpf;
mod error;
mod open;
mod program;
mod queue;
mod shared;
mod takeover;
mod transmit;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use assess::{assess, assess_takeover, side_effects};
pub use error::XdpError;
use placewire_sys::background::Background;
use placewire_sys::fork::{self, Private};

use self::error::Cause;
use self::open::Attachment;
use self::program::{Hook, OwnAddresses, Program};
use self::queue::{Batch, Queue};
use self::takeover::XdpWitness;
use self::transmit::Transmitter;
use crate::host::{self, Interface};
use crate::takeover::Witness;
use crate::{Checksum, Frame, Mac, Port, PortCounters};

/// How to open an [`XdpPort`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct XdpSettings {
    /// The entries of each ring: a power of two from 64 to 32,768. Each takes 4 KiB of locked
    /// memory on each queue. Rings above 512 shrink as needed to keep the sum within 128 MiB.
    pub ring_size: u32,
    /// Run the driver from [`Port::receive`]. It helps on adapters, and slows veth down.
    pub busy_poll: bool,
    /// Watch the kernel's connections, for [`XdpPort::take_witness`], and refuse any interface on
    /// which the host could notice the port.
    pub takeover: bool,
}

impl Default for XdpSettings {
    fn default() -> Self {
        Self { ring_size: 2048, busy_poll: false, takeover: false }
    }
}

/// A [`Port`] on AF_XDP sockets.
///
/// The number of queues and the longest frame are those that the interface had when it was opened.
pub struct XdpPort {
    /// First, so that the kernel has its traffic back before the sockets close.
    _link: Private<OwnedFd>,
    program: Program,
    transmitter: Transmitter,
    queues: Vec<Private<Queue>>,
    batch: Batch,
    lent: Vec<Vec<u8>>,
    _watcher: Background,
    /// Kept current by the watcher.
    mac: Arc<AtomicU64>,
    hook: Hook,
    max_frame: usize,
    may_see_unfinished_checksums: bool,
    witness: Option<XdpWitness>,
    generation: u32,
    counters: PortCounters,
}

impl XdpPort {
    /// Takes every receive queue of `interface`, which is in the calling thread's namespace.
    ///
    /// Attaching resets many adapters for a moment. If another socket holds a queue, or the locked
    /// memory that this port needs, it waits three seconds for that.
    pub fn open(interface: &Interface, settings: &XdpSettings) -> Result<Self, XdpError> {
        Self::attach(interface, settings).map_err(|cause| cause.on(interface))
    }

    fn attach(interface: &Interface, settings: &XdpSettings) -> Result<Self, Cause> {
        assess::check_interface(interface)?;
        if settings.takeover {
            assess::check_for_takeover(interface)?;
        }
        // Before anything that waits, so that a lack of privilege is told at once.
        queue::new_socket()?;
        let interface = &open::vacant_interface(interface.index)?;
        let Attachment { object, program, hook, link, transmitter, queues } =
            open::attach(interface, settings)?;
        let witness = settings.takeover.then(|| XdpWitness::attach(&object, interface.index));
        let witness =
            witness.transpose().map_err(|error| Cause::of("attaching its program", error))?;
        let mut own_addresses = OwnAddresses::of(&object)?;

        let mac = Arc::new(AtomicU64::new(0));
        let current_mac = Arc::clone(&mac);
        let watcher = host::watch(interface.index, move |[a, b, c, d, e, f], addresses| {
            current_mac.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Ordering::Relaxed);
            own_addresses.replace(addresses);
        })?;
        let max_frame = open::max_frame(interface);
        Ok(Self {
            _link: link,
            program,
            transmitter,
            queues,
            batch: Batch::new(),
            lent: Vec::new(),
            _watcher: watcher,
            mac,
            hook,
            max_frame,
            // Only what an adapter's driver shows has surely been on a wire. Generic mode also sees
            // frames that the kernel has merged.
            may_see_unfinished_checksums: hook == Hook::Generic
                || interface.kind.is_some()
                || interface.speed.is_none(),
            witness,
            generation: fork::generation(),
            counters: PortCounters::default(),
        })
    }

    /// How the port is attached, such as `native mode, copy, 4 queues`.
    pub fn mode(&self) -> String {
        let hook = if self.hook == Hook::Native { "native" } else { "generic" };
        let copy = if self.queues[0].binding.zero_copy { "zero-copy" } else { "copy" };
        let plural = if self.queues.len() == 1 { "" } else { "s" };
        format!("{hook} mode, {copy}, {} queue{plural}", self.queues.len())
    }

    /// The witness of a port that was opened for takeover, once.
    pub fn take_witness(&mut self) -> Option<Box<dyn Witness>> {
        Some(Box::new(self.witness.take()?))
    }

    /// In a forked child the rings are not mapped, and the maps are still the parent's.
    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}

impl Port for XdpPort {
    fn mac(&self) -> Mac {
        let [mac @ .., _, _] = self.mac.load(Ordering::Relaxed).to_le_bytes();
        mac
    }

    fn max_frame(&self) -> usize {
        self.max_frame
    }

    fn frame(&self, index: usize) -> Frame<'_> {
        Frame {
            bytes: &self.lent[index],
            checksum: if self.may_see_unfinished_checksums {
                Checksum::MayBeUnfinished
            } else {
                Checksum::Unverified
            },
        }
    }

    fn release(&mut self) {
        self.lent.clear();
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        if self.is_inherited() {
            let why = "an xdp port belongs to the process that opened it, not to a forked child";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
        }
        self.program.steer(local, remote)
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        if !self.is_inherited() {
            self.program.unsteer(local, remote);
        }
    }

    #[inline]
    fn receive(&mut self) -> usize {
        self.release();
        if self.is_inherited() {
            return 0;
        }
        let on_frame = &mut |frame: &mut [u8]| self.lent.push(frame.to_vec());
        let frames: usize =
            self.queues.iter_mut().map(|queue| queue.receive(&mut self.batch, on_frame)).sum();
        self.counters.received += frames as u64;
        frames
    }

    #[inline]
    fn is_silent(&self) -> bool {
        !self.is_inherited() && self.queues.iter().all(|queue| queue.is_silent())
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.is_inherited() { None } else { self.transmitter.reserve(len) }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        self.counters.sent += u64::from(!self.is_inherited() && self.transmitter.commit(len));
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.is_inherited() || self.transmitter.flush()
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        self.queues.get(queue).map(|queue| queue.as_fd())
    }

    fn counters(&self) -> PortCounters {
        let mut counters = self.counters;
        let sockets =
            self.queues.iter().map(|queue| queue.as_fd()).chain([self.transmitter.as_fd()]);
        for (dropped, invalid) in sockets.map(queue::losses) {
            counters.dropped += dropped;
            counters.invalid_descriptors += invalid;
        }
        counters
    }
}
