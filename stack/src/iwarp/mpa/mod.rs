//! MPA (RFC 5044): the lower layer that frames segments on a byte stream.

mod deframer;
mod framer;
#[cfg(test)]
mod tests;

use self::deframer::Deframer;
use self::framer::Framer;
use crate::iwarp::lower::{Framing, Input, LowerLayer, Segment, StartupFrame, Verdict};
use crate::iwarp::wire::fpdu::{CRC_LEN, LENGTH_LEN, MIN_MULPDU, longest_segment};
use crate::iwarp::wire::startup::{HEADER_LEN, Side, StartupError, StartupHeader};
use crate::memory::Loan;
use crate::memory::pool::Pool;
use crate::memory::sums::RunningCrc;
use crate::stream::{ByteStream, LentRecords, StreamStatus, TcpTraits};

/// How many bytes one connection may take in before the others get a turn.
const RECEIVE_SHARE: usize = 256 * 1024;

/// The longest FPDU of several TCP segments. It stays in the first-level cache between the pass that
/// copies it and the one for its CRC, and four fill a large frame.
const LARGE_FPDU: usize = 16 * 1024;

/// What this end asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MpaSettings {
    pub(crate) crc: bool,
    pub(crate) markers: bool,
}

/// One connection's MPA state. [`Mpa::over`] joins it to its stream for the length of a call.
pub(crate) struct Mpa {
    side: Side,
    framing: Framing,
    /// Whether the peer takes FPDUs of several TCP segments, and whether they are worth sending.
    peer_takes_large: bool,
    wants_large: bool,
    /// The peer's start-up frame so far.
    startup: Vec<u8>,
    framer: Framer,
    deframer: Deframer,
}

impl Mpa {
    pub(crate) fn new(side: Side, settings: MpaSettings) -> Self {
        let MpaSettings { crc, markers } = settings;
        Self {
            side,
            framing: Framing { revision: 1, crc, sends_markers: false, receives_markers: markers },
            peer_takes_large: false,
            wants_large: false,
            startup: Vec::new(),
            framer: Framer::default(),
            deframer: Deframer::default(),
        }
    }

    /// `pool` lends the room for an FPDU that arrives in pieces.
    pub(crate) fn over<'a, S: ByteStream>(
        &'a mut self,
        stream: S,
        pool: &'a mut Pool,
    ) -> MpaLayer<'a, S> {
        MpaLayer { mpa: self, stream, pool }
    }

    fn read_startup(&mut self, header: StartupHeader) -> Result<StartupFrame, StartupError> {
        // The CRC is on if either end asks; markers go to the end that asks (RFC 5044 §7.1.1).
        self.framing.crc |= header.crc;
        self.framing.sends_markers = header.markers;
        self.framing.revision = header.revision;
        self.peer_takes_large = header.large_fpdus && !header.markers;
        StartupFrame::parse(header, &std::mem::take(&mut self.startup)[HEADER_LEN..])
    }
}

pub(crate) struct MpaLayer<'a, S> {
    mpa: &'a mut Mpa,
    stream: S,
    pool: &'a mut Pool,
}

impl<S: ByteStream> MpaLayer<'_, S> {
    /// Reads the stream with `take`, which says how much it used and whether to stop.
    #[inline]
    fn read(
        &mut self,
        mut take: impl FnMut(&mut Mpa, (&[u8], bool), &mut Pool) -> (usize, Option<Input>),
    ) -> Input {
        let mut taken = 0;
        while taken < RECEIVE_SHARE {
            let has_checked_crc = self.stream.has_checked_crc();
            let bytes = self.stream.received();
            let drained = bytes.is_empty();
            let (used, stop) = take(self.mpa, (bytes, has_checked_crc), self.pool);
            self.stream.consume(used);
            taken += used;
            match stop {
                Some(input) => return input,
                None if !drained => {}
                None if !self.stream.peer_closed() => return Input::Drained,
                None if self.mpa.deframer.is_between_frames() => return Input::Closed,
                None => return Input::Truncated,
            }
        }
        Input::Paused
    }
}

