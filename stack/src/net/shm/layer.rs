//! One pair of rings as a [`LowerLayer`]. The first record is an MPA start-up frame, and each other
//! is a segment.

use std::convert::Infallible;

use crate::iwarp::lower::{Framing, Input, LowerLayer, Segment, StartupFrame, Verdict};
use crate::iwarp::wire::fpdu;
use crate::iwarp::wire::startup::{HEADER_LEN, Side, StartupError, StartupHeader};
use crate::memory::rings::{HEAD_LEN, Rings, Scribbled};
use crate::memory::sums::RunningCrc;
use crate::stream::{StreamError, StreamStatus, TcpTraits};
use crate::tcp::capture::{Sender, SyntheticCapture};

/// 16 KiB and a header. The reader copies one while the writer copies the next.
const SEGMENT_LIMIT: usize = (16 << 10) + 60;

/// How many bytes one connection may take in before the others get a turn.
const RECEIVE_SHARE: u64 = 128 << 10;

const _: () = assert!(HEAD_LEN >= Segment::SHORTEST_HEAD);

pub(crate) struct ShmLayer {
    pub(super) rings: Rings,
    pub(super) capture: Option<Box<SyntheticCapture>>,
    side: Side,
    framing: Framing,
    status: StreamStatus,
    is_closed: bool,
    is_closed_by_peer: bool,
    /// What the owner waits for, and has not been told of yet: a record, and room of this length.
    awaits_input: bool,
    awaited_room: Option<usize>,
    /// The peer has to be woken whether it has asked or not.
    must_wake: bool,
}

impl ShmLayer {
    pub(super) fn new(rings: Rings, side: Side) -> Self {
        Self {
            rings,
            capture: None,
            side,
            framing: Framing { revision: 1, ..Framing::default() },
            status: StreamStatus::Open,
            is_closed: false,
            is_closed_by_peer: false,
            awaits_input: false,
            awaited_room: None,
            must_wake: side == Side::Responder,
        }
    }

    /// Whether what the owner waits for has come. A garbled ring counts, since using it tells.
    #[inline]
    pub(super) fn has_news(&mut self) -> bool {
        self.awaits_input && self.rings.has_input()
            || self.awaited_room.is_some_and(|len| self.rings.has_room(len) != Ok(false))
    }

    /// [`ShmLayer::has_news`], which is then false until the owner has waited again.
    #[inline]
    pub(super) fn take_news(&mut self) -> bool {
        let has_news = self.has_news();
        if has_news {
            (self.awaits_input, self.awaited_room) = (false, None);
        }
        has_news
    }

    /// Has the peer ring the doorbell for the next news. Look for news once more afterwards.
    #[inline]
    pub(super) fn ask_for_wake(&self) {
        self.rings.ask_for_wake(self.awaits_input, self.awaited_room.is_some());
    }

    /// Whether to ring the doorbell now.
    #[inline]
    pub(super) fn take_wake(&mut self) -> bool {
        self.rings.take_wake() | std::mem::take(&mut self.must_wake)
    }

    /// The doorbell has rung, as it does for a close, or the peer has hung up.
    pub(super) fn note_doorbell(&mut self, has_hung_up: bool) {
        if !self.is_closed_by_peer && self.rings.is_closed_by_peer() {
            self.is_closed_by_peer = true;
        }
        if has_hung_up || self.is_closed_by_peer {
            self.rings.end_input();
        }
        if has_hung_up {
            self.fail(StreamError::Reset);
        }
    }

    /// Records a reset, unless the connection has ended in good order.
    pub(super) fn record_reset(&mut self, sender: Sender) {
        if let Some(capture) = &mut self.capture
            && !(self.is_closed && self.is_closed_by_peer)
        {
            capture.reset(sender);
        }
    }

    #[cold]
    fn fail(&mut self, error: StreamError) {
        if self.status == StreamStatus::Open || error == StreamError::Scribbled {
            self.status = StreamStatus::Failed(error);
        }
    }

    #[inline]
    fn has_room(&mut self, len: usize) -> bool {
        if self.status != StreamStatus::Open || self.is_closed {
            return false;
        }
        let has_room = self.rings.has_room(len);
        self.awaited_room = (has_room != Ok(true)).then_some(len);
        if has_room == Err(Scribbled) {
            self.fail(StreamError::Scribbled);
        }
        has_room == Ok(true)
    }

    fn push(&mut self, record: &[u8]) {
        let Ok(()) = self.rings.push(record.len(), |out| {
            out.copy_from_slice(record);
            Ok::<_, Infallible>(())
        });
    }

