//! The packet port: a packet socket on one interface, with the kernel's and the adapter's offloads.
//!
//! It changes nothing on the interface, and any number of processes can each have one there. The
//! kernel sees its frames too, so the caller has to keep the kernel's TCP from answering them.

mod filter;
mod receive;
#[cfg(feature = "xdp")]
mod takeover;
pub(crate) mod transmit;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use placewire_sys::{fork, packet};
use rustix::thread::{CapabilitySet, capabilities};

use self::filter::LocalEnds;
use self::receive::Receiver;
use self::transmit::{LARGE_PAYLOAD, Transmitter};
use crate::host::{CurrentMac, Interface};
use crate::port::ETHERNET_HEADER;
use crate::port::error::{Cause, PortError, Usage, check_interface};
use crate::{Frame, LargeFrame, Mac, Offloads, Port, PortCounters};

enum Filter {
    LocalEnds(LocalEnds),
    #[cfg(feature = "xdp")]
    Connections(crate::bpf::Steered),
}

/// A [`Port`] on packet sockets. The longest frame is that of the interface when it was opened.
pub struct PacketPort {
    receiver: Receiver,
    transmitter: Transmitter,
    filter: Filter,
    mac: CurrentMac,
    max_frame: usize,
    generation: u32,
    counters: PortCounters,
}

/// Whether [`PacketPort::open`] should give a port that all frames reach.
pub fn assess(interface: &Interface) -> Result<(), PortError> {
    check(interface).map_err(|cause| cause.on(interface, Usage::Packet))
}

/// The same for [`PacketPort::open_for_takeover`]. It attaches nothing.
#[cfg(feature = "xdp")]
pub fn assess_takeover(interface: &Interface) -> Result<(), PortError> {
    let checks = || {
        check(interface).and_then(|()| takeover::load())?;
        let obstacle = crate::host::Egress::open(interface.index)?.obstacle()?;
        obstacle.map_or(Ok(()), |it| Err(Cause::Obstacle(it)))
    };
    checks().map_err(|cause| cause.on(interface, Usage::Takeover))
}

fn check(interface: &Interface) -> Result<(), Cause> {
    check_interface(interface)?;
    if interface.master.is_some() {
        return Err(Cause::Member);
    }
    // It takes this to resolve neighbours, and on new kernels to filter a TCP socket.
    let granted = capabilities(None).map_err(io::Error::from)?.effective;
    if !granted.contains(CapabilitySet::NET_ADMIN) {
        return Err(Cause::NoPrivilege);
    }
    // Closing a packet socket takes many milliseconds, so a raw one of IP answers for it.
    let socket = socket2::Socket::new(
        socket2::Domain::IPV4,
        libc::SOCK_RAW.into(),
        Some(libc::IPPROTO_RAW.into()),
    );
    socket.map(drop).map_err(|error| Cause::of("opening a socket", error))
}

impl PacketPort {
    /// A port that takes all TCP for the local ends that are steered. It loads no program.
    pub fn open(interface: &Interface) -> Result<Self, PortError> {
        let open = || {
            check(interface)?;
            let receiver = Receiver::open()?;
            let filter = Filter::LocalEnds(LocalEnds::new(&receiver.socket, interface.index)?);
            Self::bind(interface, receiver, filter)
        };
        open().map_err(|cause| cause.on(interface, Usage::Packet))
    }

    /// A port that takes only the connections that are steered, and what watches the kernel's.
    #[cfg(feature = "xdp")]
    pub fn open_for_takeover(
        interface: &Interface,
    ) -> Result<(Self, Box<dyn crate::takeover::TcpMonitor>), PortError> {
        let open = || {
            check(interface)?;
            // A qdisc may come and go, so each connection is asked about again.
            if let Some(obstacle) = crate::host::obstacle_in(interface) {
                return Err(Cause::Obstacle(obstacle));
            }
            let receiver = Receiver::open()?;
            let (steered, monitor) = takeover::attach(receiver.socket.as_fd(), interface.index)?;
            Ok((Self::bind(interface, receiver, Filter::Connections(steered))?, monitor))
        };
        open().map_err(|cause: Cause| cause.on(interface, Usage::Takeover))
    }

    fn bind(interface: &Interface, receiver: Receiver, filter: Filter) -> Result<Self, Cause> {
        packet::bind(&receiver.socket, interface.index, libc::ETH_P_ALL)?;
        let max_frame = ETHERNET_HEADER + interface.mtu;
        Ok(Self {
            receiver,
            transmitter: Transmitter::open(interface.index, max_frame)?,
            filter,
            mac: CurrentMac::watch(interface.index, drop)?,
            max_frame,
            generation: fork::generation(),
            counters: PortCounters::default(),
        })
    }

    /// In a forked child the ring is not mapped, and the maps are still the parent's.
    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}

impl Port for PacketPort {
    fn mac(&self) -> Mac {
        self.mac.get()
    }

    fn max_frame(&self) -> usize {
        self.max_frame
    }

    fn offloads(&self) -> Offloads {
        Offloads { checksums: false, large_payload: LARGE_PAYLOAD }
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        match &mut self.filter {
            _ if self.generation != fork::generation() => Err(crate::port::error::inherited()),
            Filter::LocalEnds(ends) => ends.insert(&self.receiver.socket, local, remote),
            #[cfg(feature = "xdp")]
            Filter::Connections(steered) => steered.insert(local, remote),
        }
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        match &mut self.filter {
            _ if self.generation != fork::generation() => {}
            Filter::LocalEnds(ends) => ends.remove(&self.receiver.socket, local, remote),
            #[cfg(feature = "xdp")]
            Filter::Connections(steered) => steered.remove(local, remote),
        }
    }

    #[inline]
    fn receive(&mut self) -> usize {
        if self.is_inherited() {
            return 0;
        }
        let frames = self.receiver.receive(|frame| match &mut self.filter {
            Filter::LocalEnds(ends) => ends.takes(frame),
            #[cfg(feature = "xdp")]
            Filter::Connections(_) => true,
        });
        self.counters.received += frames as u64;
        frames
    }

    #[inline]
    fn frame(&self, index: usize) -> Frame<'_> {
        assert!(!self.is_inherited(), "a forked child has no batch");
        self.receiver.frame(index)
    }

    #[inline]
    fn release(&mut self) {
        if !self.is_inherited() {
            self.receiver.release();
        }
    }

    #[inline]
    fn is_silent(&self) -> bool {
        !self.is_inherited() && self.receiver.is_silent()
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.is_inherited() { None } else { self.transmitter.reserve(len) }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        if !self.is_inherited() {
            self.transmitter.commit(len);
            self.counters.sent += 1;
        }
    }

    fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        let went = !self.is_inherited() && self.transmitter.send_large(frame);
        self.counters.sent += u64::from(went);
        went
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.is_inherited() || self.transmitter.flush()
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        (queue == 0).then(|| self.receiver.socket.as_fd())
    }

    fn counters(&self) -> PortCounters {
        PortCounters { dropped: self.receiver.dropped(), ..self.counters }
    }
}