impl<S: ByteStream> LowerLayer for MpaLayer<'_, S> {
    fn status(&self) -> StreamStatus {
        self.stream.status()
    }

    fn send_startup(&mut self, startup: &StartupFrame) -> bool {
        // An adapter, which has to place each segment on its own, never sees the offer.
        let TcpTraits { peer_is_a_host, sends_large_frames, .. } = self.stream.tcp_traits();
        let may_offer = match self.mpa.side {
            // Revision 1 is for peers that bear nothing new.
            Side::Initiator => startup.enhanced.is_some(),
            Side::Responder => self.mpa.peer_takes_large,
        };
        self.mpa.wants_large = sends_large_frames && peer_is_a_host && may_offer;
        let offers_large = self.mpa.wants_large && !self.mpa.framing.receives_markers;
        let is_fit = self.mpa.side == Side::Responder || peer_is_a_host;
        let startup = StartupFrame { extensions: startup.extensions && is_fit, ..startup.clone() };
        let frame = startup.to_bytes(self.mpa.side, &mut self.mpa.framing, offers_large);
        let Some(room) = self.stream.reserve(frame.len()) else { return false };
        room[..frame.len()].copy_from_slice(&frame);
        self.stream.commit(frame.len());
        true
    }

    fn take_startup(&mut self) -> Result<Option<StartupFrame>, StartupError> {
        loop {
            let header = StartupHeader::parse(&self.mpa.startup, self.mpa.side.other());
            if header == Err(StartupError::Revision(0)) && self.mpa.side == Side::Responder {
                // The Consortium's adapters learn our revision from a Reply (RFC 5044 §C.2.1).
                self.send_startup(&StartupFrame { reject: true, ..StartupFrame::default() });
            }
            let header = header?;
            let len = HEADER_LEN + header.map_or(0, |header| header.private_len);
            let missing = len - self.mpa.startup.len();
            if let Some(header) = header.filter(|_| missing == 0) {
                return self.mpa.read_startup(header).map(Some);
            }
            // FPDUs may follow at once, and stay in the stream.
            let bytes = self.stream.received();
            let used = bytes.len().min(missing);
            if used == 0 {
                return Ok(None);
            }
            self.mpa.startup.extend_from_slice(&bytes[..used]);
            self.stream.consume(used);
        }
    }

    fn framing(&self) -> Framing {
        self.mpa.framing
    }

    #[inline]
    fn segment_limit(&self, wanted: usize) -> usize {
        let markers = self.mpa.framing.sends_markers;
        let size = self.stream.segment_size();
        let whole = longest_segment(size, markers).max(MIN_MULPDU);
        if wanted <= whole {
            return whole;
        }
        // A message that has to be cut anyway first fills the TCP segment that is open.
        let rest = longest_segment(self.stream.segment_room(), markers);
        if (MIN_MULPDU..whole).contains(&rest) {
            return rest;
        }
        if !(self.mpa.peer_takes_large && self.mpa.wants_large) {
            return whole;
        }
        // It fills whole TCP segments, so that the next FPDU starts one too.
        let segments = (LENGTH_LEN + wanted + CRC_LEN).min(LARGE_FPDU) / size;
        longest_segment(segments * size, false).max(whole)
    }

    #[inline]
    fn send<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Mpa { framer, framing, .. } = self.mpa;
        let wire_len = framer.wire_len(*framing, len);
        let Some(fpdu) = self.stream.reserve(wire_len) else { return Ok(false) };
        framer.frame(*framing, &mut fpdu[..wire_len], len, fill)?;
        self.stream.commit(wire_len);
        Ok(true)
    }

    /// Only for FPDUs that have no markers and no pad, and fill a TCP segment each.
    #[inline]
    fn loan_room(&self, len: usize) -> usize {
        let is_whole = !self.mpa.framing.sends_markers
            && len == longest_segment(self.stream.segment_size(), false);
        if is_whole { self.stream.loan_room() / (LENGTH_LEN + len + CRC_LEN) } else { 0 }
    }

    #[inline]
    fn borrow(&mut self, header: &[u8], piece_len: usize, loan: Loan) {
        let length = ((header.len() + piece_len) as u16).to_be_bytes();
        let header = length.iter().chain(header).copied().collect();
        self.stream.borrow(LentRecords { header, piece_len, has_crc: self.mpa.framing.crc, loan });
    }

    fn return_loans(&mut self) {
        self.stream.return_loans();
    }

    #[inline]
    fn receive(&mut self, mut on_segment: impl FnMut(Segment<'_>) -> Verdict) -> Input {
        self.read(|mpa, bytes, pool| {
            mpa.deframer.deframe(mpa.framing, bytes, pool, &mut |it| on_segment(it.into()))
        })
    }

    fn discard(&mut self) -> Input {
        self.mpa.deframer = Deframer::default();
        self.read(|_, (bytes, _), _| (bytes.len(), None))
    }

    fn peer_closed(&self) -> bool {
        self.stream.peer_closed()
    }

    fn shutdown(&mut self) {
        self.stream.shutdown();
    }

    #[inline]
    fn request_ack(&mut self) -> u64 {
        self.stream.request_ack()
    }

    fn expect_prompt_acks(&mut self) {
        self.stream.expect_prompt_acks();
    }

    fn trust_the_kernel(&mut self) {
        self.stream.trust_the_kernel();
    }

    fn hurry_only_requested_acks(&mut self) {
        self.stream.hurry_only_requested_acks();
    }

    #[inline]
    fn acknowledged(&mut self) -> u64 {
        self.stream.acknowledged()
    }

    fn tcp_traits(&self) -> TcpTraits {
        self.stream.tcp_traits()
    }

    fn backlog(&self) -> usize {
        self.stream.backlog()
    }

    fn is_drained(&self) -> bool {
        self.stream.is_drained()
    }
}
