//! The AF_XDP port: every queue of an interface, shared with the kernel.
//!
//! An XDP program takes the steered TCP flows, and the kernel keeps all other traffic. Nothing
//! outlives the process, and a forked child gets a port that does nothing.

mod assess;
mod open;
mod program;
mod receive;
mod settings;
mod socket;
mod transmit;

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

pub use assess::{assess, warnings};
use placewire_sys::fork;
pub use settings::XdpSettings;

use self::open::{Attachment, Queues};
use self::program::{Mode, OwnAddresses};
use self::settings::Config;
use crate::host::{CurrentMac, Interface};
use crate::packet::transmit::{LARGE_PAYLOAD, Transmitter};
use crate::port::error::{Cause, PortError, Usage, check_interface, inherited};
use crate::{Checksum, Frame, LargeFrame, Mac, Offloads, Port, PortCounters};

/// A [`Port`] on AF_XDP sockets.
///
/// The number of queues and the longest frame are those that the interface had when it was opened.
pub struct XdpPort {
    /// First, so that the kernel has its traffic back before the last sockets close.
    shared: Arc<(CurrentMac, Attachment)>,
    queues: Queues,
    /// Unless the driver works without copying: for large frames, which AF_XDP cannot send.
    packet_socket: Option<Transmitter>,
    /// Small frames go that way too, where they could otherwise overtake large ones in a queue.
    sends_all_by_packet: bool,
    max_frame: usize,
    checksum: Checksum,
    generation: u32,
    counters: PortCounters,
}

impl XdpPort {
    /// Takes every receive queue of `interface`, which is in the calling thread's namespace.
    ///
    /// Attaching resets many adapters for a moment. If another socket holds a queue, or the locked
    /// memory that this port needs, it waits three seconds for that.
    pub fn open(interface: &Interface, settings: &XdpSettings) -> Result<Self, PortError> {
        Self::open_for_engines(interface, settings, NonZero::<u32>::MIN)
            .map(|mut ports| ports.remove(0))
    }

    /// The same, with the queues dealt out among so many ports. Each gets all that is steered on any
    /// of them and arrives on its queues, so pass them to [`share`](crate::share).
    pub fn open_for_engines(
        interface: &Interface,
        settings: &XdpSettings,
        engines: NonZero<u32>,
    ) -> Result<Vec<Self>, PortError> {
        Self::attach(interface, settings, engines.get())
            .map_err(|cause| cause.on(interface, Usage::Xdp))
    }

    fn attach(
        interface: &Interface,
        settings: &XdpSettings,
        engines: u32,
    ) -> Result<Vec<Self>, Cause> {
        check_interface(interface)?;
        // Before anything that waits, so that a lack of privilege is told at once.
        assess::load(program::Variant::Portable, interface)?;
        let interface = &open::unattached_interface(interface.index)?;
        let config = Config::new(interface, settings, engines)?;
        let (object, attachment, engines) = open::attach(interface, config)?;
        let mut own_addresses = OwnAddresses::of(&object)?;
        let mac =
            CurrentMac::watch(interface.index, move |addresses| own_addresses.replace(addresses))?;
        // Only what an adapter's driver shows has surely been on a wire. Generic mode also sees
        // frames that the kernel has merged.
        let is_from_a_wire = attachment.mode == Mode::Native
            && interface.kind.is_none()
            && interface.speed.is_some();
        let shared = Arc::new((mac, attachment));
        let port = |queues: Queues| {
            let copies = !queues.first_socket().is_zero_copy();
            let packet_socket =
                copies.then(|| Transmitter::open(interface.index, config.max_frame)).transpose()?;
            Ok(Self {
                shared: Arc::clone(&shared),
                queues,
                packet_socket,
                sends_all_by_packet: copies && !interface.is_veth(),
                max_frame: config.max_frame,
                checksum: if is_from_a_wire {
                    Checksum::Unverified
                } else {
                    Checksum::MayBeUnfinished
                },
                generation: fork::generation(),
                counters: PortCounters::default(),
            })
        };
        engines.into_iter().map(port).collect()
    }

    /// How the port is attached, such as `native mode, copy, 4 queues`.
    pub fn mode(&self) -> String {
        let (mode, receiver) = (self.shared.1.mode, &self.queues.receiver);
        let mode = if mode == Mode::Native { "native" } else { "generic" };
        let copy = if receiver.queues[0].socket.is_zero_copy() { "zero-copy" } else { "copy" };
        let plural = if receiver.queues.len() == 1 { "" } else { "s" };
        format!("{mode} mode, {copy}, {} queue{plural}", receiver.queues.len())
    }

    /// In a forked child the rings are not mapped, and the maps are still the parent's.
    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}

impl Port for XdpPort {
    fn mac(&self) -> Mac {
        self.shared.0.get()
    }

    fn max_frame(&self) -> usize {
        self.max_frame
    }

    fn offloads(&self) -> Offloads {
        let large_payload = if self.packet_socket.is_some() { LARGE_PAYLOAD } else { 0 };
        Offloads { checksums: false, large_payload }
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        if self.is_inherited() {
            return Err(inherited());
        }
        self.shared.1.program.steered.insert(local, remote)
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        if !self.is_inherited() {
            self.shared.1.program.steered.remove(local, remote);
        }
    }

    #[inline]
    fn receive(&mut self) -> usize {
        if self.is_inherited() {
            return 0;
        }
        let frames = self.queues.receiver.receive(self.checksum);
        self.counters.received += frames as u64;
        frames
    }

    #[inline]
    fn frame(&self, index: usize) -> Frame<'_> {
        assert!(!self.is_inherited(), "a forked child has no batch");
        self.queues.receiver.frame(index)
    }

    #[inline]
    fn release(&mut self) {
        if !self.is_inherited() {
            self.queues.receiver.release();
        }
    }

    #[inline]
    fn is_silent(&self) -> bool {
        !self.is_inherited() && self.queues.receiver.is_silent()
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        match &mut self.packet_socket {
            _ if self.generation != fork::generation() => None,
            Some(socket) if self.sends_all_by_packet => socket.reserve(len),
            _ => self.queues.transmitter.reserve(len),
        }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        let went = match &mut self.packet_socket {
            _ if self.generation != fork::generation() => false,
            Some(socket) if self.sends_all_by_packet => {
                socket.commit(len);
                true
            }
            _ => self.queues.transmitter.commit(len),
        };
        self.counters.sent += u64::from(went);
    }

    fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        let went = !self.is_inherited()
            && self.queues.transmitter.flush()
            && self.packet_socket.as_mut().is_some_and(|socket| socket.send_large(frame));
        self.counters.sent += u64::from(went);
        went
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.is_inherited()
            || self.queues.transmitter.flush()
                && self.packet_socket.as_mut().is_none_or(Transmitter::flush)
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        self.queues.receiver.queues.get(queue).map(|queue| queue.socket.as_fd())
    }

    fn counters(&self) -> PortCounters {
        let Queues { transmitter, receiver } = &self.queues;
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
