//! The upper seam: a reliable, ordered carrier of DDP segments (RFC 5041 §3).

use crate::ConnectionInfo;
use crate::iwarp::wire::bodies::MAX_BODY;
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::UNTAGGED_LEN;
use crate::iwarp::wire::startup::{EnhancedWord, HEADER_LEN, Side, StartupError, StartupHeader};
use crate::memory::sums::RunningCrc;
use crate::memory::{CopyOnly, Loan};
use crate::stream::{StreamStatus, TcpTraits};

/// What one end says to start a connection, or to answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StartupFrame {
    pub(crate) enhanced: Option<EnhancedWord>,
    pub(crate) private_data: Vec<u8>,
    pub(crate) reject: bool,
    /// It offers or accepts those of docs/extensions.md.
    pub(crate) extensions: bool,
}

impl StartupFrame {
    /// From the header of an MPA frame, and the bytes after it.
    pub(crate) fn parse(header: StartupHeader, body: &[u8]) -> Result<Self, StartupError> {
        let (enhanced, private_data) = match body.split_first_chunk() {
            Some((word, rest)) if header.enhanced => (Some(EnhancedWord::parse(word)), rest),
            // Linux siw leaves the word out of some rejections, which must still read as such.
            None if header.enhanced && !header.reject => return Err(StartupError::NoEnhancedWord),
            _ => (None, body),
        };
        let StartupHeader { reject, extensions, .. } = header;
        Ok(Self { enhanced, private_data: private_data.to_vec(), reject, extensions })
    }

    /// As an MPA frame. An enhanced one raises the revision of `framing`.
    pub(crate) fn to_bytes(
        &self,
        sender: Side,
        framing: &mut Framing,
        large_fpdus: bool,
    ) -> Vec<u8> {
        let mut frame = vec![0; HEADER_LEN];
        if let Some(word) = self.enhanced {
            framing.revision = 2;
            frame.resize(HEADER_LEN + EnhancedWord::LEN, 0);
            word.emit(&mut frame[HEADER_LEN..]);
        }
        frame.extend(&self.private_data);
        let header = StartupHeader {
            markers: framing.receives_markers,
            crc: framing.crc,
            reject: self.reject,
            enhanced: self.enhanced.is_some(),
            large_fpdus,
            extensions: self.extensions,
            revision: framing.revision,
            private_len: frame.len() - HEADER_LEN,
        };
        header.emit(sender, &mut frame);
        frame
    }
}

/// A segment that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    /// All of it, or at least [`Segment::SHORTEST_HEAD`] bytes, where no peer can change them.
    pub(crate) head: &'a [u8],
    pub(crate) bytes: CopyOnly<'a>,
}

impl Segment<'_> {
    /// Enough to hold any message that RDMAP reads itself, or to show that it is too long.
    pub(crate) const SHORTEST_HEAD: usize = UNTAGGED_LEN + MAX_BODY + 1;

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.bytes.len()
    }
}

impl<'a> From<&'a [u8]> for Segment<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { head: bytes, bytes: bytes.into() }
    }
}

/// How the lower layer carries segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Framing {
    pub(crate) revision: u8,
    pub(crate) crc: bool,
    pub(crate) sends_markers: bool,
    pub(crate) receives_markers: bool,
}

/// What DDP did with a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Taken,
    /// Stop here, and offer the same segment next time.
    Held,
}

/// Why [`LowerLayer::receive`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// No whole segment is left for now.
    Drained,
    /// This connection has had its share, and there may be more.
    Paused,
    Held,
    /// The peer has closed its direction, after a whole segment.
    Closed,
    /// The peer has closed its direction in the middle of a segment.
    Truncated,
    /// A segment arrived damaged, and none can follow.
    Corrupt(Code),
}

pub(crate) trait LowerLayer {
    fn status(&self) -> StreamStatus;

    /// Sends this end's startup frame, once. It fits any open carrier, so false means a failed one.
    fn send_startup(&mut self, startup: &StartupFrame) -> bool;

    /// The peer's startup frame, once, when it is whole.
    fn take_startup(&mut self) -> Result<Option<StartupFrame>, StartupError>;

    /// What is agreed so far.
    fn framing(&self) -> Framing;

    /// How long the next segment should be at most, given that the rest of its message would
    /// make one of `wanted` bytes. Never under 128 (RFC 5044 §3).
    fn segment_limit(&self, wanted: usize) -> usize;

    /// Sends a segment of `len` bytes that `fill` writes. False if there is no room for it, and
    /// then `fill` has not run. If `fill` fails nothing is sent. It may give the CRC the segment's
    /// bytes as it writes them, from the first on.
    fn send<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E>;

    /// How many segments of `len` bytes it would borrow now.
    fn loan_room(&self, _len: usize) -> usize {
        0
    }

    /// Sends segments that each hold the next `piece_len` bytes of `loan`, until the peer has
    /// acknowledged them. `header` is the first one's, and ends in its offset.
    fn borrow(&mut self, _header: &[u8], _piece_len: usize, _loan: Loan) {
        unreachable!("it has no room for a loan");
    }

    /// Copies all that it has borrowed, so that the loans may end.
    fn return_loans(&mut self) {}

    /// Offers the intact segments that have arrived, in order.
    fn receive(&mut self, on_segment: impl FnMut(Segment<'_>) -> Verdict) -> Input;

    /// Drops what has arrived, unread.
    fn discard(&mut self) -> Input;

    /// Whether the peer has closed its direction, perhaps behind unread segments.
    fn peer_closed(&self) -> bool;

    /// Closes our direction after what is queued.
    fn shutdown(&mut self);

    /// A mark after all that is queued, for [`LowerLayer::acknowledged`] to reach.
    fn request_ack(&mut self) -> u64;

    /// From now on, asks for a prompt ACK only where [`LowerLayer::request_ack`] has.
    fn hurry_only_requested_acks(&mut self) {}

    /// The peer acknowledges as soon as it gets to it, so a late ACK means only that it is busy.
    fn expect_prompt_acks(&mut self) {}

    /// From now on, what a kernel socket has taken counts as acknowledged.
    fn trust_the_kernel(&mut self) {}

    /// The mark before which no segment depends on this process any more.
    fn acknowledged(&mut self) -> u64;

    fn tcp_traits(&self) -> TcpTraits;

    /// How many queued bytes the carrier has yet to get rid of.
    fn backlog(&self) -> usize;

    /// Whether the peer has acknowledged all that was queued.
    fn is_drained(&self) -> bool;
}

impl ConnectionInfo {
    pub(crate) fn note_framing(&mut self, framing: Framing) {
        (self.mpa_revision, self.crc) = (framing.revision, framing.crc);
        (self.sends_markers, self.receives_markers) =
            (framing.sends_markers, framing.receives_markers);
    }

    pub(crate) fn note_startup(&mut self, startup: &StartupFrame) {
        self.private_data.clone_from(&startup.private_data);
        if let Some(word) = startup.enhanced {
            (self.peer_to_peer, self.peer_ird, self.peer_ord) =
                (word.peer_to_peer, word.ird, word.ord);
        }
    }
}