    /// Makes the segment in private memory, where it can be read back.
    #[cold]
    fn send_and_record<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut segment = vec![0; len];
        fill(&mut segment)?;
        self.push(&segment);
        record_segment(&mut self.capture, Sender::Us, &segment);
        Ok(())
    }

    fn drained(&mut self) -> Input {
        self.awaits_input = true;
        if !self.is_closed_by_peer {
            return Input::Drained;
        }
        if let Some(capture) = &mut self.capture {
            capture.fin(Sender::Peer);
        }
        Input::Closed
    }
}

/// As the FPDU that would carry it on TCP, with the CRC off.
#[cold]
fn record_segment(capture: &mut Option<Box<SyntheticCapture>>, sender: Sender, segment: &[u8]) {
    let mut fpdu = [&(segment.len() as u16).to_be_bytes(), segment].concat();
    fpdu.resize(fpdu::unmarked_len(segment.len()), 0);
    capture.iter_mut().for_each(|capture| capture.data(sender, &fpdu));
}

impl LowerLayer for ShmLayer {
    #[inline]
    fn status(&self) -> StreamStatus {
        self.status
    }

    fn send_startup(&mut self, startup: &StartupFrame) -> bool {
        let frame = startup.to_bytes(self.side, &mut self.framing, false);
        let has_room = self.has_room(frame.len());
        if has_room {
            self.push(&frame);
            self.capture.iter_mut().for_each(|capture| capture.data(Sender::Us, &frame));
        }
        has_room
    }

    fn take_startup(&mut self) -> Result<Option<StartupFrame>, StartupError> {
        let front =
            self.rings.front(&mut [0; HEAD_LEN]).map_err(|Scribbled| StartupError::Length)?;
        self.awaits_input = front.is_none();
        let Some(frame) = front.map(|frame| frame.to_vec()) else { return Ok(None) };
        self.rings.pop(frame.len());
        self.capture.iter_mut().for_each(|capture| capture.data(Sender::Peer, &frame));
        let header = StartupHeader::parse(&frame, self.side.other())?
            .filter(|header| HEADER_LEN + header.private_len == frame.len())
            .ok_or(StartupError::Length)?;
        self.framing.revision = header.revision;
        StartupFrame::parse(header, &frame[HEADER_LEN..]).map(Some)
    }

    fn framing(&self) -> Framing {
        self.framing
    }

    #[inline]
    fn segment_limit(&self, _wanted: usize) -> usize {
        SEGMENT_LIMIT
    }

    #[inline]
    fn send<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E> {
        if !self.has_room(len) {
            return Ok(false);
        }
        let fill = |out: &mut [u8]| fill(out, &mut RunningCrc::default());
        match self.capture {
            None => self.rings.push(len, fill),
            Some(_) => self.send_and_record(len, fill),
        }
        .map(|()| true)
    }

    #[inline]
    fn receive(&mut self, mut on_segment: impl FnMut(Segment<'_>) -> Verdict) -> Input {
        let (mut head, pause_at) = ([0; HEAD_LEN], self.rings.consumed() + RECEIVE_SHARE);
        self.awaits_input = false;
        while self.rings.consumed() < pause_at {
            let bytes = match self.rings.front(&mut head) {
                Ok(Some(bytes)) => bytes,
                Ok(None) => return self.drained(),
                Err(Scribbled) => {
                    self.fail(StreamError::Scribbled);
                    return Input::Drained;
                }
            };
            let len = bytes.len();
            if on_segment(Segment { head: &head[..len.min(HEAD_LEN)], bytes }) == Verdict::Held {
                return Input::Held;
            }
            if self.capture.is_some() {
                record_segment(&mut self.capture, Sender::Peer, &bytes.to_vec());
            }
            self.rings.pop(len);
        }
        Input::Paused
    }

    fn discard(&mut self) -> Input {
        self.receive(|_| Verdict::Taken)
    }

    #[inline]
    fn peer_closed(&self) -> bool {
        self.is_closed_by_peer
    }

    fn shutdown(&mut self) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.rings.close();
            self.must_wake = true;
            self.capture.iter_mut().for_each(|capture| capture.fin(Sender::Us));
        }
    }

    /// What is in the ring stays there for the peer, whatever becomes of this process.
    #[inline]
    fn request_ack(&mut self) -> u64 {
        0
    }

    #[inline]
    fn acknowledged(&mut self) -> u64 {
        0
    }

    fn tcp_traits(&self) -> TcpTraits {
        TcpTraits::default()
    }

    fn backlog(&self) -> usize {
        self.rings.backlog()
    }

    fn is_drained(&self) -> bool {
        true
    }
}
