//! The byte stream that MPA runs over: ours, or the kernel's.

mod lent;

use std::io;

use placewire_nic::Unreachable;

pub(crate) use self::lent::LentRecords;
use crate::error::Violation;

/// The longest record: an FPDU with the largest segment and its markers (RFC 5044 §4.5).
pub(crate) const MAX_RECORD: usize = 65_536;

/// How many bytes at the end of a record must share a TCP segment. They cover an FPDU's pad, a
/// marker and the CRC, which Linux siw misreads if a segment ends inside them.
pub(crate) const RECORD_TAIL: usize = 12;

/// Why a stream ended without an orderly close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamError {
    /// The peer answered our SYN with a reset.
    Refused,
    /// The peer reset the open connection.
    Reset,
    /// The peer did not answer within the timeout.
    TimedOut,
    /// The path to the peer failed, and did not come back within the timeout.
    Unreachable(Unreachable),
    /// An IPsec policy has come to cover a connection of our own TCP.
    Ipsec,
    /// Memory that was lent for sending has been unmapped.
    MemoryLost,
    /// The peer did not keep to DDP over SCTP.
    Sctp(Violation),
    /// The peer wrote nonsense to the rings that it shares with us.
    Scribbled,
    /// Shared memory was asked for by name, and the peer did not take it.
    NotShared,
    /// Any other failure of the system.
    Other(io::ErrorKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamStatus {
    Connecting,
    /// Established, though either direction may have been closed since.
    Open,
    Failed(StreamError),
}

/// What the layers above have to know of the two TCPs of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TcpTraits {
    /// They agreed on SACK or timestamps, which a host's offers and an adapter's does not.
    pub(crate) peer_is_a_host: bool,
    /// Ours hands over many segments as one frame, which then mostly arrive as one too.
    pub(crate) sends_large_frames: bool,
}

/// One TCP connection. No call blocks or allocates, and the owner decides when bytes really go.
pub(crate) trait ByteStream {
    fn status(&self) -> StreamStatus;

    /// The payload of a full TCP segment, after options: the EMSS of RFC 5044 §4.5.
    fn segment_size(&self) -> usize;

    /// How long a record may be to share a segment with the unsent records before it.
    fn segment_room(&self) -> usize;

    /// Contiguous room for one record of at most [`MAX_RECORD`] bytes, or `None` until the peer
    /// has taken more. Segments start on record boundaries where they can.
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]>;

    /// Queues the first `len` bytes of the last reservation as one record.
    fn commit(&mut self, len: usize);

    /// How many bytes of [`LentRecords`] it would take now.
    fn loan_room(&self) -> usize {
        0
    }

    /// Queues records that fit [`ByteStream::loan_room`], and keeps the loan until they are
    /// acknowledged.
    fn borrow(&mut self, _: LentRecords) {
        unreachable!("it has no room for a loan");
    }

    /// Copies all that it has borrowed, so that the loans may end.
    fn return_loans(&mut self) {}

    /// Queues as much of `bytes` as there is room for, with no record boundary.
    fn write(&mut self, bytes: &[u8]) -> usize;

    /// Some or all of the bytes that have arrived in order. Empty only if there are none. What
    /// arrived before a FIN or a reset stays readable.
    fn received(&mut self) -> &[u8];

    /// Whether [`ByteStream::received`] is already known to end in the CRC32c of the rest.
    fn has_checked_crc(&self) -> bool {
        false
    }

    /// Discards the first `len` bytes of [`ByteStream::received`].
    fn consume(&mut self, len: usize);

    /// Whether the peer's FIN has arrived, perhaps behind unread bytes.
    fn peer_closed(&self) -> bool;

    /// Sends a FIN after the queued bytes.
    fn shutdown(&mut self);

    /// The position after all that is queued. An event follows each step by which
    /// [`ByteStream::acknowledged`] comes nearer to it.
    fn request_ack(&mut self) -> u64;

    /// From now on, asks for a prompt ACK only where [`ByteStream::request_ack`] has.
    fn hurry_only_requested_acks(&mut self) {}

    /// The peer acknowledges as soon as it gets to it, so a late ACK means only that it is busy.
    fn expect_prompt_acks(&mut self) {}

    /// From now on, what a kernel socket has taken counts as acknowledged.
    fn trust_the_kernel(&mut self) {}

    /// The position before which no byte depends on this process any more.
    fn acknowledged(&mut self) -> u64;

    fn tcp_traits(&self) -> TcpTraits;

    /// How many queued bytes this process still holds.
    fn backlog(&self) -> usize;

    /// Whether the peer has acknowledged all queued bytes. No event need tell when that comes true.
    fn is_drained(&self) -> bool;
}
