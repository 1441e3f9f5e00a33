//! One session as a [`LowerLayer`].

use super::association::{Association, BACKLOG_LIMIT, Phase};
use super::session::{Session, Stage};
use crate::iwarp::lower::{Framing, Input, LowerLayer, Segment, StartupFrame, Verdict};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::startup::StartupError;
use crate::memory::sums::RunningCrc;
use crate::stream::{StreamError, StreamStatus, TcpTraits};

/// How many bytes one connection may take in before the others get a turn.
const RECEIVE_SHARE: usize = 256 << 10;

/// A session with this much left to deliver has fallen behind its peer.
const LARGE_BACKLOG: usize = 256 << 10;

pub(crate) struct SctpLayer<'a> {
    association: &'a mut Association,
    key: usize,
}

impl Association {
    pub(crate) fn layer(&mut self, key: usize) -> SctpLayer<'_> {
        SctpLayer { association: self, key }
    }
}

impl SctpLayer<'_> {
    fn session(&self) -> &Session {
        &self.association.sessions[self.key]
    }

    fn session_mut(&mut self) -> &mut Session {
        &mut self.association.sessions[self.key]
    }

    /// Whether a Terminate in answer to our Initiate means no. Otherwise the peer may only be
    /// ignorant of the enhanced form, and the plain one is worth a try (RFC 6581 §10).
    fn was_refused(&self) -> bool {
        let session = self.session();
        session.was_turned_away && (!session.is_enhanced || self.association.knows_enhanced)
    }

    fn may_send(&self, stage: Stage) -> bool {
        let session = self.session();
        self.association.phase == Phase::Open && session.said == stage && !session.wants_to_close
    }
}

impl LowerLayer for SctpLayer<'_> {
    fn status(&self) -> StreamStatus {
        let session = self.session();
        match (session.violation, self.association.phase) {
            (Some(violation), _) => StreamStatus::Failed(StreamError::Sctp(violation)),
            _ if self.was_refused() => StreamStatus::Failed(StreamError::Refused),
            (_, Phase::Connecting) => StreamStatus::Connecting,
            (_, Phase::ShutDown) if session.backlog > 0 || session.is_blocked => {
                StreamStatus::Failed(StreamError::Reset)
            }
            (_, Phase::Open | Phase::ShutDown) => StreamStatus::Open,
            (_, Phase::Lost(error)) => StreamStatus::Failed(error),
        }
    }

    fn send_startup(&mut self, startup: &StartupFrame) -> bool {
        let may_send = self.may_send(Stage::Silent);
        if may_send {
            let Association { sessions, outbox, .. } = self.association;
            sessions[self.key].send_startup(outbox, startup);
        }
        may_send
    }

    fn take_startup(&mut self) -> Result<Option<StartupFrame>, StartupError> {
        self.association.is_retired |= self.was_refused();
        match (self.session_mut().startup.take(), self.session().violation) {
            (None, Some(violation)) => Err(StartupError::Sctp(violation)),
            (startup, _) => Ok(startup),
        }
    }

    /// SCTP has a CRC32c of its own, and needs no markers.
    fn framing(&self) -> Framing {
        let revision = if self.session().is_enhanced { 2 } else { 1 };
        Framing { revision, crc: true, ..Framing::default() }
    }

    fn segment_limit(&self, _wanted: usize) -> usize {
        self.association.segment_limit
    }

    fn send<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E> {
        let fill = |out: &mut [u8]| fill(out, &mut RunningCrc::default());
        if self.may_send(Stage::Started) && self.session().backlog < BACKLOG_LIMIT {
            let Association { sessions, outbox, .. } = self.association;
            return sessions[self.key].send_segment(outbox, len, fill).map(|()| true);
        }
        // No room will come after a shutdown, which the status tells from now on.
        let was_blocked = std::mem::replace(&mut self.session_mut().is_blocked, true);
        if !was_blocked && self.association.phase == Phase::ShutDown {
            self.association.wake(self.key);
        }
        Ok(false)
    }

    fn receive(&mut self, mut on_segment: impl FnMut(Segment<'_>) -> Verdict) -> Input {
        let Session { inbox, heard, has_overflowed, .. } = self.session_mut();
        if *has_overflowed {
            return Input::Corrupt(Code::NO_BUFFER);
        }
        let before = inbox.segments.size();
        let input = loop {
            match inbox.segments.front() {
                None if *heard == Stage::Closed => break Input::Closed,
                None => break Input::Drained,
                Some(_) if before - inbox.segments.size() >= RECEIVE_SHARE => break Input::Paused,
                Some(segment) if on_segment(segment.into()) == Verdict::Held => break Input::Held,
                Some(_) => inbox.segments.pop(),
            }
        };
        inbox.charge();
        self.association.is_catching_up |= (LARGE_BACKLOG..before).contains(&inbox.segments.size());
        input
    }

    fn discard(&mut self) -> Input {
        let session = self.session_mut();
        session.discard();
        if session.heard == Stage::Closed || session.has_declined {
            Input::Closed
        } else {
            Input::Drained
        }
    }

    fn peer_closed(&self) -> bool {
        self.session().heard == Stage::Closed && !self.was_refused()
    }

    fn shutdown(&mut self) {
        self.session_mut().wants_to_close = true;
        self.association.advance(self.key);
    }

    fn request_ack(&mut self) -> u64 {
        let session = self.session_mut();
        session.awaited_mark = session.last_mark;
        session.awaited_mark
    }

    /// The kernel tells of acknowledgements only when asked, and delivers after we have gone.
    fn acknowledged(&mut self) -> u64 {
        self.association.outbox.taken
    }

    fn tcp_traits(&self) -> TcpTraits {
        TcpTraits::default()
    }

    fn backlog(&self) -> usize {
        self.session().backlog
    }

    fn is_drained(&self) -> bool {
        let (session, Association { phase, outbox, .. }) = (self.session(), &*self.association);
        match phase {
            Phase::ShutDown => session.backlog == 0,
            _ if session.wants_to_close && session.said != Stage::Closed => false,
            _ => session.last_mark <= outbox.acknowledged,
        }
    }
}
