//! The lower seam: something that moves batches of Ethernet frames.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use crate::host::Mac;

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

/// What is known of an incoming frame's TCP checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// Nothing.
    Unverified,
    /// It may hold only the pseudo-header's sum, for an offload that a virtual link never runs.
    MayBeUnfinished,
    /// It needs no check.
    Verified,
}

/// A whole incoming frame, in the port's memory.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// From the Ethernet header on.
    pub bytes: &'a [u8],
    /// The IPv4 header's checksum is always the caller's to check.
    pub checksum: Checksum,
}

/// What a port does for the frames that it sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offloads {
    /// It fills in TCP checksums.
    pub checksums: bool,
    /// The longest payload that [`Port::send_large`] takes, or 0 if it takes none.
    pub large_payload: usize,
}

/// A run of TCP segments as one frame, for the adapter or the kernel to cut up and checksum.
#[derive(Clone, Copy, Debug)]
pub struct LargeFrame<'a> {
    /// Ethernet, IP and TCP, with the lengths of the whole. The TCP checksum field holds the sum of
    /// the pseudo-header, not inverted, as in Linux.
    pub headers: &'a [u8],
    /// Where the TCP header starts.
    pub tcp_at: usize,
    /// In two pieces, of which either may be empty. It is longer than one segment.
    pub payload: [&'a [u8]; 2],
    /// The payload of each segment. The last may have less.
    pub segment: usize,
}

/// All the queues of one interface. No call blocks, and none on the data path allocates.
pub trait Port: Send {
    /// The source address for outgoing frames.
    fn mac(&self) -> Mac;

    /// The longest frame that the port can carry, with its Ethernet header.
    fn max_frame(&self) -> usize;

    /// It does not change.
    fn offloads(&self) -> Offloads {
        Offloads::default()
    }

    /// Takes the TCP between `local` and `remote`, or any peer, away from the kernel, with the ICMP
    /// errors that quote it. For any peer, an unspecified address stands for all of the interface's
    /// own addresses: `0.0.0.0` for IPv4 and `::` for IPv6.
    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()>;

    /// Undoes [`Port::steer`].
    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>);

    /// Takes back the last batch of frames, lends the next, and counts them.
    fn receive(&mut self) -> usize;

    /// One of the batch that is lent. Sending leaves it alone. Panics past the last.
    fn frame(&self, index: usize) -> Frame<'_>;

    /// Takes back the batch now, so that the memory is not withheld from the kernel or the driver.
    fn release(&mut self);

    /// Whether [`Port::receive`] would plainly do nothing. A port need not be able to tell.
    fn is_silent(&self) -> bool {
        false
    }

    /// Room for one outgoing frame of `len` bytes, or `None` while the ring is full. Nothing is
    /// sent without [`Port::commit`].
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]>;

    /// Queues the first `len` bytes of the last reservation.
    fn commit(&mut self, len: usize);

    /// Queues a frame behind those that are committed. False, with nothing done, while the ring is
    /// full. Only for a port with [`Offloads::large_payload`].
    fn send_large(&mut self, _frame: LargeFrame<'_>) -> bool {
        unreachable!("this port takes no large frames")
    }

    /// Starts sending what is queued. False if some is left, and the call must be repeated soon.
    fn flush(&mut self) -> bool;

    /// The descriptor that is readable while frames wait in a queue, or `None` past the last. A
    /// port without any has to be polled.
    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>>;

    /// The port's counters. May make a system call.
    fn counters(&self) -> PortCounters;
}
