//! The lower seam: something that moves batches of Ethernet frames.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// What a port has moved and lost since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    /// Frames handed to the caller.
    pub received: u64,
    /// Frames taken from the caller.
    pub sent: u64,
    /// Frames lost on the way in, for want of room in a ring.
    pub dropped: u64,
    /// Descriptors that the kernel or the driver refused. Anything but 0 is a fault of ours.
    pub invalid_descriptors: u64,
}

/// All the queues of one interface. No call blocks, and none on the data path allocates.
pub trait Port: Send {
    /// The source address for outgoing frames.
    fn mac(&self) -> Mac;

    /// The longest frame that the port can carry, with its Ethernet header.
    fn max_frame(&self) -> usize;

    /// Whether a peer on this link may leave only the pseudo-header's sum in a TCP checksum, for
    /// an offload that a virtual link never runs.
    fn peer_may_skip_checksums(&self) -> bool;

    /// Whether the port verifies the TCP checksum of each frame that it shows, and fills in that
    /// of each that it sends. If so the caller may skip both, but not the IPv4 header's checksum.
    fn offloads_checksums(&self) -> bool {
        false
    }

    /// Takes the TCP between `local` and `remote`, or any peer, away from the kernel, with the ICMP
    /// errors that quote it. For any peer, an unspecified address stands for all of the interface's own addresses: `0.0.0.0` for IPv4
    /// and `::` for IPv6.
    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()>;

    /// Undoes [`Port::steer`].
    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>);

    /// Shows one batch of whole frames to `on_frame`, which may change them, and counts them.
    fn receive(&mut self, on_frame: &mut dyn FnMut(&mut [u8])) -> usize;

    /// Whether [`Port::receive`] would plainly do nothing. A port need not be able to tell.
    fn is_silent(&self) -> bool {
        false
    }

    /// Room for one outgoing frame of `len` bytes, or `None` while the ring is full. Nothing is
    /// sent without [`Port::commit`].
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]>;

    /// Queues the first `len` bytes of the last reservation.
    fn commit(&mut self, len: usize);

    /// Starts sending what is queued. False if some is left, and the call must be repeated soon.
    fn flush(&mut self) -> bool;

    /// The descriptor that is readable while frames wait in a queue, or `None` past the last. A
    /// port without any has to be polled.
    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>>;

    /// The port's counters. May make a system call.
    fn counters(&self) -> PortCounters;
}
