//! The AF_XDP port: every queue of an interface, shared with the kernel.
//!
//! An XDP program takes the steered TCP flows, and the kernel keeps all other traffic. Nothing
//! outlives the process, and a forked child gets a port that does nothing.

mod assess;
mod bpf;
mod error;
mod open;
mod program;
mod receive;
mod settings;
mod socket;
mod takeover;
mod transmit;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use assess::{assess, assess_takeover, side_effects};
pub use error::XdpError;
use placewire_sys::background::Background;
use placewire_sys::fork;
pub use settings::XdpSettings;

use self::error::Cause;
use self::open::Attachment;
use self::program::{Mode, OwnAddresses};
use self::settings::Config;
use self::takeover::XdpMonitor;
use crate::host::{self, Interface};
use crate::takeover::TcpMonitor;
use crate::{Checksum, Frame, Mac, Port, PortCounters};

/// A [`Port`] on AF_XDP sockets.
///
/// The number of queues and the longest frame are those that the interface had when it was opened.
pub struct XdpPort {
    attachment: Attachment,
    _watcher: Background,
    /// Kept current by the watcher.
    mac: Arc<AtomicU64>,
    max_frame: usize,
    checksum: Checksum,
    monitor: Option<XdpMonitor>,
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
        assess::check_privilege()?;
        let interface = &open::unattached_interface(interface.index)?;
        let config = Config::new(interface, settings)?;
        let (object, attachment) = open::attach(interface, config, settings.takeover)?;
        let monitor = settings.takeover.then(|| XdpMonitor::attach(&object, interface.index));
        let monitor =
            monitor.transpose().map_err(|error| Cause::of("attaching its program", error))?;
        let mut own_addresses = OwnAddresses::of(&object)?;

        let mac = Arc::new(AtomicU64::new(0));
        let current_mac = Arc::clone(&mac);
        let watcher = host::watch(interface.index, move |[a, b, c, d, e, f], addresses| {
            current_mac.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Ordering::Relaxed);
            own_addresses.replace(addresses);
        })?;
        // Only what an adapter's driver shows has surely been on a wire. Generic mode also sees
        // frames that the kernel has merged.
        let is_from_a_wire = attachment.mode == Mode::Native
            && interface.kind.is_none()
            && interface.speed.is_some();
        Ok(Self {
            attachment,
            _watcher: watcher,
            mac,
            max_frame: config.max_frame,
            checksum: if is_from_a_wire { Checksum::Unverified } else { Checksum::MayBeUnfinished },
            monitor,
            generation: fork::generation(),
            counters: PortCounters::default(),
        })
    }

    /// How the port is attached, such as `native mode, copy, 4 queues`.
    pub fn mode(&self) -> String {
        let Attachment { mode, receiver, .. } = &self.attachment;
        let mode = if *mode == Mode::Native { "native" } else { "generic" };
        let copy = if receiver.queues[0].socket.is_zero_copy() { "zero-copy" } else { "copy" };
        let plural = if receiver.queues.len() == 1 { "" } else { "s" };
        format!("{mode} mode, {copy}, {} queue{plural}", receiver.queues.len())
    }

    /// The monitor of a port that was opened for takeover, once.
    pub fn take_monitor(&mut self) -> Option<Box<dyn TcpMonitor>> {
        Some(Box::new(self.monitor.take()?))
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

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        if self.is_inherited() {
            let why = "an xdp port belongs to the process that opened it, not to a forked child";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
        }
        self.attachment.program.steer(local, remote)
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        if !self.is_inherited() {
            self.attachment.program.unsteer(local, remote);
        }
    }

    #[inline]
    fn receive(&mut self) -> usize {
        if self.is_inherited() {
            return 0;
        }
        let frames = self.attachment.receiver.receive(self.checksum);
        self.counters.received += frames as u64;
        frames
    }

    #[inline]
    fn frame(&self, index: usize) -> Frame<'_> {
        assert!(!self.is_inherited(), "a forked child has no batch");
        self.attachment.receiver.frame(index)
    }

    #[inline]
    fn release(&mut self) {
        if !self.is_inherited() {
            self.attachment.receiver.release();
        }
    }

    #[inline]
    fn is_silent(&self) -> bool {
        !self.is_inherited() && self.attachment.receiver.is_silent()
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.is_inherited() { None } else { self.attachment.transmitter.reserve(len) }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        self.counters.sent +=
            u64::from(!self.is_inherited() && self.attachment.transmitter.commit(len));
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.is_inherited() || self.attachment.transmitter.flush()
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        self.attachment.receiver.queues.get(queue).map(|queue| queue.socket.as_fd())
    }

    fn counters(&self) -> PortCounters {
        let Attachment { transmitter, receiver, .. } = &self.attachment;
        let sent = transmitter.ring.fd().xdp_statistics().unwrap_or_default();
        let mut counters =
            PortCounters { invalid_descriptors: sent.tx_invalid_descs(), ..self.counters };
        for queue in &receiver.queues {
            let received = queue.socket.rx.borrow().fd().xdp_statistics().unwrap_or_default();
            counters.dropped += received.rx_dropped() + received.rx_ring_full();
            counters.invalid_descriptors += received.rx_invalid_descs();
        }
        counters
    }
}
